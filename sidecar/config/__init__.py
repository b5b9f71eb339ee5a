"""Turns files, flags and variables into the frozen values that the core works with."""
