import json
from functools import partial

import click

from sidecar.cli._output import say
from sidecar.cli._settings import build_planner, read_settings, settings_options
from sidecar.config.planners import find_provider, upstream_url
from sidecar.config.settings import OPTIONS
from sidecar.effort.policy import Policy


@click.command("check-config")
@click.argument("file", required=False)
@settings_options()
def command(file: str | None, **flags: object) -> None:
    """Validate the settings without serving.

    It takes the same flags, variables and file as serve, and prints the settings that result.

    \b
    sidecar check-config --config sidecar.toml
    """
    settings = read_settings({**flags, "config": file or flags["config"]})
    policies, provider = build_planner(settings).policies, find_provider(settings)
    upstream = upstream_url(settings)
    say("The settings are valid.", "green")
    say(f"upstream = {upstream}" + (f" ({provider.name})" if provider else ""))
    for key in OPTIONS:
        if key in settings.origins and key != "upstream":
            say(f"{key} = {_shown(getattr(settings, key), key)}")
    for name, table in (*policies.by_model.items(), *policies.by_name.items()):
        say(f"{name}: {_described(policies.general.overridden_by(table))}")
    for caller in settings.callers.by_name.values():
        keys = sum(other is caller for other in settings.callers.by_key.values())
        known_by = [f"{keys} key{'s' * (keys != 1)}"] if keys else []
        known_by += filter(None, [settings.caller_header])
        own = caller.overrides.policy if caller.overrides else None
        policy = policies.general.overridden_by(own)
        say(f"caller {caller.name} (recognised by {' or '.join(known_by)}): {_described(policy)}")


def _shown(value: object, key: str) -> str:
    """In the words that the setting `key` is written in."""
    if isinstance(value, dict):
        # These hold a request's own JSON, in which "1" is not 1.
        show = json.dumps if key.endswith("defaults") else partial(_shown, key=key)
        return ", ".join(f"{name}={show(item)}" for name, item in value.items())
    if isinstance(value, tuple):
        return ", ".join(map(str, value))
    if value is None:
        return "none" if key == "budget" else "auto"
    return json.dumps(value) if isinstance(value, bool) or value == "" else str(value)


def _described(policy: Policy) -> str:
    parts = [f"{key} = {_shown(value, key)}" for key, value in vars(policy).items() if value]
    return "; ".join(parts) or "no settings apply"
