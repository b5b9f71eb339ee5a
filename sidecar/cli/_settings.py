"""The settings flags that several commands share, and the planner that they lead to."""

import logging
import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from typing import Any, TypeVar

import click

from sidecar.config.planners import load_planner
from sidecar.config.settings import OPTIONS, Settings, flag_name, load_settings
from sidecar.effort.local.planner import LocalPlanner
from sidecar.errors import SettingsError, SidecarError, printable
from sidecar.facts.model_ids import CUSTOM
from sidecar.facts.models import Model
from sidecar.hosted.planner import HostedPlanner

_Command = TypeVar("_Command", bound=Callable[..., Any])

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
caller_option = click.option(
    "--caller", metavar="NAME", help="Apply the settings of this [callers.NAME] table."
)
# The settings that only concern a running server.
ONLY_FOR_SERVING = (
    "host",
    "port",
    "caller_header",
    "list_variants",
    "mirror_reasoning",
    "expose",
    "max_buffered",
    "client_timeout",
    "drain",
    "log_format",
)


def settings_options(*keys: str, hidden: Collection[str] = ()) -> Callable[[_Command], _Command]:
    """Adds --config and a flag for each of `keys`; for every setting if there are none.

    Those in `hidden` are taken, so that serve's flags can be reused, and left out of the help.
    """

    def decorate(command: _Command) -> _Command:
        for key in reversed(keys or tuple(OPTIONS)):
            option = OPTIONS[key]
            kind: dict[str, Any] = {"metavar": option.metavar, "multiple": option.repeats}
            command = click.option(
                flag_name(key),
                help=option.help + " Repeatable." * option.repeats,
                hidden=key in hidden,
                **(kind if option.metavar else {"is_flag": True, "default": None}),
            )(command)
        return click.option("--config", metavar="FILE", help="A TOML file of settings.")(command)

    return decorate


def read_settings(flags: Mapping[str, object]) -> Settings:
    given = {key: value for key, value in flags.items() if value not in (None, ())}
    return load_settings(given, os.environ)


def build_planner(settings: Settings) -> LocalPlanner | HostedPlanner:
    return load_planner(settings, _template_facts(settings))


def _template_facts(settings: Settings) -> Model | None:
    if settings.template is None:
        return None
    from sidecar.ladders.derivation import derive
    from sidecar.ladders.prober import Prober
    from sidecar.ladders.traits import with_traits
    from sidecar.template.sandbox import Sandbox
    from sidecar.template.sources import from_path

    try:
        template = from_path(settings.template)
        with Sandbox(template.text, template.origin, template.tool_text) as sandbox:
            prober = Prober(sandbox)
            derived = derive(prober, also_with_tools=template.tool_text is None)
            model = with_traits(derived.as_model(CUSTOM, template.sha256), prober)
    except SidecarError as error:
        raise SettingsError(f"{settings.origins['template']}: {error}") from error
    if not derived.is_settled:
        logging.getLogger(__name__).warning(
            f"{settings.origins['template']}: rendering {template.origin} leaves its levels in "
            f"doubt, so they are not used. {printable(derived.unsettled[0])} Write an entry "
            "with `sidecar check-template PATH --emit`, correct it, and give it with --registry "
            "instead."
        )
        return None
    return replace(model, is_stated=True)
