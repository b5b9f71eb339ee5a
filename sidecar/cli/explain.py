import sys
from dataclasses import replace
from typing import Any, BinaryIO, Literal, NamedTuple, get_args

import click

from sidecar.cli._key import api_key_option, read_key
from sidecar.cli._output import print_json, say, table
from sidecar.cli._request import explained, likely_api, print_explained, read_request
from sidecar.cli._settings import (
    ONLY_FOR_SERVING,
    build_planner,
    caller_option,
    json_option,
    read_settings,
    settings_options,
)
from sidecar.config.dialects import load_providers
from sidecar.config.planners import find_provider
from sidecar.config.registry import load_models
from sidecar.config.settings import Settings
from sidecar.effort.ask import KWARGS
from sidecar.effort.decision import Decision, Reason, show_fields
from sidecar.effort.levels import level_table
from sidecar.effort.local.budgets import SPELLINGS, WRAP_UP_FIELDS
from sidecar.effort.local.planner import LocalPlanner
from sidecar.effort.local.wording import BASES, known_as
from sidecar.effort.planner import Planner, model_name
from sidecar.errors import Unavailable, did_you_mean
from sidecar.facts.engine import Engine
from sidecar.facts.model_ids import split_name
from sidecar.facts.models import GRADES
from sidecar.facts.routes import BY_API, TITLES, Api
from sidecar.hosted.dialects import EVIDENCE
from sidecar.hosted.planner import HostedPlanner
from sidecar.jsonbody.body import Body


@click.command("explain")
@click.argument("model", required=False)
@click.option(
    "--request",
    type=click.File("rb"),
    metavar="FILE",
    help="Explain the request in this JSON file; - is stdin.",
)
@click.option("--api", type=click.Choice(get_args(Api)), help="The API that the client speaks.")
@click.option("--offline", is_flag=True, help="Go by the model's name, and do not ask the engine.")
@api_key_option
@caller_option
@json_option
@settings_options(hidden=ONLY_FOR_SERVING)
def command(
    model: str | None,
    request: BinaryIO | None,
    api: Api | None,
    offline: bool,
    api_key: str | None,
    caller: str | None,
    as_json: bool,
    **flags: object,
) -> None:
    """Show what each level, or one request, sends and why.

    It takes the same settings as serve. If those name a local upstream, it asks that engine as the
    proxy does. Otherwise it goes by the model's name.

    \b
    sidecar explain Qwen3.8-27B --max-effort medium
    sidecar explain prod --upstream http://127.0.0.1:8000
    sidecar explain deepseek/deepseek-v4-pro
    sidecar explain --request body.json
    """
    if model is None and request is None:
        raise click.UsageError("Name a MODEL, or give a body with --request FILE.")
    settings, model = _with_provider_prefix(read_settings(flags), model or "")
    planner = settings.caller_named(caller).planner(build_planner(settings))
    members = read_request(request, settings.max_body, model) if request else None
    source = _Source()
    if isinstance(planner, LocalPlanner):
        name = model if members is None else model_name(Body(members))
        planner, source = _informed(planner, settings, name, api_key, offline)

    if members is not None:
        report = explained(planner, members, api or likely_api(members)) | source._asdict()
        (print_json if as_json else print_explained)(report)
    else:
        if isinstance(planner, HostedPlanner):
            api = api or planner.provider.api
            about = _about_hosted(planner, model, api)
        else:
            api, about = api or "chat", _about_local(planner, model, source)
        levels = _levels(planner, model, api)
        report = {
            "asked_for": model,
            "protocol": api,
            **about,
            **source._asdict(),
            "levels": levels,
        }
        if as_json:
            print_json(report)
        elif isinstance(planner, LocalPlanner) and report["model"] is None:
            _print_unknown(report, planner.index.suggestion(model))
        else:
            _print(report, api)
    if not as_json and source.source_note:
        say()
        say(source.source_note, "yellow" if source.source == "name" else "")
    sys.exit(bool(report.get("error")))


class _Source(NamedTuple):
    """Where the facts about the model came from."""

    source: Literal["name", "engine"] = "name"
    source_note: str | None = None


def _informed(
    planner: LocalPlanner, settings: Settings, name: str, api_key: str | None, offline: bool
) -> tuple[LocalPlanner, _Source]:
    note = "This went by the model's name. To ask a running engine, add --upstream URL."
    if settings.upstream and offline:
        note = "This went by the model's name, because of --offline."
    elif settings.upstream:
        # Going by the name needs no network code.
        from sidecar.engine.inspection import informed_planner

        try:
            informed, remarks = informed_planner(
                settings.upstream, planner, name, read_key(api_key), not settings.no_learn
            )
        except Unavailable as error:
            note = f"This went by the model's name, because the engine could not be asked. {error}"
        else:
            asked = f"Asked the engine at {settings.upstream}."
            note = " ".join((asked, *_remarks_on_name(informed, name), *remarks))
            return informed, _Source("engine", note)
    # As a newest release would answer, with no defaults of its own and budgets enforced.
    engine = Engine(settings.engine, default_kwargs={}, enforces_budgets=True)
    return replace(planner, engine=engine), _Source("name", note)


def _remarks_on_name(planner: LocalPlanner, name: str) -> list[str]:
    """A misspelt name would otherwise get the table of the engine's only model, in silence."""
    listed = planner.engine.by_name
    if not name or name in listed or split_name(name).base in listed:
        return []
    hint = did_you_mean(name, listed) or "See its /v1/models."
    return [f"It lists no model called {name!r}, and may refuse a request for it. {hint}"]


def _with_provider_prefix(settings: Settings, model: str) -> tuple[Settings, str]:
    """`PROVIDER/MODEL`, unless that is also a hub id, as `openai/gpt-oss-20b` is."""
    prefix, _, rest = model.partition("/")
    prefix = prefix.lower()
    if not rest or prefix not in load_providers() or find_provider(settings):
        return settings, model
    if settings.engine or settings.template or model.lower() in settings.alias:
        return settings, model
    index = load_models(settings.registry)
    is_hub_owner = any(
        (known.repo or "").lower().startswith(prefix + "/") for known in index.models
    )
    if is_hub_owner and index.find(split_name(model).base):
        return settings, model
    return replace(settings, provider=prefix), rest


def _about_local(planner: LocalPlanner, name: str, source: _Source) -> dict[str, Any]:
    identity = planner.identify(name)
    if identity is None:
        return {"model": None}
    model, how = identity.model, identity.how
    basis = f"{GRADES[model.evidence.grade]}, {model.evidence.date}"
    if source.source == "engine":
        basis = BASES[identity.basis]
    is_own_name = how == "name" and name == model.name
    return {
        "model": planner.label(identity, name),
        "facts": identity.basis,
        "recognised_by": how,
        "evidence": model.evidence.grade,
        "heading": f"{name}: {'a known model' if is_own_name else known_as(model.name, how)}",
        "basis": f"{basis}.",
    }


def _about_hosted(planner: HostedPlanner, name: str, api: Api) -> dict[str, Any]:
    provider, dialect = planner.provider.name, planner.dialect_for(split_name(name).base, api)
    how = "in" if planner.knows(split_name(name).base, dialect) else "not known; the guess is"
    if_refused = _levels(replace(planner, shape="budget"), name, api)
    grades = ", ".join(f"{grade} ({EVIDENCE[grade]})" for grade in dialect.evidence.split())
    return {
        "model": None,
        "provider": provider,
        "dialect": dialect.name,
        "evidence": dialect.evidence,
        "heading": f"{name} at {provider}, {how} the dialect {dialect.name!r}",
        "basis": f"{grades}; not tried against the live API. {dialect.note}".strip(),
        **({"levels_if_refused": if_refused} if api == "messages" else {}),
    }


def _levels(planner: Planner, name: str, api: Api) -> dict[str, Any]:
    decisions = level_table(planner, name, BY_API[api])
    return {level: _row(decision) for level, decision in decisions.items()}


def _row(decision: Decision) -> dict[str, Any]:
    kwargs = {path[1]: value for path, value in decision.put.items() if path[0] == KWARGS}
    # A budget is told in words, since its fields differ from engine to engine.
    hidden = (*SPELLINGS, *WRAP_UP_FIELDS) if decision.budget else ()
    others = (path for path in decision.put if path[0] != KWARGS and path not in hidden)
    fields = {".".join(path): decision.put[path] for path in others}
    parts = [f"the kwargs {show_fields(kwargs)}"] if kwargs else []
    if fields:
        parts.append(f"the fields {show_fields(fields)}" if kwargs else show_fields(fields))
    if decision.budget is not None:
        unenforced = "" if decision.is_enforced else ", which this route does not enforce"
        parts.append(f"a budget of {decision.budget:,} tokens{unenforced}")
    return {
        "tier": decision.tier_word,
        "budget": decision.budget_word,
        "reason": decision.reason,
        "kwargs": kwargs,
        "fields": fields,
        "sentence": f"Receives {' and '.join(parts) or 'nothing'}: {decision.reason.meaning}.",
    }


def _print(report: dict[str, Any], api: Api) -> None:
    say(f"{report['heading']}, on {TITLES[api]}", "bold")
    say(f"Evidence: {report['basis']}")
    say()
    _print_levels(report["levels"])
    if report.get("levels_if_refused", report["levels"]) != report["levels"]:
        say()
        say("If the model refuses those fields, these are sent instead from then on:")
        _print_levels(report["levels_if_refused"])


def _print_unknown(report: dict[str, Any], suggestion: str) -> None:
    name = report["asked_for"]
    say(f"{name} is not a known model, so its requests keep their own effort fields.")
    if suggestion:
        say(suggestion)
    say("Use --alias NAME=MODEL if `sidecar models` lists it, or else --template PATH.")
    rows = report["levels"].values()
    if any(row["reason"] is not Reason.UNKNOWN_MODEL or row["fields"] for row in rows):
        say()
        _print_levels(report["levels"])


def _print_levels(levels: dict[str, Any]) -> None:
    rows = ((level, row["tier"], row["sentence"]) for level, row in levels.items())
    table(("asked", "tier", "what happens"), rows)
