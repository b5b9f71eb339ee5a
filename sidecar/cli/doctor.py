import asyncio
import sys
from typing import Any

import click

from sidecar.cli._key import api_key_option, read_key
from sidecar.cli._output import Cell, print_json, say, table
from sidecar.cli._settings import (
    build_planner,
    caller_option,
    json_option,
    read_settings,
    settings_options,
)
from sidecar.config.planners import upstream_url
from sidecar.config.settings import Settings
from sidecar.doctor.examination import examine
from sidecar.effort.local.planner import LocalPlanner
from sidecar.effort.local.wording import BASES, known_as
from sidecar.engine.inspection import Inspection
from sidecar.errors import SettingsError
from sidecar.facts.dial import Level
from sidecar.facts.routes import TITLES

_STYLES = {
    "ok": "green",
    "finding": "red",
    **dict.fromkeys(("unconfirmed", "partly checked", "not checked"), "yellow"),
}
_EXIT_CODES = {"ok": 0, "partly checked": 0, "finding": 1, "not checked": 3}
_CONCLUSIONS = {
    "ok": "No findings.",
    "partly checked": "Partly checked: what could be seen is in order, and the rest is not known.",
    "finding": "See the findings above.",
    "not checked": "Nothing could be checked: the engine showed no prompt, for the reason above.",
}


@click.command("doctor")
@api_key_option
@caller_option
@json_option
@settings_options(
    "upstream",
    "engine",
    "alias",
    "template",
    "registry",
    "no_learn",
    "map",
    "default_effort",
    "force_effort",
    "max_effort",
    "bound_thinking",
    "budget",
    "wrap_up",
)
def command(api_key: str | None, caller: str | None, as_json: bool, **flags: object) -> None:
    """Check every level against a running engine.

    Point it at the engine itself, not at a sidecar. It asks the engine to render prompts, which
    generates nothing. With --max-effort, --force-effort or --bound-thinking it may also generate a
    few tokens, to try a budget. It exits 1 on a finding, and 3 if nothing could be checked.

    \b
    sidecar doctor --upstream http://127.0.0.1:8000
    """
    settings = read_settings(flags)
    planner = settings.caller_named(caller).planner(build_planner(settings))
    if not isinstance(planner, LocalPlanner):
        raise SettingsError(
            "doctor checks a local engine. For a hosted API, use `sidecar explain`."
        )
    report = asyncio.run(_examine(settings, planner, read_key(api_key)))
    if as_json:
        print_json(report)
    else:
        _print(report)
    sys.exit(_EXIT_CODES[report["status"]])


async def _examine(settings: Settings, planner: LocalPlanner, api_key: str) -> dict[str, Any]:
    with Inspection(upstream_url(settings), planner, api_key) as inspection:
        return await examine(inspection, learns=not settings.no_learn)


def _print(report: dict[str, Any]) -> None:
    say(f"Engine: {report['engine'] or 'not recognised'}, version {report['version'] or 'unknown'}")
    for model in report["models"]:
        say()
        say(f"{model['id']}: {_what_it_is(model)}", "bold")
        if model["apis"]:
            _print_levels(model["apis"])
        for api, found in model.get("budgets", {}).items():
            sizes = ", ".join(f"{level} {n}" for level, n in found["levels"].items() if n)
            say(f"A budget on {TITLES[api]} is {found['how']}{sizes and ': '}{sizes}.")
        for note in model["notes"]:
            say(f"Note: {note}", "yellow")
        _print_findings(model["findings"])
    if report["findings"]:
        say()
        _print_findings(report["findings"])
    say()
    say(_CONCLUSIONS[report["status"]], f"bold {_STYLES[report['status']]}")


def _what_it_is(model: dict[str, Any]) -> str:
    if model["model"] is None:
        return "not a known model"
    return f"{known_as(model['model'], model['recognised_by'])}; {BASES[model['facts']]}"


def _print_findings(findings: list[dict[str, str]]) -> None:
    for finding in findings:
        say(f"Finding: {finding['problem']}", "red")
        say(f"    Fix: {finding['fix']}")


def _print_levels(apis: dict[Any, Any]) -> None:
    def cell(result: dict[str, str]) -> Cell:
        return f"{result['tier']}: {result['status']}", _STYLES[result["status"]]

    rows = (
        (str(level), *(cell(api["levels"][str(level)]) for api in apis.values())) for level in Level
    )
    table(("level", *(TITLES[api] for api in apis)), rows)
    say()
    for api, seen in apis.items():
        results = seen["levels"].values()
        gaps = (
            f"{result['status']}, because {result['why']}"
            for result in results
            if result["status"] in ("not checked", "unconfirmed")
        )
        parts = [f"checked through {seen['route']}"] if seen["route"] else []
        parts += dict.fromkeys(gaps)
        say(f"{TITLES[api]}: {'; '.join(parts)}.")
