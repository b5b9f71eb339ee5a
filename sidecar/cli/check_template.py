import difflib
import shlex
import sys
from dataclasses import asdict
from typing import Any

import click

from sidecar.cli._output import Cell, print_json, say, table
from sidecar.cli._settings import json_option, read_settings, settings_options
from sidecar.cli.models import default_of
from sidecar.config import values
from sidecar.config.entry import registry_entry
from sidecar.config.files import level
from sidecar.config.registry import load_models
from sidecar.effort.decision import Reason, show_fields
from sidecar.errors import Unavailable
from sidecar.facts.dial import Level
from sidecar.facts.models import GRADES, Model
from sidecar.ladders.prefix_cache import describe_cache
from sidecar.ladders.traits import SHAPES, describe_bypasses
from sidecar.ladders.verdict import DirectResult, Row
from sidecar.template.report import Report, Request, report_on

_EXIT_CODES = {
    "verified": 0,
    "partly verified": 0,
    "failed": 1,
    "not settled": 3,
    "not verified": 3,
}


@click.command("check-template")
@click.argument("target")
@click.option("--template", metavar="PATH", help="Check TARGET against this file.")
@click.option("--effort", metavar="LEVEL", help="Show one level, and how its prompt differs.")
@click.option("--revision", metavar="REV", help="The repository's branch, tag or commit.")
@click.option("--offline", is_flag=True, help="Look only in the Hugging Face cache.")
@click.option("--derive", is_flag=True, help="Read the levels from the template alone.")
@click.option("--emit", is_flag=True, help="Print the levels found as a registry entry.")
@json_option
@settings_options("registry")
def command(
    target: str,
    template: str | None,
    effort: str | None,
    revision: str | None,
    offline: bool,
    derive: bool,
    emit: bool,
    as_json: bool,
    **flags: object,
) -> None:
    """Check every level against a model's chat template.

    TARGET is a model name, a Hugging Face repository, a model folder, or a .jinja, .json or GGUF
    file. For a name or a repository, the template is downloaded once and then read from the cache.

    It exits 0 if the levels are verified, 1 if the template rejects or ignores one or contradicts
    the registry, and 3 if there is no template or rendering it leaves the levels in doubt.

    \b
    sidecar check-template Qwen3.8-27B
    sidecar check-template ./chat_template.jinja --emit > my-registry/my-model.toml
    """
    if emit and as_json:
        raise click.UsageError("--emit and --json print different things. Choose one.")
    only = None if effort is None else level(effort, "--effort")
    index = load_models(read_settings(flags).registry)
    template_path = None if template is None else values.path(template, "--template")
    report = report_on(Request(target, template_path, revision, offline, derive or emit), index)
    report = report.only(only) if only else report
    if emit:
        if report.derived is None:
            raise Unavailable(f"{report.obstacle} Give the file with --template PATH.")
        bypasses = describe_bypasses(report.model) if report.model else []
        click.echo(registry_entry(report.derived, (*report.unsettled, *bypasses)))
    elif as_json:
        print_json(_as_data(report))
    else:
        _print(report, _emit_command(target, template, revision), show_difference=only is not None)
    sys.exit(_EXIT_CODES[report.status])


def _emit_command(target: str, template: str | None, revision: str | None) -> str:
    """The command that writes an entry for the very template that was checked."""
    words = ["sidecar", "check-template", target]
    if template is not None:
        words += ["--template", template]
    if revision is not None:
        words += ["--revision", revision]
    return shlex.join([*words, "--emit"])


def _as_data(report: Report) -> dict[str, Any]:
    model, template, verdict = report.model, report.template, report.verdict
    unproven = model.unproven_tiers if model else frozenset()
    tiers = [tier for tier in model.ladder.tiers if tier not in unproven] if model else []
    return {
        "model": None if model is None or report.is_derived else model.name,
        "status": report.status,
        "verified": report.status == "verified",
        "derived": report.is_derived,
        "template": template and {"origin": template.origin, "sha256": template.sha256},
        "tiers": [str(tier) for tier in tiers],
        "only_printed": [str(tier) for tier in sorted(unproven)],
        "default": model and default_of(model.ladder),
        "levels": {
            str(asked): {
                "tier": str(decision.tier) if decision.tier in tiers else None,
                "reason": Reason.UNCONFIRMED if decision.tier in unproven else decision.reason,
                "kwargs": decision.fields,
                "accepted": sent and sent.prompt is not None,
                "error": sent and sent.error,
                "bare": direct and direct._asdict(),
            }
            for asked, (decision, direct, sent) in verdict.rows.items()
        },
        **_traits_as_data(model),
        "problems": verdict.problems,
        "unsettled": report.unsettled,
        "notes": [*verdict.notes, *filter(None, [report.obstacle])],
    }


def _traits_as_data(model: Model | None) -> dict[str, Any]:
    if model is None or model.traits is None:
        keys = ("tiers_work_with", "shows_thought", "markers", "prefill_drops_switch")
        return dict.fromkeys((*keys, "prefix_cache"))
    traits = model.traits
    return {
        "tiers_work_with": {
            SHAPES[shape]: [str(tier) for tier in sorted(tiers - model.unproven_tiers)]
            for shape, tiers in traits.working_tiers.items()
        },
        "shows_thought": traits.shows_thought,
        "markers": [asdict(marker) for marker in traits.markers],
        "prefill_drops_switch": model.prefill_drops_switch,
        "prefix_cache": {
            "kept_within": [[str(tier) for tier in group] for group in traits.cache_groups],
            "summary": describe_cache(traits.cache_groups),
        },
    }


def _print(report: Report, emit_command: str, show_difference: bool) -> None:
    model, template, verdict = report.model, report.template, report.verdict
    if model is not None:
        say(model.name, "bold")
        if template is not None:
            say(f"Template: {template.origin} (sha256 {template.sha256[:12]})")
        source = "" if report.is_derived else "from the registry, "
        say(f"Facts:    {source}{GRADES[model.evidence.grade]}")
        say(f"Default:  {default_of(model.ladder)}")
        say()
        headings = ("level", "without the sidecar", "the sidecar sends", "result")
        rows = verdict.rows.items()
        table(headings, ((str(asked), *_cells(row, model)) for asked, row in rows))
        say()
    _print_rejections(verdict.rows)
    if show_difference and template is not None:
        (row,) = verdict.rows.values()
        _print_difference(verdict.baseline, row)
    left_open = "Note" if report.is_settled else "In doubt"
    for label, lines in ((left_open, report.unsettled), ("Note", verdict.notes)):
        for line in lines:
            say(f"{label}: {line}", "yellow")
    if model is not None and model.traits is not None:
        for line in describe_bypasses(model):
            say(f"Note: {line}", "yellow")
        if cache := describe_cache(model.traits.cache_groups):
            say(f"Cache: {cache}")
    for problem in verdict.problems:
        say(f"Problem: {problem}", "red")
    _print_conclusion(report, emit_command)


def _cells(row: Row, model: Model) -> tuple[Cell, ...]:
    decision, direct, sent = row
    result: Cell
    if sent is None:
        result = (f"{decision.tier or 'default'}, not verified", "yellow")
    elif sent.prompt is None:
        result = ("rejected", "red")
    elif decision.tier in model.unproven_tiers:
        result = ("only printed, unconfirmed", "yellow")
    else:
        result = (f"{decision.tier or 'default'}, accepted", "green")
    return _direct_cell(direct), show_fields(decision.fields), result


def _direct_cell(direct: DirectResult | None) -> Cell:
    match direct:
        case None:
            return "-"
        case DirectResult("rejected"):
            return "rejected", "red"
        case DirectResult("same", tier):
            return f"same as {tier}", "yellow"
        case DirectResult("ignored", tier) if tier:
            return f"ignored: same as {tier}", "yellow"
        case _:
            return direct.outcome


def _print_rejections(rows: dict[Level, Row]) -> None:
    rejected = {
        asked: row.direct.detail
        for asked, row in rows.items()
        if row.direct and row.direct.outcome == "rejected"
    }
    if rejected:
        say("Without the sidecar, the template raises these errors:")
        for asked, message in rejected.items():
            say(f"  {asked}: {message}")
        say()


def _print_difference(baseline: str, row: Row) -> None:
    if row.sent is None or row.sent.prompt is None:
        return
    lines = list(difflib.unified_diff(baseline.split("\n"), row.sent.prompt.split("\n"), n=1))[2:]
    say("Changes from the default prompt:" if lines else "The prompt is the default one.")
    for line in lines:
        if not line.startswith("@@"):
            say(f"  {line}", {"+": "green", "-": "red"}.get(line[:1], ""))
    say()


def _print_conclusion(report: Report, emit_command: str) -> None:
    if report.obstacle:
        say(f"Not verified. {report.obstacle}", "bold yellow")
        if report.model is None or report.model.has_template:
            name = report.model.name if report.model and not report.is_derived else "MODEL"
            say(f"To supply the template: sidecar check-template {name} --template PATH")
    elif report.verdict.contradicts:
        say("Failed. To follow this template instead: sidecar serve --template PATH", "bold red")
    elif report.verdict.problems:
        say("Failed. Fix the template, or serve the model with another one.", "bold red")
    elif not report.is_settled:
        say("Not settled. Compare the table above with the model card.", "bold yellow")
        say(f"For a registry entry to correct: {emit_command}")
    elif report.model is not None and report.model.unproven_tiers:
        say(
            "Partly verified. The template prints any word, so the model may lack these levels.",
            "bold yellow",
        )
        say(f"For an entry to correct from the model card: {emit_command}")
    elif report.model is not None and not report.model.ladder.tiers:
        say("Verified: no kwarg controls thinking, so none is sent.", "bold green")
    else:
        say("Verified: every tier is accepted and gives a prompt of its own.", "bold green")
    if report.is_derived and report.status == "verified":
        say(f"To save these levels as a registry entry: {emit_command}")
