"""Asking the engine, with real templates behind a mock. Real engines are in tests/engines."""

import asyncio
import collections
import itertools
import json
import re

import pytest
from aiohttp import web

from sidecar.engine import timing
from tests.support import corpus
from tests.support.core import CHAT, LEVELS, MESSAGES, QWEN, kwargs, planner_for, rewrite
from tests.support.corpus import BREAKAGES, STAND_INS, changed, trl
from tests.support.mock_engine import RAW, until
from tests.support.template_engine import TURNS, Rendering, render

STRICT, SWITCH, LENIENT = (
    (STAND_INS / f"{name}.jinja").read_text()
    for name in ("switch-and-strict-ladder", "boolean-switch", "lenient-ladder")
)


@pytest.fixture
def mock(engine):
    (rendering := Rendering(engine)).serves(STRICT)
    return rendering


async def ask(server, level="high", model="prod", key=None, **fields):
    """The basis, the tier, the reason, and the prompt that the engine built."""
    body = {"model": model, "messages": TURNS, "reasoning_effort": level, **fields}
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    async with server.client.post(CHAT, json=body, headers=headers) as reply:
        told = re.findall(r"=([\w-]+)", reply.headers["Sidecar-Effort"])[1:]
        return reply.headers.get("Sidecar-Facts"), *told, (await reply.json()).get("built")


def entries_with_templates():
    """One for each distinct ladder among the entries whose template is at hand."""
    cited = {digest: m for m in planner_for().index.models[::-1] for digest in m.evidence.sha256}
    folders = filter(None, (corpus.trl_folder(), corpus.EXTRA))
    found = {}
    for path in (path for folder in folders for path in sorted(folder.glob("*.jinja"))):
        if model := cited.get(corpus.sha256(path)):
            found[path.name if path.parent == corpus.EXTRA else repr(model.ladder)] = path, model
    return [pytest.param(*pair, id=pair[0].stem) for pair in found.values()]


@pytest.mark.parametrize(("template", "model"), entries_with_templates())
async def test_a_model_gets_its_entrys_prompts_under_any_name(mock, serve, template, model):
    for name, basis, most in ((model.name, "verified", 120), ("prod", "learned", 300)):
        mock.serves(template, name, "gateway")
        mock.engine.probes.clear()
        server = await serve()
        answers = [await ask(server, level, name) for level in LEVELS]
        assert len(mock.renders) <= most
        if model.echoes and name == "prod":
            assert {answer[2] for answer in answers[1:]} == {"unconfirmed"}
            continue
        for level, (facts, _, _, prompt) in zip(LEVELS, answers, strict=True):
            sent = rewrite({"think": level}, model.name).body.get("chat_template_kwargs", {})
            assert prompt == render(mock.template, sent), (level, server.log())
            # Granite 3.3 ignores its switch once there is a system message.
            assert facts == basis or (facts, name[:11]) == ("assumed", "granite-3.3"), server.log()


@pytest.mark.parametrize(
    ("breakage", "level", "told", "sent"),
    [
        ("a tier is dropped", "low", "medium rounded-up", {"reasoning_effort": "medium"}),
        ("the switch is renamed", "off", "off exact", {"use_thinking": False}),
        ("effort is ignored", "low", "high switch-only", {}),
        ("a tier is added", "high", "high exact", {"reasoning_effort": "high"}),
    ],
)
async def test_a_patched_template_outranks_the_name(
    mock, serve, tmp_path, breakage, level, told, sent
):
    mock.serves(changed(trl("qwen3_8"), tmp_path / "t", *BREAKAGES[breakage]), QWEN)
    server = await serve()
    assert await ask(server, level, QWEN) == ("learned", *told.split(), render(mock.template, sent))
    assert server.log().count("warning Asked the engine") == 1


async def test_a_default_tier_that_no_word_names_is_kept(mock, serve):
    words = "{'low': 'Think less.', 'medium': 'Think less.', 'max': 'Think to the end.'}"
    mock.serves("{{ " + words + ".get(reasoning_effort, 'Think well.') }}" + SWITCH)
    _, tier, _, prompt = await ask(await serve())
    assert tier == "high" and prompt.startswith("Think well.")


async def test_a_switch_that_was_patched_in_is_not_taken_away(mock, serve):
    closing = "{{ '</think>' if enable_thinking is false }}"
    mock.serves(trl("glm5_3_flash").read_text() + closing, "GLM-5.3-Flash-EXL3")
    *told, prompt = await ask(await serve(), None, **kwargs(enable_thinking=False))
    assert told == ["learned", "off", "exact"] and prompt.endswith("</think>")


async def test_the_operators_own_facts_stand_and_the_disagreement_is_logged(mock, serve):
    mock.serves(SWITCH, "Flag-Model")
    server = await serve(registry=str(corpus.ROOT / "tests/config/released/format-1/my-models"))
    assert (await ask(server, "low"))[:2] == ("assumed", "low")
    assert "Tiers low and high give the same prompt. The levels that --template" in server.log()


async def test_a_default_of_the_engines_is_seen_by_the_ceiling_and_the_list(mock, serve):
    mock.serves(trl("mistral_medium_3_5"))
    mock.defaults = {"reasoning_effort": "high"}
    (entry,) = (await (await (await serve()).client.get("/v1/models")).json())["data"]
    assert entry["reasoning"]["default_effort"] == "high"
    mock.defaults = {}
    mock.serves(trl("qwen3_8").read_text().replace("default('xhigh')", "default('low')"), QWEN)
    assert (await ask(await serve(max_effort="medium"), None))[:3] == (
        "learned",
        "default",
        "not-asked",
    )


async def test_no_learn_sends_only_look_ups(mock, serve):
    mock.serves(STRICT, QWEN)
    assert (await ask(await serve(no_learn=True)))[:2] == ("assumed", "xhigh")
    assert not mock.renders


async def test_it_starts_unasked_and_says_what_it_found_once(mock, serve):
    server = await serve()
    await until(lambda: "its levels were read from the engine" in server.log())
    metrics = await (await server.client.get("/sidecar/metrics")).text()
    assert 'sidecar_learning_runs_total{result="learned"} 1.0' in metrics
    assert not [seen for seen in mock.engine.probes if seen.target == CHAT]


async def test_callers_share_one_run_and_cannot_cause_another(mock, serve):
    mock.engine.key = "good"
    mock.engine.metadata["/v1/models"]["data"] += [{"id": "lora", "root": "/l", "parent": "prod"}]
    server = await serve()
    names = ["prod", "lora", *(f"made-up-{n}" for n in range(30))]
    answers = await asyncio.gather(*(ask(server, "high", name, "good") for name in names))
    assert {answer[:2] for answer in answers} == {("learned", "xhigh")}
    assert server.log().count("Asked the engine") == 1
    ours = b"".join(seen.raw for seen in mock.engine.probes)
    assert b"made-up" not in ours and b"s3cret" not in ours


async def test_a_bad_key_does_not_spoil_the_run_for_a_good_one(mock, serve):
    async def guard(request):
        if request.headers.get("Authorization") != "Bearer good":
            return web.Response(status=401)
        return None

    mock.fault, server = guard, await serve()
    assert (await ask(server, key="bad"))[0] is None
    tried = len(mock.renders)
    assert ((await ask(server, key="bad"))[0], len(mock.renders)) == (None, tried)
    _, good = await asyncio.gather(ask(server, key="worse"), ask(server, key="good"))
    assert good[:2] == ("learned", "xhigh")


def every(count, response):
    turns = itertools.cycle(range(count))

    async def fault(request):
        return response() if next(turns) == count - 1 else None

    return fault


async def hang(request):
    await asyncio.Future()


@pytest.mark.parametrize("name", ["prod", QWEN])
@pytest.mark.parametrize(
    "fault",
    [
        lambda: hang,
        lambda: every(1, lambda: web.Response(status=404)),
        lambda: every(1, lambda: web.Response(text="<html>")),
        lambda: every(1, lambda: web.json_response({"tokens": [{}]})),
        lambda: every(7, lambda: web.Response(status=429)),
        lambda: every(7, lambda: web.Response(status=500)),
        lambda: every(2, lambda: web.json_response({"tokens": list(b"<u>What is 2+2?<a>")})),
    ],
    ids=["hangs", "absent", "a page", "junk", "limits", "fails", "replicas differ"],
)
async def test_a_sick_render_route_teaches_nothing_and_is_tried_again_later(
    mock, serve, clock, monkeypatch, fault, name
):
    mock.serves(STRICT, name)
    mock.fault, healthy = fault(), mock.fault
    monkeypatch.setattr(timing, "RENDER_TIMEOUT", 0.3 if mock.fault is hang else 60)
    server, basis = await serve(), "assumed" if name == QWEN else None
    assert (await ask(server))[0] == basis
    tried = len(mock.renders)
    assert ((await ask(server))[0], len(mock.renders)) == (basis, tried)
    mock.fault = healthy
    monkeypatch.setattr(timing, "RENDER_TIMEOUT", 60)
    clock.advance(timing.SHORTEST_PAUSE)
    await until(lambda: server.log().count("Asked the engine") == 2)
    assert (await ask(server))[:2] == ("verified" if name == QWEN else "learned", "xhigh")


async def test_a_slow_run_is_waited_for_only_so_long(mock, serve, clock, monkeypatch):
    monkeypatch.setattr(timing, "RENDER_TIMEOUT", 3600)
    mock.fault, server = hang, await serve()
    await until(lambda: mock.renders)
    for least, most in ((10, 10), (0, 1)):
        told, waited = await clock.while_running(ask(server, "low"), step=1)
        assert told[:3] == (None, "default", "unknown-model") and least <= waited <= most


async def test_a_clock_in_the_prompt_is_no_control(mock, serve):
    mock.serves("{{ strftime_now('%Y-%m-%d %H:%M:%S.%f') }}" + STRICT)
    assert (await ask(await serve()))[:2] == ("learned", "xhigh")


@pytest.mark.parametrize(("name", "basis"), [("prod", None), (QWEN, "verified")])
async def test_prompts_without_their_tags_verify_but_do_not_teach(mock, serve, name, basis):
    mock.serves(trl("qwen3_8"), name)
    mock.text = lambda tokens: re.sub("<[^<>]*>", "", bytes(tokens).decode())
    assert (await ask(await serve()))[0] == basis


async def test_tokenize_is_not_believed_where_chat_builds_another_prompt(mock, serve):
    async def reply(request):
        is_count = request.path.endswith("count_tokens")
        return web.json_response({"input_tokens": 7}) if is_count else await mock.reply(request)

    mock.engine.reply = mock.engine.probe_reply = reply
    assert (await ask(await serve()))[0] is None


@pytest.mark.parametrize("kind", ["vllm", "gateway"])
@pytest.mark.parametrize("refuses_kwargs", [True, False])
async def test_an_encoder_that_reads_only_the_native_field(mock, serve, kind, refuses_kwargs):
    async def reply(request):
        body = json.loads(request[RAW] or "{}")
        if refuses_kwargs and "chat_template_kwargs" in body:
            return web.json_response({}, status=400)
        body["chat_template_kwargs"] = {k: v for k, v in body.items() if k == "reasoning_effort"}
        request[RAW] = json.dumps(body)
        return await mock.reply(request)

    mock.serves(STRICT, kind=kind)
    mock.engine.reply = mock.engine.probe_reply = reply
    told = await ask(await serve(), None, think="low")
    assert told == ("learned", "low", "exact", render(STRICT, {"reasoning_effort": "low"}))


async def test_a_word_that_was_not_guessed_is_left_to_the_template(mock, serve):
    mock.serves(STRICT + "{{ 'Deeper.' if reasoning_effort == 'abyssal' }}")
    unguessed = {"level": None, **kwargs(reasoning_effort="abyssal")}
    assert (await ask(await serve(), **unguessed))[2] == "unconfirmed"
    assert mock.engine.seen[-1].body["chat_template_kwargs"] == {"reasoning_effort": "abyssal"}
    assert (await ask(await serve(max_effort="low"), **unguessed))[2] == "invalid"


async def test_the_templates_text_supplies_a_name_that_cannot_be_guessed(mock, serve):
    mock.serves(SWITCH.replace("thinking", "zz"))
    mock.engine.metadata["/tokenizer_info"] = {"chat_template": mock.template}
    assert (await ask(await serve(), "off"))[:2] == ("learned", "off")
    assert mock.engine.seen[-1].body["chat_template_kwargs"] == {"zz": False}


@pytest.mark.parametrize("shows_its_start", [True, False])
@pytest.mark.parametrize("seen_as", ["a refused connection", "nothing"])
async def test_a_restart_with_another_template(mock, serve, clock, shows_its_start, seen_as):
    mock.start, server = shows_its_start and 1, await serve()
    assert (await ask(server, "medium"))[1] == "medium"
    tried = len(mock.renders)
    clock.advance(11)
    assert (await ask(server, "medium"))[1] == "medium"
    assert len(mock.renders) - tried == (0 if shows_its_start else 5)
    if seen_as == "nothing":
        clock.advance(11)
    else:
        await mock.engine.stop()
        await ask(server)
        await mock.engine.start()
    mock.serves(LENIENT)
    mock.start = shows_its_start and 2
    assert (await ask(server, "medium"))[:2] == ("learned", "high")


async def test_a_swap_is_noticed_behind_steady_traffic(mock, serve, clock):
    server = await serve()
    await ask(server)
    mock.serves(LENIENT)
    for _ in range(timing.RENEW_AFTER + 1):
        clock.advance(1)
        await ask(server)
    await until(lambda: server.log().count("Asked the engine") == 2)
    assert (await ask(server, "medium"))[1] == "high"


async def test_what_was_learned_outlasts_a_failed_recheck_as_an_assumption(mock, serve, clock):
    server = await serve(max_effort="low")
    await ask(server)
    mock.fault = every(1, lambda: web.Response(status=503))
    clock.advance(11)
    assert (await ask(server))[:2] == ("assumed", "low")


async def test_llamacpps_router_is_asked_for_each_model_and_loads_none(engine, serve):
    templates, loaded = {"strict": STRICT, "lenient": LENIENT}, {"strict", "lenient"}

    def entry(name):
        status = {
            "value": "loaded" if name in loaded else "unloaded",
            "args": ["--model", "/m.gguf"],
        }
        return {"id": name, "owned_by": "llamacpp", "status": status}

    async def reply(request):
        body = json.loads(request[RAW])
        assert request.path == CHAT or request.query["autoload"] == "false"
        try:
            sent = body.get("chat_template_kwargs", {})
            prompt = render(templates.get(body["model"], STRICT), sent, body["messages"])
        except Exception:
            return web.json_response({}, status=400)
        return web.json_response({"prompt": prompt})

    engine.metadata = {"/props": {"model_path": "none"}}
    engine.metadata["/v1/models"] = {"data": [*map(entry, (*templates, "Qwen3.8-27B"))]}
    engine.reply = engine.probe_reply = reply
    server = await serve()
    told = [(await ask(server, "medium", name))[:2] for name in (*templates, "Qwen3.8-27B")]
    assert told == [("learned", "medium"), ("learned", "high"), ("assumed", "medium")]
    assert {seen.body["model"] for seen in engine.probes if seen.raw} == loaded


@pytest.mark.parametrize(
    ("reads", "sent"),
    [
        ("chat_template_kwargs", {"chat_template_kwargs"}),
        ("output_config", {"output_config"}),
        (None, {"chat_template_kwargs", "output_config"}),
    ],
)
async def test_behind_a_router_messages_is_sent_what_it_was_seen_to_read(
    engine, serve, reads, sent
):
    async def reply(request):
        if request.path.endswith("count_tokens") and reads:
            return web.json_response(
                {"input_tokens": len(str(json.loads(request[RAW]).get(reads)))}
            )
        return web.Response(status=200 if request.path == MESSAGES else 404)

    engine.reply = engine.probe_reply = reply
    engine.metadata["/v1/models"]["data"][0]["owned_by"] = "gateway"
    await (await serve()).client.post(MESSAGES, json={"model": QWEN, "think": "low"})
    assert engine.seen[-1].body.keys() - {"model"} == sent


async def test_a_template_whose_switch_is_inverted_is_not_verified(mock, serve):
    closes_when_on = "{{ '<think>' ~ ('</think>' if enable_thinking | default(true) else '') }}"
    mock.serves("{{ '<u>' ~ messages[-1].content ~ '<a>' }}" + closes_when_on, "Qwen3-8B")
    assert (await ask(await serve(), "off", "Qwen3-8B"))[0] != "verified"


async def test_a_disproved_ladder_is_dropped_although_no_other_can_be_settled(mock, serve):
    mock.serves(trl("glm5_3_flash"), "Qwen3-8B")
    mock.text = lambda tokens: re.sub(r"<[^<>]*>|\[\w*\]", "", bytes(tokens).decode())
    facts, tier, *_ = await ask(await serve(), "off", "Qwen3-8B")
    assert (facts, tier) == (None, "default")
    assert "chat_template_kwargs" not in mock.engine.seen[-1].body


async def test_the_old_ladder_does_not_outlive_a_restart_when_learning_then_fails(
    mock, serve, clock
):
    mock.start, server = 1, await serve()
    assert (await ask(server))[:2] == ("learned", "xhigh")
    mock.start, mock.fault = 2, every(1, lambda: web.Response(status=503))
    mock.serves(LENIENT)
    clock.advance(11)
    assert (await ask(server))[:2] == (None, "default")
    assert "chat_template_kwargs" not in mock.engine.seen[-1].body


async def test_a_restart_that_only_closed_an_idle_connection_is_noticed(mock, serve, clock):
    mock.start, server = 1, await serve()
    assert (await ask(server, "medium"))[1] == "medium"
    await mock.engine.stop()
    mock.serves(LENIENT)
    mock.start = 2
    await mock.engine.start()
    await asyncio.sleep(0.05)
    assert (await ask(server, "medium"))[3] == render(LENIENT, {"reasoning_effort": "high"})


async def test_replicas_that_differ_are_noticed_behind_a_balancer_of_connections(mock, serve):
    renders = collections.Counter()

    async def second_replica(request):
        """It gets each new connection, once the first replica has a busy one."""
        port = request.transport.get_extra_info("peername")[1]
        if port not in renders and renders.total() > 10:
            return web.json_response({"tokens": list(b"<u>What is 2+2?<a>")})
        renders[port] += 1
        return None

    mock.serves(SWITCH)
    mock.fault = second_replica
    assert (await ask(server := await serve()))[0] is None
    assert "replicas" in server.log()
