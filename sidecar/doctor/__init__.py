"""Checks a model's facts through a running engine's own renderer. Nothing here generates."""
