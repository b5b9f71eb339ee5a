"""The flags that launch, export and compare share, and the served model that they lead to.

The standard library makes the one request, since importing aiohttp would double the start-up time.
"""

import contextlib
import http.client
import json
from typing import Any
from urllib.parse import urlsplit

import click

from sidecar.clients.models import KEY_VARIABLE, ClientModel, chosen, models_in
from sidecar.errors import SettingsError, Unavailable, choices_hint, printable
from sidecar.facts.dial import DIAL, WORDS, normalise

_USUAL_URL = "http://127.0.0.1:8100"
_CONNECT_SECONDS = 5
# The first list may wait while the sidecar learns a ladder.
_REPLY_SECONDS = 60

url_option = click.option(
    "--url",
    metavar="URL",
    default=_USUAL_URL,
    envvar="SIDECAR_URL",
    help=f"The running sidecar, or set SIDECAR_URL. The default is {_USUAL_URL}.",
)
model_option = click.option("--model", metavar="ID", help="The model, if several are served.")
effort_option = click.option("--effort", metavar="LEVEL", help="The level to start at.")


def warn(text: str) -> None:
    click.echo(f"Note: {printable(text)}", err=True)


def base_url(given: str) -> str:
    """Without the `/v1` that people are used to adding. It is never echoed: it may hold a key."""
    with contextlib.suppress(ValueError):
        parts = urlsplit(given)
        is_printable = given.isascii() and given.isprintable() and " " not in given
        has_login_or_query = any(mark in given for mark in "@?#")
        # Reading `port` raises ValueError if it is no number.
        names_server = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        if is_printable and names_server and not has_login_or_query:
            return f"{parts.scheme}://{parts.netloc}{parts.path.rstrip('/').removesuffix('/v1')}"
    raise SettingsError(f"--url: write it like {_USUAL_URL}, and put any key in {KEY_VARIABLE}.")


def fetch_model(url: str, key: str, name: str | None, effort: str | None) -> ClientModel:
    word = normalise(effort or "auto")
    if word not in WORDS:
        hint = choices_hint(word, DIAL, "levels")
        raise SettingsError(f"--effort: {effort!r} is not a level. {hint}")
    model = chosen(models_in(_listing(url, key)), name, WORDS[word])
    if model.effort and model.effort not in model.tiers:
        tiers = f"its tiers are {', '.join(model.tiers)}" if model.tiers else "it lists none"
        warn(
            f"{model.id} has no tier called {model.effort} ({tiers}), so the sidecar will choose "
            "what to send."
        )
    return model


def _listing(url: str, key: str) -> dict[str, Any]:
    status, content = _get(f"{url}/v1/models", key)
    if status in (401, 403):
        problem = "refused the key" if key else "wants a key"
        raise Unavailable(f"{url} {problem} ({status}). Set {KEY_VARIABLE} to the engine's key.")
    if status >= 500:
        raise Unavailable(f"{url} answered {status}. Is the engine up? See the sidecar's log.")
    with contextlib.suppress(ValueError, RecursionError):
        listing = json.loads(content)
        if status == 200 and isinstance(listing, dict) and isinstance(listing.get("data"), list):
            return listing
    raise Unavailable(f"{url}/v1/models answered {status} with no model list. Check --url.")


def _get(url: str, key: str) -> tuple[int, bytes]:
    """Follows no redirect, which could take the key elsewhere."""
    parts = urlsplit(url)
    kind = http.client.HTTPSConnection if parts.scheme == "https" else http.client.HTTPConnection
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    try:
        with contextlib.closing(kind(parts.netloc, timeout=_CONNECT_SECONDS)) as connection:
            connection.connect()
            connection.sock.settimeout(_REPLY_SECONDS)
            connection.request("GET", parts.path, headers=headers)
            reply = connection.getresponse()
            return reply.status, reply.read()
    except (OSError, UnicodeError, http.client.HTTPException) as error:
        cause = (error.strerror or error) if isinstance(error, OSError) else type(error).__name__
        raise Unavailable(
            f"No sidecar answers at {parts.scheme}://{parts.netloc} ({cause}). "
            "Start one with `sidecar serve`, or give its --url."
        ) from error
