"""Asks an engine what it is and what it serves, in one round of read-only requests."""

import asyncio
import re
from collections.abc import Mapping
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

from sidecar.engine import timing
from sidecar.engine.answers import Ending, Health, Listing, LookUpResult
from sidecar.engine.keys import Credentials
from sidecar.facts.engine import Engine, Served, context_length_in
from sidecar.facts.profiles import Profile, Profiles
from sidecar.outcomes import Failure
from sidecar.transport.upstream import Upstream, parse_object

MODELS = "/v1/models"
KEY_REFUSALS = (401, 403)

# /server_info can hold the engine's key, so nothing but these few values is kept.
_DETAILS = (
    "model_path",
    "version",
    "reasoning_parser",
    "tool_call_parser",
    "default_chat_template_kwargs",
    "build_info",
    "is_sleeping",
)
_TIMED_OUT = 0


def is_passing_fault(status: int) -> bool:
    """Whether the engine is busy or ill, which says nothing about the route. 501 is a lack."""
    return status in (408, 429) or (status >= 500 and status != 501)


class _Reply(NamedTuple):
    status: int
    content: bytes = b""

    @property
    def json(self) -> dict[str, Any]:
        return parse_object(self.content) if self.status == 200 else {}

    @property
    def is_answer(self) -> bool:
        """A missing route is an answer. An overloaded engine, or a web page, has given none."""
        if self.status == 200:
            return self.content.lstrip()[:1] == b"{"
        return self.status != _TIMED_OUT and not is_passing_fault(self.status)


class _Round:
    """Sends each request once, however many parts of the look-up want its reply."""

    def __init__(self, upstream: Upstream, key: Credentials) -> None:
        self._upstream, self._headers = upstream, dict(key)
        self._replies: dict[tuple[str, ...], asyncio.Task[_Reply | Failure]] = {}

    def send(self, *routes: tuple[str, ...]) -> None:
        for names in routes:
            if names not in self._replies:
                self._replies[names] = asyncio.create_task(self._get(names))

    async def reply(self, names: tuple[str, ...]) -> _Reply:
        """Raises Failure if the engine cannot be reached."""
        self.send(names)
        if isinstance(reply := await self._replies[names], Failure):
            raise reply
        return reply

    def close(self) -> None:
        for task in self._replies.values():
            task.cancel()

    async def _get(self, names: tuple[str, ...]) -> _Reply | Failure:
        """`names` are those of one route: its name now, then in older releases."""
        for path in names:
            try:
                async with asyncio.timeout(timing.LOOK_UP_TIMEOUT):
                    reply = _Reply(*await self._upstream.fetch("GET", path, self._headers))
            except TimeoutError:
                return _Reply(_TIMED_OUT)
            except Failure as failure:
                return failure if failure.outcome.is_unreachable else _Reply(502)
            if reply.status != 404:
                return reply
        return _Reply(404)


async def look_up(
    upstream: Upstream,
    profiles: Profiles,
    stated_kind: str | None,
    key: Credentials,
    earlier: Listing | None,
) -> LookUpResult:
    requests = _Round(upstream, key)
    try:
        return await _look_up(upstream, requests, profiles, stated_kind, earlier)
    except Failure as failure:
        return LookUpResult(Ending.UNREACHABLE, Health.DOWN, str(failure), failure=failure)
    finally:
        requests.close()


async def _look_up(
    upstream: Upstream,
    requests: _Round,
    profiles: Profiles,
    stated_kind: str | None,
    earlier: Listing | None,
) -> LookUpResult:
    # It is most likely the same engine as last time, so its routes are asked along with the list.
    kind = stated_kind or (earlier.engine.kind if earlier else None)
    requests.send((MODELS,), *(_routes_of(profiles.of(kind)) if kind else ()))
    models = await requests.reply((MODELS,))
    if models.status in KEY_REFUSALS:
        profile = profiles.of(kind)
        health, problem = await _readiness(requests, profile)
        start_mark = await _start_mark(requests, profile)
        return LookUpResult(Ending.KEY_REFUSED, health, problem, start_mark=start_mark)

    entries = _entries(models.json)
    has_lost_its_models = not entries and earlier is not None and bool(earlier.entries)
    if not models.is_answer or has_lost_its_models:
        ending = Ending.TIMED_OUT if models.status == _TIMED_OUT else Ending.FAILED
        return LookUpResult(ending, *_health_without_models(upstream, models))

    kind = stated_kind or await _recognise(requests, profiles, entries)
    profile = profiles.of(kind)
    requests.send(*(_routes_of(profile) if kind else ()))
    replies = [await requests.reply(names) for names in profile.detail_routes]
    listing = _listing(kind, profiles, entries, replies, earlier)
    if not entries:
        health, problem = _health_without_models(upstream, models)
    else:
        health, problem = await _readiness(requests, profile) if kind else (Health.UP, None)
    # Not a 403, which is how a gateway closes these routes to everyone.
    if any(reply.status == 401 for reply in replies):
        ending = Ending.KEY_REFUSED
    else:
        ending = Ending.ANSWERED if all(reply.is_answer for reply in replies) else Ending.INCOMPLETE
    return LookUpResult(ending, health, problem, listing, await _start_mark(requests, profile))


async def _recognise(
    requests: _Round, profiles: Profiles, entries: list[dict[str, Any]]
) -> str | None:
    kind = profiles.recognise(entry.get("owned_by") for entry in entries)
    route = profiles.of(kind).confirming_route
    is_another = route is not None and (await requests.reply((route,))).status == 404
    return None if is_another else kind


def _routes_of(profile: Profile) -> list[tuple[str, ...]]:
    others = filter(None, (profile.ready_route, profile.confirming_route))
    start_mark_route = _start_mark_route(profile)
    return [*profile.detail_routes, *filter(None, [start_mark_route]), *((it,) for it in others)]


def _start_mark_route(profile: Profile) -> tuple[str, ...] | None:
    if profile.start_mark is None:
        return None
    route = profile.start_mark.route
    return next((names for names in profile.detail_routes if route in names), (route,))


async def _start_mark(requests: _Round, profile: Profile) -> bytes | None:
    if profile.start_mark is None or (route := _start_mark_route(profile)) is None:
        return None
    content = (await requests.reply(route)).content
    return b" ".join(re.findall(profile.start_mark.pattern.encode(), content)) or None


async def _readiness(requests: _Round, profile: Profile) -> tuple[Health, str | None]:
    reply = await requests.reply((profile.ready_route,)) if profile.ready_route else None
    if reply is not None and reply.status >= 500:
        return Health.DOWN, _still_loading(reply)
    return Health.UP, None


def _health_without_models(upstream: Upstream, models: _Reply) -> tuple[Health, str | None]:
    if models.status == _TIMED_OUT:
        return Health.DOWN, str(upstream.unreachable(TimeoutError()))
    if models.status in (408, 429):
        return Health.UP, None
    if not models.is_answer and models.status >= 500:
        return Health.DOWN, _still_loading(models)
    return Health.NO_MODELS, (
        f"The upstream at {upstream.origin} lists no models: {MODELS} answered {models.status}. "
        "Check that --upstream is the engine's address, and that it has loaded a model."
    )


def _still_loading(reply: _Reply) -> str:
    return f"The engine answered {reply.status}; it may still be loading."


def _entries(model_list: Mapping[str, Any]) -> list[dict[str, Any]]:
    data = model_list.get("data")
    entries = data if isinstance(data, list) else []
    return [entry for entry in entries if isinstance(entry, dict) and _text(entry, "id")]


def _listing(
    kind: str | None,
    profiles: Profiles,
    entries: list[dict[str, Any]],
    replies: list[_Reply],
    earlier: Listing | None,
) -> Listing:
    profile = profiles.of(kind)
    served = tuple(_served(entry, profile) for entry in entries)
    details: dict[str, Any] = {}
    # A route that gave no answer this time keeps its last one, if that was about these models.
    if (
        earlier
        and earlier.engine.kind == kind
        and _base_names(earlier.entries) == _base_names(served)
    ):
        details |= earlier.details
    kept = {*_DETAILS, *(other.budgets.flag for other in profiles.by_name.values())}
    for reply in reversed(replies):
        details |= {key: value for key, value in reply.json.items() if key in kept}
    if profile.in_front_of and len(served) > 1:
        details = {}  # they describe one of the router's workers, and do not say which
    behind = next((engine for key, engine in profile.in_front_of.items() if key in details), None)
    engine = _engine(kind, profiles.of(kind, behind), served, details)
    return Listing(replace(engine, behind=behind, is_live=True), served, details)


def _base_names(served: tuple[Served, ...]) -> list[str]:
    return [entry.name for entry in served if entry.parent is None]


def _served(entry: Mapping[str, Any], profile: Profile) -> Served:
    name, status, length = entry["id"], entry.get("status"), context_length_in(entry)
    if not profile.has_router_mode or not isinstance(status, dict):
        return Served(name, _text(entry, "root"), _text(entry, "parent"), context_length=length)
    arguments = status.get("args")
    options = dict(pairwise(map(str, arguments))) if isinstance(arguments, list) else {}
    checkpoint = options.get("--model") or options.get("--hf-repo")
    is_loaded = status.get("value") == "loaded"
    return Served(name, checkpoint, is_routed=True, is_loaded=is_loaded, context_length=length)


def _engine(
    kind: str | None, profile: Profile, served: tuple[Served, ...], details: Mapping[str, Any]
) -> Engine:
    if checkpoint := _text(details, "model_path"):
        is_awake = details.get("is_sleeping") is not True
        served = tuple(
            entry if entry.is_routed else entry._replace(checkpoint=checkpoint, is_loaded=is_awake)
            for entry in served
        )
    engine = Engine(kind, _text(details, "version") or _text(details, "build_info"), served)
    shows_its_settings = "reasoning_parser" in details
    if shows_its_settings:
        parser = _text(details, "reasoning_parser")
        engine = replace(engine, has_parser=bool(parser), parser=parser)
        engine = replace(engine, tool_parser=_text(details, "tool_call_parser"))
    if profile.budgets.flag and shows_its_settings:
        engine = replace(engine, enforces_budgets=bool(details.get(profile.budgets.flag)))
    if isinstance(defaults := details.get("default_chat_template_kwargs", 0), dict | None):
        engine = replace(engine, default_kwargs=defaults or {})
    return engine


def _text(content: Mapping[str, Any], key: str) -> str | None:
    value = content.get(key)
    return value if isinstance(value, str) and value else None
