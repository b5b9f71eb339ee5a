"""Has the engine render prompts for one model, to verify the ladder it should have or learn one."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import get_args

from sidecar.effort.ask import KWARGS
from sidecar.effort.local.identity import Identity
from sidecar.effort.local.planner import LocalPlanner
from sidecar.engine import timing
from sidecar.engine.answers import Ending, ProbeResult
from sidecar.engine.lookup import KEY_REFUSALS, is_passing_fault
from sidecar.engine.render_client import COUNT_TOKENS, RenderClient
from sidecar.engine.renderer import EngineRenderer
from sidecar.engine.repair_probe import probe_messages
from sidecar.errors import SidecarError, Unavailable
from sidecar.facts.engine import is_older
from sidecar.facts.model_ids import LEARNED
from sidecar.facts.models import EFFORT, Fields, Ladder, Model
from sidecar.facts.profiles import ActsLike
from sidecar.facts.routes import CHAT, Api
from sidecar.ladders.agreement import Comparison, Conclusion, compare, concluded, confirmed
from sidecar.ladders.derivation import Derived, derive
from sidecar.ladders.guesses import guessed
from sidecar.ladders.markers import marker_candidates
from sidecar.ladders.prober import CONVERSATIONS, PLAIN, Prober
from sidecar.ladders.renderer import Vocabulary
from sidecar.ladders.traits import with_traits

_PLAIN = CONVERSATIONS[PLAIN]
_QUESTION = {"messages": _PLAIN.messages}
# For what is asked once the ladder is known.
_RENDERS_KEPT_BACK = 25


class _NoPrompt(Unavailable):
    def __init__(self, ending: Ending, problem: str) -> None:
        super().__init__(problem)
        self.ending = ending


async def probe_model(
    client: RenderClient,
    planner: LocalPlanner,
    expected: Identity | None,
    go_on: Callable[[], None],
    turns: asyncio.Semaphore,
) -> ProbeResult:
    """Whatever goes wrong, what was `expected` stands.

    `go_on` is called once the key has been accepted. `turns` bounds the threads in use.
    """
    version, messages = planner.engine.version, None
    try:
        route = await _find_render_route(client, planner, expected)
        go_on()
        async with turns, asyncio.timeout(timing.PROBE_TIMEOUT):
            # First, since a model whose tiers cannot be settled may still need a repair.
            messages = await asyncio.to_thread(probe_messages, client, route, version)
            result = await asyncio.to_thread(_read_prompts, client, route, planner, expected)
    except _NoPrompt as error:
        result = ProbeResult(error.ending, expected, (str(error),))
    except SidecarError as error:
        result = ProbeResult(Ending.FAILED, expected, (str(error),))
    except TimeoutError:
        problem = f"The engine took over {timing.PROBE_TIMEOUT} s to render the prompts."
        result = ProbeResult(Ending.FAILED, expected, (problem,))
    if result.ending is Ending.NO_ROUTE:
        with contextlib.suppress(Unavailable):
            async with turns:
                messages = await asyncio.to_thread(probe_messages, client, None, version)
    result = replace(result, messages=messages)

    engines, identity = client.profile.acts_like, result.identity
    if engines and identity and result.ending in (Ending.ANSWERED, Ending.NO_ROUTE):
        with contextlib.suppress(Unavailable):
            acts_like = await _acts_like(client, engines, identity.model.ladder, result)
            if messages is not None:
                messages = replace(messages, acts_like=acts_like.get("messages"))
            identity = replace(identity, acts_like=acts_like)
            return replace(result, identity=identity, messages=messages)
    return result


async def check_prompts(client: RenderClient, earlier: ProbeResult) -> ProbeResult:
    """A few renders, for an engine that does not show whether it has restarted."""
    assert earlier.route is not None
    renderer = EngineRenderer(client, earlier.route, Vocabulary([], []))
    renderer.uses_native_field = earlier.uses_native_field
    variants = [fields for fields, _ in earlier.prompts]
    try:
        results = await asyncio.to_thread(renderer.render, _PLAIN, variants)
    except Unavailable:
        is_refused = client.last_status in KEY_REFUSALS
        return replace(earlier, ending=Ending.KEY_REFUSED if is_refused else Ending.FAILED)
    if [result.prompt for result in results] == [prompt for _, prompt in earlier.prompts]:
        return earlier
    return replace(earlier, ending=Ending.CHANGED)


async def _find_render_route(
    client: RenderClient, planner: LocalPlanner, expected: Identity | None
) -> str:
    if not client.profile.render_routes:
        problem = f"{client.profile.title} does not pass on the routes that show a prompt."
        raise _NoPrompt(Ending.NO_ROUTE, problem)
    statuses = {}
    for route in client.profile.render_routes:
        result = await client.render(route, _QUESTION)
        if result.prompt is None:
            statuses[route] = result.status
        elif route != "/tokenize" or await _follows_chat(client, planner, expected, result.length):
            return route
        else:
            problem = "/tokenize does not build this model's prompt as a chat request does."
            raise _NoPrompt(Ending.NO_ROUTE, problem)

    seen = statuses.values()
    if any(map(is_passing_fault, seen)):
        ending = Ending.FAILED
    elif any(status in KEY_REFUSALS for status in seen):
        ending = Ending.KEY_REFUSED
    else:
        ending = Ending.NO_ROUTE
    answers = ", ".join(f"{route} answered {status}" for route, status in statuses.items())
    raise _NoPrompt(ending, f"The engine shows no prompt: {answers}.")


async def _follows_chat(
    client: RenderClient, planner: LocalPlanner, expected: Identity | None, length: int | None
) -> bool:
    """On an older vLLM, /tokenize renders gpt-oss's template while chat goes through Harmony."""
    profile, encoder = client.profile, expected.model.encoder if expected else None
    if is_older(planner.engine.version, profile.tokenize_skips_encoder_below.get(encoder or "")):
        return False
    if not profile.tokenize_may_differ:
        return True
    return (await client.render(COUNT_TOKENS, _QUESTION)).length in (None, length)


def _read_prompts(
    client: RenderClient, route: str, planner: LocalPlanner, expected: Identity | None
) -> ProbeResult:
    """Blocks."""
    known = expected.model if expected else None
    ladders = [model.ladder for model in (known, *planner.index.models) if model]
    renderer = EngineRenderer(client, route, guessed(ladders))
    quirk = planner.tier_placer(expected, CHAT).quirk if expected else None
    renderer.uses_native_field = bool(quirk and not quirk.kwargs)
    encoder = known.encoder if known else None
    may_need_native_field = client.profile.has_native_encoders and not renderer.uses_native_field
    if may_need_native_field and renderer.render(_PLAIN, [{"sidecar": True}])[0].error:
        # Only Mistral's tokenizer refuses any kwarg at all.
        renderer.uses_native_field, encoder = True, "mistral"

    differences = compare(known, Prober(renderer)) if known else Comparison([], [])
    model, marker_hints = known, list[str]()
    if known and not any(differences):
        conclusion = confirmed(known.ladder, Prober(renderer))
    elif known and known.is_stated:
        outcome = "The levels that --template or --registry gives are used all the same."
        remarks = (*differences.faults, *differences.gaps, outcome)
        conclusion = Conclusion(known.ladder, "assumed", remarks, disagrees=True)
    else:
        renderer.words, marker_hints = _vocabulary(client, ladders)
        derived = derive(Prober(renderer), also_with_tools=True)
        found_no_kwarg = not derived.ladder.tiers and not renderer.uses_native_field
        if may_need_native_field and found_no_kwarg and _reads_native_field(renderer):
            derived, encoder = derive(Prober(renderer), also_with_tools=True), "harmony"
        if not renderer.is_readable and not renderer.uses_native_field:
            doubt = "The engine does not show the prompts' text with their special tokens."
            derived = derived._replace(is_settled=False, unsettled=(doubt,))
        conclusion = concluded(known, differences, derived, Prober(renderer))
        model = known or _new_model(derived, planner)

    ladder, basis = conclusion.ladder, conclusion.basis
    variants: list[Fields] = [{}, *(ladder.tiers.values() if ladder else ())]
    renderer.confirm(_PLAIN, list(variants))
    prompts = (rendered.prompt for rendered in renderer.render(_PLAIN, variants))
    identity = None
    if model and ladder and basis:
        model = replace(model, ladder=ladder, encoder=encoder or model.encoder)
        # An encoder takes no kwargs, and has no template that could read a marker.
        if renderer.is_readable and not renderer.uses_native_field:
            renders_left = renderer.renders_left - _RENDERS_KEPT_BACK
            model = with_traits(model, Prober(renderer), marker_hints, renders_left)
        identity = Identity(
            model,
            expected.how if expected else "rendering",
            basis,
            has_seen_default=basis != "assumed" or not conclusion.disagrees,
            is_guessed=basis == "learned" and (known is None or conclusion.disagrees),
        )
    return ProbeResult(
        Ending.ANSWERED,
        identity,
        conclusion.remarks,
        conclusion.disagrees,
        route,
        renderer.uses_native_field,
        tuple(zip(variants, prompts, strict=True)),
    )


def _reads_native_field(renderer: EngineRenderer) -> bool:
    """The renderer goes on using that field if it does."""
    renderer.uses_native_field = True
    renders = renderer.render(_PLAIN, [{EFFORT: word} for word in ("low", "medium", "high")])
    renderer.uses_native_field = len({rendered.prompt for rendered in renders} - {None}) > 1
    return renderer.uses_native_field


def _vocabulary(client: RenderClient, ladders: list[Ladder]) -> tuple[Vocabulary, list[str]]:
    """The names and words to try, and possible markers. The template's text adds to both."""
    route = client.profile.template_route
    text = client.from_thread(client.send(route))[1].get("chat_template") if route else None
    if isinstance(text, str):
        from sidecar.template.sandbox import Sandbox

        with contextlib.suppress(SidecarError, OSError), Sandbox(text, "It") as sandbox:
            prober = Prober(sandbox)
            derived = derive(prober, also_with_tools=True)
            own = [] if derived.is_settled else prober.names
            return guessed([derived.ladder, *ladders], own), marker_candidates(prober.texts)
    return guessed(ladders), []


def _new_model(derived: Derived, planner: LocalPlanner) -> Model:
    encoder = planner.profile.encoder_by_parser.get(planner.engine.parser or "")
    if encoder == "hunyuan" and derived.ladder.switch:
        encoder = None  # the older Hunyuan shares that parser, and has an ordinary switch
    return replace(derived.as_model(LEARNED, ""), encoder=encoder)


async def _acts_like(
    client: RenderClient, engines: ActsLike, ladder: Ladder, result: ProbeResult
) -> dict[Api, str]:
    """For an upstream that is not recognised, the profile that fits what it was seen to do."""
    if result.uses_native_field:
        return dict.fromkeys(get_args(Api), engines.native_field_only)
    if len(ladder.tiers) < 2:
        return {}
    by_kwargs = await _token_counts(client, [{KWARGS: fields} for fields in ladder.tiers.values()])
    if None in by_kwargs:
        return {}
    if len(by_kwargs) > 1:
        return {"messages": engines.kwargs_on_messages}

    own_fields: list[Mapping[str, object]] = []
    if word := ladder.tiers[ladder.levels[0]].get(EFFORT):
        own_fields.append({"output_config": {"effort": word}})
    if ladder.can_stop:
        own_fields.append(
            {"thinking": {"type": "adaptive" if ladder.thinking == "off" else "disabled"}}
        )
    if await _token_counts(client, own_fields) - by_kwargs - {None}:
        return {"messages": engines.own_fields_on_messages}
    return {}


async def _token_counts(
    client: RenderClient, requests: list[Mapping[str, object]]
) -> set[int | None]:
    """On Messages. It stops once two differ, or one is refused."""
    counts: set[int | None] = set()
    for fields in requests:
        counts.add((await client.render(COUNT_TOKENS, {**_QUESTION, **fields})).length)
        if len(counts) > 1 or None in counts:
            break
    return counts
