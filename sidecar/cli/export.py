import click

from sidecar.cli._client_model import (
    base_url,
    effort_option,
    fetch_model,
    model_option,
    url_option,
    warn,
)
from sidecar.cli._key import read_key
from sidecar.clients.exports import EXPORTS
from sidecar.clients.models import KEY_VARIABLE, NO_KEY


@click.command("export")
@click.argument("client", type=click.Choice(list(EXPORTS)))
@url_option
@model_option
@effort_option
def command(client: str, url: str, model: str | None, effort: str | None) -> None:
    """Print a client's configuration for a running sidecar.

    The key is read from SIDECAR_API_KEY, and is never printed: the output names that variable.

    \b
    sidecar export litellm --url http://gpu-box:8100 > config.yaml
    """
    url, key = base_url(url), read_key()
    served = fetch_model(url, key, model, effort)
    click.echo(EXPORTS[client](url, served), nl=False)
    if client == "pi" and served.effort:
        warn("pi's models.json holds no level. Choose one with `pi --thinking LEVEL`.")
    if client in ("codex", "pi") and not key:
        warn(f"{client} needs {KEY_VARIABLE} set. If the engine has no key, set it to {NO_KEY}.")
