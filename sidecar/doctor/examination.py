"""The whole of `sidecar doctor` but its printing. It asks through the proxy's own watcher."""

from dataclasses import replace
from typing import Any

from sidecar.doctor.budgets import check_budgets
from sidecar.doctor.findings import Diagnosis, Finding
from sidecar.doctor.prompts import prompts_on
from sidecar.effort.levels import level_table
from sidecar.effort.local.planner import LocalPlanner
from sidecar.effort.local.unmatched import unmatched_tables
from sidecar.effort.policy import Policies
from sidecar.engine.answers import Ending, ProbeResult
from sidecar.engine.inspection import GIVE_THE_KEY, Inspection
from sidecar.engine.render_client import RenderClient
from sidecar.facts.dial import Level
from sidecar.facts.engine import Served
from sidecar.facts.routes import BY_API, TITLES
from sidecar.ladders.prefix_cache import describe_cache
from sidecar.ladders.traits import describe_bypasses

_UNKNOWN = "The model is not known, and its levels could not be read from the engine."
_NAME_IT = "Use --alias NAME=MODEL if `sidecar models` lists it, or else --template PATH."
# What to try first, where the engine might have shown the model's prompts.
_FIRST_STEPS = {
    Ending.KEY_REFUSED: (
        f"{GIVE_THE_KEY} If a gateway is in the way, give --upstream the engine's own address."
    ),
    Ending.FAILED: "If the engine is busy or still loading, run doctor again later.",
}


async def examine(inspection: Inspection, learns: bool) -> dict[str, Any]:
    """The report, as `--json` prints it. Raises Unavailable."""
    engine = await inspection.look_up()
    models = [await _examine_model(inspection, entry, learns) for entry in engine.served]
    findings = [
        Finding(it.problem, it.fix)._asdict() for it in unmatched_tables(inspection.planner)
    ]
    return {
        "engine": engine.kind,
        "version": engine.version,
        "status": "finding" if findings else _status(models),
        "models": models,
        "findings": findings,
    }


async def _examine_model(inspection: Inspection, entry: Served, learns: bool) -> dict[str, Any]:
    name, diagnosis = entry.name, Diagnosis()
    about: dict[str, Any] = {"id": name, "checkpoint": entry.checkpoint}
    probe = await inspection.ask_about(name)
    planner = inspection.planner if learns else replace(inspection.planner, learned={})
    identity = planner.identify(name)

    if probe is None:
        diagnosis.notes.append("It is not loaded, and asking would load it.")
    else:
        remarks = " ".join(filter(None, (*probe.remarks, _FIRST_STEPS.get(probe.ending))))
        if probe.disagrees:
            diagnosis.report(f"The engine's template is not the one that was expected. {remarks}")
        elif remarks:
            diagnosis.notes.append(remarks)
        if identity is None:
            diagnosis.report(_UNKNOWN, _NAME_IT)
        else:
            await _check_levels(diagnosis, inspection.client_for(name), planner, probe)
        if identity and identity.model.traits:
            diagnosis.notes += describe_bypasses(identity.model)
            diagnosis.notes += filter(None, [describe_cache(identity.model.traits.cache_groups)])
        if identity and identity.model.ladder.thinking != "never":
            budgets = check_budgets(diagnosis, planner, identity, name)
            about["budgets"] = {api: found._asdict() for api, found in budgets.items()}

    about |= {"model": identity and identity.model.name, "facts": identity and identity.basis}
    if identity:
        about["recognised_by"] = identity.how
    return about | _as_data(diagnosis)


async def _check_levels(
    diagnosis: Diagnosis, client: RenderClient, planner: LocalPlanner, probe: ProbeResult
) -> None:
    identity = planner.identify(client.name)
    assert identity is not None
    ladder = identity.model.ladder
    # The prompts are checked with no policy, so that every tier is reached.
    unbound = replace(planner, policies=Policies())
    apis = {api: await prompts_on(api, client, unbound, identity, probe) for api in TITLES}
    diagnosis.check_levels(apis, ladder, planner.engine)
    diagnosis.doubt_printed_words(identity.model)
    for api, route in BY_API.items():
        table = level_table(planner, client.name, route)
        diagnosis.apply_policy(api, {level: table[str(level)] for level in Level}, ladder)


def _as_data(diagnosis: Diagnosis) -> dict[str, Any]:
    apis = {
        api: {
            "route": diagnosis.render_routes[api],
            "levels": {str(level): result._asdict() for level, result in results.items()},
        }
        for api, results in diagnosis.results.items()
    }
    findings = [finding._asdict() for finding in diagnosis.findings]
    return {"apis": apis, "findings": findings, "notes": diagnosis.notes}


def _status(models: list[dict[str, Any]]) -> str:
    if any(model["findings"] for model in models):
        return "finding"
    levels = (api["levels"] for model in models for api in model["apis"].values())
    seen = {result["status"] for results in levels for result in results.values()}
    if not seen & {"ok", "unconfirmed"}:
        return "not checked"
    is_whole = seen == {"ok"} and all(m["apis"] and m["facts"] != "assumed" for m in models)
    return "ok" if is_whole else "partly checked"
