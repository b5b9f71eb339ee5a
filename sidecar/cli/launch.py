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
from sidecar.clients import launcher


@click.command("launch")
@click.argument("agent", type=click.Choice(list(launcher.PACKAGES)))
@click.argument("args", nargs=-1, metavar="[-- ARGS]")
@url_option
@model_option
@effort_option
def command(
    agent: str, args: tuple[str, ...], url: str, model: str | None, effort: str | None
) -> None:
    """Start a coding agent against a running sidecar.

    ARGS go to the agent, and none of its config files is changed. If the engine has a key, set
    SIDECAR_API_KEY.

    \b
    sidecar launch claude --effort low
    sidecar launch codex --url http://gpu-box:8100 -- exec "Fix the failing test"
    """
    launcher.find(agent)  # before any wait for the network
    url, key = base_url(url), read_key()
    launcher.launch(agent, url, fetch_model(url, key, model, effort), key, args, warn)
