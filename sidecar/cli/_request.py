"""`explain --request`: one request's body before and after, and why."""

import json
from typing import Any, BinaryIO

from msgspec import Raw

from sidecar.cli._output import say
from sidecar.effort.planner import Planner, decide
from sidecar.errors import SettingsError
from sidecar.facts.routes import BY_API, TITLES, Api
from sidecar.jsonbody.body import serialise
from sidecar.jsonbody.members import Members, open_object

_LONGEST_SHOWN = 200


def read_request(file: BinaryIO, limit: int, model: str | None) -> Members:
    if len(data := file.read(limit + 1)) > limit:
        raise SettingsError(
            f"--request: it is over {limit:,} bytes. Send less, or raise --max-body."
        )
    if (members := open_object(data)) is None:
        raise SettingsError("--request: it is not a JSON object. Give the request's body alone.")
    if "body" in members and not members.keys() & {"messages", "input"}:
        raise SettingsError(
            "--request: it is a line of a batch. Give the request alone, as `jq .body` prints it."
        )
    return members | ({"model": Raw(json.dumps(model))} if model else {})


def likely_api(members: Members) -> Api:
    if "input" in members and "messages" not in members:
        return "responses"
    return "messages" if members.keys() & {"system", "output_config"} else "chat"


def explained(planner: Planner, members: Members, api: Api) -> dict[str, Any]:
    decision = decide(planner, members, BY_API[api])
    before, after = (
        json.loads(b"".join(serialise({**members, **changes})).decode(errors="replace"))
        for changes in ({}, decision.changes)
    )
    return {
        "protocol": api,
        "model": decision.model,
        "header": decision.header,
        "decided_by": decision.decided_by,
        "why": decision.reason.meaning,
        "repairs": list(decision.repairs),
        "error": decision.error and str(decision.error),
        "before": before,
        "after": None if decision.error else after,
    }


def print_explained(report: dict[str, Any]) -> None:
    say(f"{report['model'] or 'An unknown model'}, on {TITLES[report['protocol']]}", "bold")
    say(f"Decided by: {report['decided_by'] or 'no field'}")
    say(f"Header:     {report['header']}")
    say(f"Why:        {report['why']}.")
    if report["repairs"]:
        say(f"Repairs:    {', '.join(report['repairs'])}")
    say()
    before, after = report["before"], report["after"]
    if after is None:
        say(f"It gets a 400. {report['error']}", "red")
        return
    say(
        "The body is forwarded as it is:"
        if before == after
        else "The body, with - for what is taken out and + for what is put in:"
    )
    for key in before | after:
        old, new = (json.dumps(body[key]) if key in body else None for body in (before, after))
        lines = [(" ", old, "")] if old == new else [("-", old, "red"), ("+", new, "green")]
        for sign, text, style in lines:
            if text is not None:
                is_long = len(text) > _LONGEST_SHOWN
                shown = (
                    f"{text[:_LONGEST_SHOWN]}... ({len(text):,} characters)" if is_long else text
                )
                say(f"{sign} {key}: {shown}", style)
