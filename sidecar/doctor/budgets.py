"""Whether each API enforces a budget, and so whether the operator's ceiling holds."""

from typing import NamedTuple

from sidecar.doctor.findings import Diagnosis
from sidecar.effort.decision import Reason
from sidecar.effort.levels import level_table
from sidecar.effort.local.budgets import BudgetPlacer
from sidecar.effort.local.identity import Identity
from sidecar.effort.local.planner import LocalPlanner
from sidecar.effort.policy import WRAP_UP
from sidecar.facts.dial import Level
from sidecar.facts.routes import BY_API, TITLES, Api


class ApiBudgets(NamedTuple):
    # None where the engine does not show it.
    enforced: bool | None
    how: str
    # What each level is sent under the operator's policy.
    levels: dict[str, int | str | None]
    cannot_cap: bool


def check_budgets(
    diagnosis: Diagnosis, planner: LocalPlanner, identity: Identity, name: str
) -> dict[Api, ApiBudgets]:
    policy, advice, by_api = planner.policy(identity.model, name), planner.profile.budgets, {}
    for api, route in BY_API.items():
        placer = planner.budget_placer(identity, planner.tier_placer(identity, route), name)
        decisions = level_table(planner, name, route, map(str, Level))
        levels = {level: decision.budget_word for level, decision in decisions.items()}
        cannot_cap = any(decision.reason is Reason.CANNOT_CAP for decision in decisions.values())
        how = _how(placer, was_asked=planner.policies.use_budgets)
        by_api[api] = ApiBudgets(placer.is_enforced(), how, levels, cannot_cap)

        if cannot_cap:
            problem = (
                f"--max-effort cannot be held on {TITLES[api]}: the model has no tier that low,"
            )
            diagnosis.report(f"{problem} and a budget is {how}.", advice.fix)
        elif "unenforced" in levels.values():
            problem = f"--bound-thinking limits nothing on {TITLES[api]}:"
            diagnosis.report(f"{problem} a budget is {how}.", advice.fix)
        elif placer.tools_lift_it and any(levels.values()):
            diagnosis.report(
                f"On {TITLES[api]} a request with tools, as every agent sends, gets no budget: the "
                f"{planner.engine.tool_parser} tool-call parser leaves it out.",
                "Limit those requests with a level that the model has, or with max_tokens.",
            )

    if any(any(found.levels.values()) for found in by_api.values()):
        sentence = policy.wrap_up or WRAP_UP
        diagnosis.notes += (note.replace("WRAP_UP", sentence) for note in advice.notes)
    return by_api


def _how(placer: BudgetPlacer, was_asked: bool) -> str:
    needs, enforced = placer.budgets.needs, placer.is_enforced()
    if placer.row is None or not placer.row.fields:
        return "not supported by this release of the engine, for this API and model"
    if not placer.fields:
        return "refused by the engine"
    where = f"sent as {' and '.join(placer.fields)}"
    if enforced and placer.tools_lift_it:
        return f"{where}, and enforced only on requests without tools"
    if enforced:
        return f"{where}, and enforced"
    if not placer.parser_enforces:
        return f"{where}, but not enforced with the {placer.engine.parser} parser"
    if enforced is False:
        return f"{where}, but " + (f"not enforced without {needs}" if needs else "had no effect")
    if needs:
        return f"{where}, and enforced if the engine runs with {needs}, which doctor cannot see"
    if placer.budgets.shown_by == "trial" and was_asked:
        return f"{where}, but the engine did not answer a trial of one; try again when it is idle"
    if placer.budgets.shown_by == "trial":
        return f"{where}; with --bound-thinking, doctor generates a few tokens to try one"
    return f"{where}, but it is not known whether this engine enforces it"
