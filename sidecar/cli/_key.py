"""The engine's key, for the commands that send one. No error repeats it."""

import os

import click

from sidecar.clients.models import KEY_VARIABLE
from sidecar.errors import SettingsError

api_key_option = click.option(
    "--api-key", metavar="KEY", help=f"The engine's key, or set {KEY_VARIABLE}."
)


def read_key(flag: str | None = None) -> str:
    """From --api-key, or else from the variable. It is empty if there is none."""
    key = (os.environ.get(KEY_VARIABLE, "") if flag is None else flag).strip()
    if not (key.isascii() and key.isprintable()):
        where = KEY_VARIABLE if flag is None else "--api-key"
        raise SettingsError(f"{where} has a character that no header can hold. Set it anew.")
    return key
