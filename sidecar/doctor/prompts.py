"""Asks the engine for the prompt that each level gets, on each API that will show one."""

import json
from typing import Any, NamedTuple

from sidecar.effort.decision import Decision
from sidecar.effort.levels import level_table, sample_request
from sidecar.effort.local.identity import Identity
from sidecar.effort.local.planner import LocalPlanner
from sidecar.engine.answers import Ending, ProbeResult
from sidecar.engine.lookup import KEY_REFUSALS, is_passing_fault
from sidecar.engine.render_client import COUNT_TOKENS, RenderClient, RenderResult
from sidecar.facts.dial import Level
from sidecar.facts.profiles import Quirk
from sidecar.facts.routes import BY_API, ROUTES, Api
from sidecar.jsonbody.body import serialise
from sidecar.jsonbody.members import as_members

# The routes that show a prompt of the other two APIs, the most telling first.
_RENDER_ROUTES: dict[Api, tuple[str, ...]] = {
    "responses": ("/v1/responses/render", "/v1/responses/input_tokens"),
    "messages": ("/v1/messages/render", COUNT_TOKENS),
}
_NO_ROUTE = "the engine has no route that shows these prompts without generating a reply"
# Where asking about the model went wrong, so that no route was found for Chat Completions.
_AFTER_A_FAILED_PROBE = {
    Ending.KEY_REFUSED: "the engine refused access to the routes that show prompts",
    Ending.FAILED: "asking the engine for prompts failed, as the note below says",
}


class ApiPrompts(NamedTuple):
    """What each level comes to on one API."""

    quirk: Quirk | None
    decisions: dict[Level, Decision]
    # The route that shows this API's prompts, if one does, and what it showed.
    render_route: str | None = None
    render_quirk: Quirk | None = None
    prompts: dict[Level, RenderResult] = {}
    why_not_shown: str = _NO_ROUTE


async def prompts_on(
    api: Api,
    client: RenderClient,
    planner: LocalPlanner,
    identity: Identity,
    probe: ProbeResult,
) -> ApiPrompts:
    def request(route: str, level: str) -> dict[str, Any]:
        limit = {"max_tokens": 1} if route == "/v1/messages/render" else {}
        return {**sample_request(client.name, api, level), **limit}

    quirk = planner.tier_placer(identity, BY_API[api]).quirk
    table = level_table(planner, client.name, BY_API[api])
    decisions = {level: table[str(level)] for level in Level}
    why_not_shown = (
        _AFTER_A_FAILED_PROBE.get(probe.ending, _NO_ROUTE) if api == "chat" else _NO_ROUTE
    )
    for route in _RENDER_ROUTES.get(api, [probe.route] if probe.route else []):
        first = await client.render(route, request(route, "auto"))
        if first.status in KEY_REFUSALS or is_passing_fault(first.status):
            why_not_shown = f"{route} answered {first.status}"
        if not first.length:
            continue
        prompts, table = {}, level_table(planner, client.name, ROUTES[route])
        for level in Level:
            members = {**as_members(request(route, str(level))), **table[str(level)].changes}
            prompts[level] = await client.render(route, json.loads(b"".join(serialise(members))))
        render_quirk = planner.tier_placer(identity, ROUTES[route]).quirk
        return ApiPrompts(quirk, decisions, route, render_quirk, prompts)
    return ApiPrompts(quirk, decisions, why_not_shown=why_not_shown)
