"""A ceiling never lapses in silence, and only evidence changes what is known of the engine."""

import asyncio
import gzip
import json

import pytest
from aiohttp import web

from sidecar.config.planners import load_planner
from sidecar.config.settings import load_settings
from tests.support.core import CHAT, MESSAGES, QWEN, RESPONSES
from tests.support.corpus import STAND_INS
from tests.support.mock_engine import RAW, MockEngine, until
from tests.support.template_engine import TURNS, Rendering

STRICT, LENIENT = (
    (STAND_INS / f"{name}.jinja").read_text()
    for name in ("switch-and-strict-ladder", "lenient-ladder")
)
SWITCH_ONLY = "Qwen3.6-35B-A3B"
CREATED = b"event: response.created\ndata: {}\n\n"


@pytest.fixture
def mock(engine):
    (rendering := Rendering(engine)).serves(STRICT)
    rendering.start = 1
    return rendering


async def ask(server, level="xhigh", key=None, path=CHAT, **fields):
    """The reply, with its headers' words in `told` and the engine's prompt in `prompt`."""
    body = {"model": "prod", "messages": TURNS, "reasoning_effort": level, **fields}
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    async with server.client.post(path, json=body, headers=headers) as reply:
        reply.told = dict(item.split("=") for item in reply.headers["Sidecar-Effort"].split(", "))
        reply.told["facts"] = reply.headers.get("Sidecar-Facts")
        reply.prompt = (await reply.json()).get("built", "")
        return reply


async def page(server):
    async with server.client.get("/sidecar/status") as reply:
        return await reply.json()


def answers(status):
    async def fault(request):
        return web.Response(status=status)

    return fault


def is_low(reply):
    return reply.prompt.startswith("[effort: low]")


async def stream(request, *pieces, then="end", **headers):
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream", **headers})
    await response.prepare(request)
    for piece in pieces:
        await response.write(piece)
    if then == "cut":
        request.transport.close()
    elif then == "hang":
        await asyncio.Future()
    return response


# A ceiling on a model that is in no registry


@pytest.mark.parametrize("policy", ["max_effort", "force_effort"])
async def test_while_learning_is_slow_a_request_is_turned_away(mock, serve, clock, policy):
    may_render = asyncio.Event()

    async def slow(request):
        await may_render.wait()

    mock.fault, server = slow, await serve(**{policy: "low"})
    await until(lambda: mock.renders)
    reply, waited = await clock.while_running(ask(server), step=1)
    assert (reply.status, reply.headers.get("Retry-After"), mock.engine.seen) == (503, "5", [])
    assert waited == 10
    may_render.set()
    assert is_low(await ask(server))


async def test_a_single_429_is_tried_again_with_no_request(mock, serve, clock):
    healthy, mock.fault = mock.fault, answers(429)
    server = await serve(max_effort="low")
    await until(lambda: "answered 429" in server.log())
    mock.fault = healthy
    clock.advance(25)
    await until(lambda: server.log().count("Asked the engine") == 2)
    assert is_low(await ask(server))


async def test_a_wrong_key_gives_no_cause_to_warn_of_the_model_or_its_ceiling(mock, serve):
    mock.engine.key = "good"
    server = await serve(max_effort="low")
    assert (await ask(server, key="wrong")).status == 401
    assert is_low(await ask(server, key="good"))
    assert " warning " not in server.log()
    metrics = await (await server.client.get("/sidecar/metrics")).text()
    assert "sidecar_unknown_model_requests_total 0.0" in metrics


async def test_a_keyed_engine_is_tried_again_with_the_next_key(mock, serve):
    healthy, mock.fault, mock.engine.key = mock.fault, answers(429), "good"
    server = await serve(max_effort="low")
    assert (await ask(server, key="good")).status == 503
    mock.fault = healthy
    assert is_low(await ask(server, key="good"))


@pytest.mark.parametrize("status", [401, 403])
async def test_wrong_keys_do_not_keep_a_good_one_from_its_ceiling(mock, serve, status):
    async def guard(request):
        if request.headers.get("Authorization") != "Bearer good":
            await asyncio.sleep(0.02)
            return web.Response(status=status)
        return None

    async def pester(caller):
        for attempt in range(10_000):
            await ask(server, key=f"wrong-{caller}-{attempt}")

    mock.fault, server = guard, await serve(max_effort="low")
    others = asyncio.gather(*map(pester, range(3)))
    await until(lambda: len(mock.renders) > 5)
    reply = await ask(server, key="good")
    others.cancel()
    await asyncio.gather(others, return_exceptions=True)
    assert is_low(reply)
    # The mock's chat route takes any key, so those callers were served: each within the ceiling.
    for seen in mock.engine.seen:
        tier = seen.body.get("chat_template_kwargs", {}).get("reasoning_effort")
        assert tier == "low" or seen.body["thinking_token_budget"] == 2048


async def test_a_busy_spell_erases_nothing(mock, serve, clock):
    server = await serve(max_effort="low")
    assert is_low(await ask(server))
    mock.fault = answers(503)
    for mock.start, facts in ((None, "assumed"), (1, "learned"), (None, "assumed")):
        clock.advance(11)
        reply = await ask(server)
        assert is_low(reply) and reply.told["facts"] == facts


@pytest.mark.parametrize(
    ("kind", "flags", "reason", "budget"),
    [
        ("vllm", {"max_effort": "low"}, "policy-ceiling", 2048),
        ("vllm", {"force_effort": "medium"}, "policy-force", 8192),
        ("vllm", {"max_effort": "xhigh"}, "cannot-cap", None),
        ("gateway", {"max_effort": "low"}, "cannot-cap", 2048),
        ("vllm", {"default_effort": "low"}, "unknown-model", None),
    ],
)
async def test_a_model_that_cannot_be_learned_gets_the_budget(
    engine, serve, kind, flags, reason, budget
):
    engine.metadata = MockEngine(kind, "prod").metadata
    reply, sent = await ask(await serve(**flags)), engine.seen[-1].body
    assert (reply.told["reason"], sent.get("thinking_token_budget")) == (reason, budget)
    assert sent["reasoning_effort"] == "xhigh"


async def test_that_budget_keeps_a_smaller_one_and_never_switches_thinking_on(engine, serve):
    engine.metadata, server = MockEngine("vllm", "prod").metadata, await serve(max_effort="low")
    for given, sent in ((100, 100), (9000, 2048), (-1, 2048)):
        await ask(server, thinking_token_budget=given)
        assert engine.seen[-1].body["thinking_token_budget"] == sent
    off = {"type": "disabled"}
    reply = await ask(server, None, path=MESSAGES, thinking=off, max_tokens=9000)
    assert (engine.seen[-1].body["thinking"], reply.told["reason"]) == (off, "cannot-cap")


async def test_after_a_minute_of_failures_requests_get_the_budget(mock, serve, clock):
    mock.fault, server = answers(503), await serve(max_effort="low")
    assert (await ask(server)).status == 503
    clock.advance(59)
    assert (await ask(server)).status == 503
    clock.advance(1)
    assert (await ask(server)).told["reason"] == "policy-ceiling"
    assert [seen.body["thinking_token_budget"] for seen in mock.engine.seen] == [2048]


async def test_so_do_they_after_a_minute_with_no_model_list(engine, serve, clock):
    engine.metadata["/v1/models"], server = 503, await serve(max_effort="low")
    assert (await ask(server)).status == 503
    clock.advance(60)
    assert (await ask(server)).told["reason"] == "cannot-cap"
    assert [seen.body["thinking_token_budget"] for seen in engine.seen] == [2048]


# What is known stays true


async def test_our_own_keyless_check_changes_nothing_on_a_keyed_llamacpp(engine, serve, clock):
    mock = Rendering(engine)

    async def reply(request):
        if request.headers.get("Authorization") != "Bearer good":
            return web.Response(status=401)
        if request.path == "/props":
            return web.json_response({"model_path": "/m/current.gguf", "media_marker": "<a>"})
        return await mock.reply(request)

    mock.serves(STRICT, kind="llamacpp")
    engine.reply = engine.probe_reply = reply
    server = await serve()
    for _ in range(4):
        assert (await ask(server, key="good")).told["facts"] == "learned"
        await engine.stop()  # it closes its connections after a stream
        await engine.start()
        clock.advance(6)
        await page(server)
        await server.client.get("/sidecar/readyz")
    assert server.log().count("Asked the engine") == 1
    keyless = [seen for seen in engine.probes if "Authorization" not in seen.headers]
    assert not [seen for seen in keyless if seen.method == "POST"]


@pytest.mark.parametrize("shows_its_start", [True, False])
async def test_an_open_page_does_not_hide_a_restart(mock, serve, clock, shows_its_start):
    mock.serves(STRICT, QWEN)
    mock.start, server = shows_its_start and 1, await serve()
    assert (await ask(server, "low", model=QWEN)).told["facts"] == "verified"
    mock.serves(STRICT.replace("'low', ", ""), QWEN)
    mock.start = shows_its_start and 2
    for _ in range(6):
        clock.advance(2)
        await page(server)
    reply = await ask(server, "low", model=QWEN)
    assert (reply.status, reply.told["tier"], reply.told["facts"]) == (200, "medium", "learned")


@pytest.mark.parametrize("name", ["prod", "next"])
async def test_the_page_shows_a_changed_engine_with_no_request(mock, serve, clock, name):
    server = await serve()
    await ask(server)
    mock.serves(LENIENT, name)
    mock.start = 2
    clock.advance(60)
    assert "xhigh" not in (await page(server))["models"][0]["tiers"]
    await until(lambda: server.log().count("Asked the engine") == 2)
    assert (await page(server))["models"][0]["tiers"] == ["low", "high", "max"]


async def test_needs_a_key_does_not_outlive_the_key(engine, serve, clock):
    engine.key, server = "good", await serve()
    assert (await page(server))["upstream"]["wants_key"]
    engine.key = None
    clock.advance(6)
    data = await page(server)
    assert (data["upstream"]["wants_key"], len(data["models"])) == (False, 1)


@pytest.mark.parametrize(
    ("flags", "was_seen", "ready"), [({}, False, 200), ({"engine": "vllm"}, False, 503), ({}, True, 503)]
)  # fmt: skip
async def test_an_upstream_that_lists_no_models_is_not_up(
    engine, serve, clock, flags, was_seen, ready
):
    if not was_seen:
        engine.metadata["/v1/models"] = 404
    await page(server := await serve(**flags))
    engine.metadata["/v1/models"] = 404
    for _ in range(2):
        clock.advance(6)
        upstream = (await page(server))["upstream"]
        assert upstream["state"] == "no-models" and "lists no models" in upstream["problem"]
    assert server.log().count("lists no models") == 1
    assert (await server.client.get("/sidecar/readyz")).status == ready


@pytest.mark.parametrize(("version", "facts"), [("0.36.0", "verified"), ("0.21.0", "assumed")])
async def test_tokenize_is_believed_for_gpt_oss_where_it_goes_through_harmony(
    mock, serve, version, facts
):
    async def harmony(request):
        body = json.loads(request[RAW] or "{}")
        body["chat_template_kwargs"] = {"word": body.get("reasoning_effort", "medium")}
        request[RAW] = json.dumps(body).encode()
        return await mock.reply(request)

    mock.serves("<|s|>Reasoning: {{ word }}<|u|>{{ messages[-1].content }}<|a|>", "gpt-oss-20b")
    mock.engine.metadata["/version"] = {"version": version}
    mock.engine.reply = mock.engine.probe_reply = harmony
    assert (await ask(await serve(), "low", model="gpt-oss-20b")).told["facts"] == facts


async def test_a_model_that_sleeps_keeps_its_ladder_and_is_not_woken(engine, serve, clock):
    (mock := Rendering(engine)).serves(STRICT, kind="llamacpp")
    engine.metadata["/props"] = props = {"model_path": "/m/current.gguf"}
    server = await serve(max_effort="low")
    assert is_low(await ask(server))
    props["is_sleeping"] = True
    engine.probes.clear()
    for _ in range(2):
        clock.advance(60)
        await page(server)
    assert is_low(await ask(server)) and engine.probes == []
    assert mock.engine.seen[-1].body["chat_template_kwargs"]["reasoning_effort"] == "low"


# No caller hurts another


def budgets_sent(engine, field="thinking_token_budget"):
    return [seen.body.get(field) for seen in engine.seen]


async def test_a_cut_stream_is_sent_once_and_lifts_no_budget(engine, serve):
    engine.metadata = MockEngine("vllm", SWITCH_ONLY).metadata
    answer, server = engine.reply, await serve(max_effort="low")

    async def cut_once(request):
        engine.reply = answer
        return await stream(request, CREATED, then="cut")

    engine.reply = cut_once
    async with server.client.post(RESPONSES, json={"stream": True}) as reply:
        await asyncio.gather(reply.read(), return_exceptions=True)
    assert (await ask(server)).told["reason"] == "policy-ceiling"
    assert budgets_sent(engine) == [2048, 2048]


async def test_behind_a_gateway_one_callers_bad_budget_is_its_own(engine, serve):
    async def gateway(request):
        if json.loads(request[RAW] or "{}").get("thinking_token_budget", 0) > 2**16:
            return web.json_response({"error": "thinking_token_budget is too large"}, status=400)
        return web.json_response({}, status=200 if request.path == CHAT else 404)

    engine.metadata = MockEngine("gateway", SWITCH_ONLY).metadata
    engine.reply = engine.probe_reply = gateway
    server = await serve(bound_thinking=True)
    assert (await ask(server, thinking_token_budget=10**6)).status == 400
    await ask(server, "low")
    assert budgets_sent(engine) == [10**6, 2048]


async def test_behind_a_gateway_each_field_is_asked_about(engine, serve, clock):
    refused = [b"custom_params"]

    async def gateway(request):
        if any(field in request[RAW] for field in refused):
            return web.json_response({"error": "Unknown field"}, status=400)
        return web.json_response({}, status=200 if request.path == CHAT else 404)

    def generations():
        return [seen.body["max_tokens"] for seen in engine.probes if seen.target == CHAT]

    engine.metadata = MockEngine("gateway", SWITCH_ONLY).metadata
    engine.reply = engine.probe_reply = gateway
    server = await serve()
    await ask(server)
    assert generations() == []
    assert (await ask(server, thinking_token_budget=300)).status == 200
    assert (await ask(server, thinking_budget=300)).status == 200
    assert engine.seen[-1].body["thinking_budget_tokens"] == 300
    assert generations() == [1] * 5

    # What is behind it has changed. A caller's 400 only has the question put again.
    refused.append(b"thinking_budget_tokens")
    clock.advance(6)
    statuses = [(await ask(server, thinking_budget=300)).status for _ in range(2)]
    await until(lambda: server.log().count("refuses a budget") == 2)
    assert (statuses[0], (await ask(server, thinking_budget=300)).status) == (400, 200)
    assert engine.seen[-1].body["thinking_token_budget"] == 300


@pytest.mark.parametrize(
    "refusal",
    [
        "thinking_token_budget is set but reasoning_config is not configured.",
        "The V2 model runner does not yet support a limit on thinking.",
    ],
)
@pytest.mark.parametrize("path", [CHAT, RESPONSES, MESSAGES])
async def test_a_vllm_that_refuses_budgets_is_sent_none(mock, serve, clock, refusal, path):
    async def reply(request):
        if b"budget" in request[RAW] and engine.budget_refusal:
            return web.json_response({"error": {"message": refusal}}, status=400)
        return web.json_response({})

    (engine := mock.engine).metadata = MockEngine("vllm", SWITCH_ONLY).metadata
    engine.reply, engine.budget_refusal = reply, refusal
    server = await serve(max_effort="low", no_learn=True)
    for _ in range(2):
        reply = await ask(server, path=path, max_tokens=9000)
        assert (reply.status, reply.told["reason"]) == (200, "cannot-cap")
        assert reply.told["budget"] == "unenforced"
        clock.advance(400)
    assert len(engine.seen) == 2 and server.log().count("--reasoning-parser") == 1
    assert sum(seen.target == CHAT for seen in engine.probes) == 2  # one question for each start
    engine.budget_refusal, mock.start = None, 2
    assert (await ask(server, path=path, max_tokens=9000)).told["budget"] == "2048"


@pytest.mark.parametrize("encoding", [{}, {"Content-Encoding": "gzip"}])
async def test_a_budgeted_stream_is_not_held_back(engine, serve, encoding):
    opening = gzip.compress(CREATED) if encoding else CREATED
    engine.reply = lambda request: stream(request, opening, then="hang", **encoding)
    server, body = await serve(), {"model": QWEN, "thinking_budget": 300, "input": "x" * 100_000}
    async with asyncio.timeout(10), server.client.post(RESPONSES, json=body) as reply:
        assert await reply.content.readany() == CREATED
        assert server.proxy.buffers.total == 0


async def test_cut_streams_share_one_look_up_and_nobody_waits_for_it(engine, serve, clock):
    answer, server = engine.reply, await serve()
    await ask(server)
    engine.lookups.clear()
    engine.reply = lambda request: stream(request, CREATED, then="cut")
    for _ in range(30):
        async with server.client.post(RESPONSES, json={}) as reply:
            await asyncio.gather(reply.read(), return_exceptions=True)
    assert engine.lookups == []
    engine.reply, engine.lookup_delay = answer, 3600
    clock.advance(1)
    await until(lambda: engine.lookups)
    assert (await clock.while_running(ask(server)))[1] == 0
    assert sum(seen.target == "/v1/models" for seen in engine.lookups) == 1


async def test_a_slow_server_info_costs_half_a_second_once(mock, serve, clock):
    async def server_info(request):
        if is_slow:
            await asyncio.Future()
        return web.json_response({"tokenizer_e2e": 1.5})

    mock.serves(STRICT, kind="sglang")
    is_slow, mock.engine.metadata["/server_info"] = False, server_info
    server = await serve(max_effort="low")
    assert (await ask(server)).told["facts"] == "learned"
    is_slow = True
    clock.advance(11)
    for expected in (0.5, 0):
        reply, waited = await clock.while_running(ask(server), step=0.25)
        assert (waited, is_low(reply), reply.told["facts"]) == (expected, True, "assumed")
    assert sum(seen.target == "/server_info" for seen in mock.engine.lookups) == 2


async def test_a_reload_asks_again_only_what_its_settings_change(mock, serve):
    server = await serve()
    await ask(server)
    for flags, runs in (({"max_effort": "low"}, 1), ({"alias": "prod=Qwen3.8-27B"}, 2)):
        settings = load_settings(flags, {})
        server.proxy.configure(settings, load_planner(settings))
        assert (await ask(server, "low")).told["facts"] in ("learned", "verified")
        assert server.log().count("Asked the engine") == runs
