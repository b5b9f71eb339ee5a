"""A ceiling holds, or the request is refused."""

import json

import pytest
from aiohttp import web

from sidecar.engine import timing
from tests.support.core import CHAT, QWEN, qwen_tier
from tests.support.mock_engine import MockEngine
from tests.support.wire import HELLO, post, status_of


async def web_page(request):
    return web.Response(text="<h1>Back soon</h1>", content_type="text/html")


PROD = {"model": "prod", "messages": [], "reasoning_effort": "xhigh"}
FAULTS = {
    "slow": None,
    "404": 404,
    "503": 503,
    "HTML": web_page,
    "empty": {"data": []},
}


def break_route(engine, path, fault, monkeypatch):
    if fault == "slow":
        monkeypatch.setattr(timing, "LOOK_UP_TIMEOUT", 0.05)
        engine.lookup_delay = 3600
    else:
        engine.metadata[path] = FAULTS[fault]


def sent_tier(engine):
    return engine.seen[-1].body.get("chat_template_kwargs", {}).get("reasoning_effort")


@pytest.mark.parametrize("after_a_cut", [False, True])
@pytest.mark.parametrize("path", ["/v1/models", "/model_info"])
@pytest.mark.parametrize("fault", FAULTS)
async def test_the_last_good_answer_is_kept(
    engine, serve, clock, monkeypatch, fault, path, after_a_cut
):
    engine.metadata = MockEngine("sglang", "prod").metadata
    engine.metadata["/model_info"] = {"model_path": "/models/Qwen3.8-27B"}
    client = (await serve(max_effort="low")).client
    await client.post(CHAT, json=PROD)
    if after_a_cut:
        await engine.stop()
        assert (await client.post(CHAT, json=PROD)).status == 502
        await engine.start()
    break_route(engine, path, fault, monkeypatch)
    for _ in range(2):
        clock.advance(60)
        assert ((await client.post(CHAT, json=PROD)).status, sent_tier(engine)) == (200, "low")


@pytest.mark.parametrize(
    ("fault", "flags", "status"),
    [
        *((fault, {"max_effort": "low"}, 503) for fault in ("slow", "503", "HTML")),
        ("503", {"force_effort": "low"}, 503),
        ("503", {"default_effort": "low"}, 200),
        ("503", {"max_effort": "low", "alias": "prod=Qwen3.8-27B"}, 200),
        ("404", {"max_effort": "low"}, 200),
    ],
)
async def test_with_no_answer_yet(engine, serve, monkeypatch, fault, flags, status):
    break_route(engine, "/v1/models", fault, monkeypatch)
    reply = await (await serve(**flags)).client.post(CHAT, json=PROD)
    assert (reply.status, len(engine.seen)) == (status, status == 200)


@pytest.mark.parametrize("provider", [None, "openai-compatible"])
@pytest.mark.parametrize("policy", ["max_effort", "force_effort"])
async def test_what_cannot_be_read_is_refused(engine, serve, policy, provider):
    client = (await serve(**{policy: "low"}, **({"provider": provider} if provider else {}))).client
    start = json.dumps(HELLO)[:-1]
    for rest in (', "x": ' + "[" * 400_000 + "]" * 400_000 + "}", ",}", ', "think": []}'):
        assert (await client.post(CHAT, data=start + rest)).status == 400
    assert engine.seen == []


@pytest.mark.parametrize(
    "target",
    [CHAT + "%0A", "/invocations%0a", "/root-path" + CHAT, "/v1/chat/%u0063ompletions"],
)
async def test_any_path_that_an_engine_takes_for_chat_is_capped(engine, serve, target):
    assert await status_of((await serve(max_effort="low")).port, post(target)) == 200
    assert engine.seen[0].body == {"model": QWEN, "messages": [], **qwen_tier("low")}


TABLES = """
max_effort = "medium"
[alias]
cheap = "Qwen3.8-27B"
deep = "Qwen3.8-27B"
[models.cheap]
max_effort = "low"
[models."Qwen3.8-27B"]
max_effort = "auto"
[served.legal-3.5]
max_effort = "medium"
"""


@pytest.mark.parametrize(
    ("name", "tier"),
    [
        ("cheap", "low"),
        ("CHEAP:max", "low"),
        ("deep", "xhigh"),
        ("legal-3.5", "medium"),
        ("deep:legal-3.5", "medium"),
        ("other-lora", "xhigh"),
        ("a name that the engine answers as its first", "low"),
    ],
)
async def test_a_table_binds_the_name_that_it_has(engine, serve, tmp_path, name, tier):
    (config := tmp_path / "sidecar.toml").write_text(TABLES)
    engine.metadata["/v1/models"]["data"] = [
        *({"id": id_, "root": "/models/current"} for id_ in ("cheap", "deep")),
        *({"id": id_, "root": "/loras", "parent": "cheap"} for id_ in ("legal-3.5", "other-lora")),
    ]
    await (await serve(config=str(config))).client.post(CHAT, json={**PROD, "model": name})
    assert sent_tier(engine) == tier
