"""The model list, the probes, the metrics and the log."""

import itertools
import json
import re
import sys
import tomllib

import pytest
from prometheus_client.parser import text_string_to_metric_families

from sidecar.config.planners import load_planner
from sidecar.config.settings import load_settings
from tests.proxy.test_status import CALLERS, ask, ask_as_team, configured, replies_with_usage
from tests.support.core import CHAT, QWEN
from tests.support.corpus import STAND_INS
from tests.support.mock_engine import MockEngine
from tests.support.template_engine import Rendering
from tests.support.wire import HELLO

LADDER = {
    "supported_efforts": ["xhigh", "medium", "low", "none"],
    "default_effort": "xhigh",
    "mandatory": False,
}


async def listed(server):
    return (await (await server.client.get("/v1/models?limit=1000")).json())["data"]


async def samples(server):
    families = text_string_to_metric_families(
        await (await server.client.get("/sidecar/metrics")).text()
    )
    return {(s.name, *s.labels.values()): s.value for family in families for s in family.samples}


async def test_known_models_gain_their_ladder_and_otherwise_stay(engine, serve):
    entries = engine.metadata["/v1/models"]["data"]
    entries += [{"id": name, "root": name} for name in ("mystery", "GLM-5.3", "QwQ-32B")]
    qwen, mystery, glm, qwq = await listed(await serve())
    assert (qwen, mystery) == ({**entries[0], "reasoning": LADDER}, entries[1])
    assert glm["reasoning"] == {
        "supported_efforts": ["max", "high", "low"],
        "default_effort": "max",
        "mandatory": True,
    }
    assert qwq["reasoning"] == {"supported_efforts": [], "default_effort": None, "mandatory": True}


async def test_the_work_on_a_list_is_linear_in_its_loras(engine, serve):
    client, entries = (await serve()).client, engine.metadata["/v1/models"]["data"]
    entries += [{"id": f"lora-{n}", "root": f"/loras/{n}", "parent": QWEN} for n in range(500)]
    lines = itertools.count()

    def trace(frame, event, argument):
        next(lines)
        return trace

    sys.settrace(trace)
    try:
        reply = await (await client.get("/v1/models")).json()
    finally:
        sys.settrace(None)
    assert [entry["reasoning"] for entry in reply["data"]] == [LADDER] * 501
    assert next(lines) < 500 * 500


async def test_a_lora_with_a_table_of_its_own_is_listed_by_it_and_a_reload_counts(
    engine, serve, tmp_path
):
    entries = engine.metadata["/v1/models"]["data"]
    entries += [{"id": name, "root": f"/loras/{name}", "parent": QWEN} for name in ("a", "b")]
    server = await serve()
    assert [entry["reasoning"] for entry in await listed(server)] == [LADDER] * 3
    (config := tmp_path / "sidecar.toml").write_text('[served.b]\ndefault_effort = "low"')
    settings = load_settings({"config": str(config), "upstream": engine.url}, {})
    server.proxy.configure(settings, load_planner(settings))
    defaults = [entry["reasoning"]["default_effort"] for entry in await listed(server)]
    assert defaults == ["xhigh", "xhigh", "low"]


async def test_variants_are_listed_on_request_and_follow_the_policy(serve):
    ids = [entry["id"] for entry in await listed(await serve(list_variants=True))]
    assert ids == [QWEN, *(f"{QWEN}:{tier}" for tier in ("off", "low", "medium", "xhigh"))]
    base, *variants = await listed(
        await serve(list_variants=True, max_effort="medium", default_effort="low")
    )
    assert (base["reasoning"]["default_effort"], variants[-1]["id"]) == ("low", QWEN + ":medium")


async def test_retrieving_a_model_or_a_variant(engine, serve):
    engine.metadata["/v1/models/" + QWEN] = {"id": QWEN}
    client = (await serve()).client
    assert await (await client.get("/v1/models/" + QWEN)).json() == {
        "id": QWEN,
        "reasoning": LADDER,
    }
    for level, tier in (("low", "low"), ("high", "xhigh")):
        variant = await (await client.get(f"/v1/models/Qwen%2FQwen3.8-27B%3A{level}")).json()
        assert (variant["id"], variant["reasoning"]["default_effort"]) == (f"{QWEN}:{level}", tier)
    engine.key = "needed"
    assert (await client.get(f"/v1/models/{QWEN}:low")).status == 401


async def test_readiness_follows_the_engine_and_health_does_not(engine, serve, clock):
    client = (await serve()).client

    async def statuses():
        clock.advance(1)
        return [(await client.get(f"/sidecar/{probe}")).status for probe in ("healthz", "readyz")]

    assert await statuses() == [200, 200]
    engine.metadata["/v1/models"] = 503
    assert await statuses() == [200, 503]
    engine.key = "needed"
    assert await statuses() == [200, 200]
    await engine.stop()
    assert await statuses() == [200, 503]
    assert "/health" not in {seen.target for seen in engine.probes}  # on SGLang it generates


@pytest.mark.parametrize("key", [None, "needed"])
async def test_sglang_is_ready_only_once_it_says_so(engine, serve, clock, key):
    engine.metadata, engine.key, client = MockEngine("sglang").metadata, key, (await serve()).client
    for answer, status in ((503, 503), (200, 200), (404, 200)):
        engine.metadata["/ready"] = answer
        clock.advance(1)
        assert (await client.get("/sidecar/readyz")).status == status


@pytest.mark.parametrize(
    ("version", "defaults", "efforts", "default"),
    [
        ("1.0.1", {"reasoning_effort": "low"}, ["xhigh", "medium", "low", "none"], "low"),
        ("1.0.1", {"enable_thinking": False}, ["xhigh", "medium", "low", "none"], "none"),
        ("0.5.23", {"reasoning_effort": "low"}, ["low", "none"], "low"),
    ],
)
async def test_the_list_follows_the_engines_defaults(
    engine, serve, version, defaults, efforts, default
):
    engine.metadata = MockEngine("sglang").metadata
    engine.metadata["/server_info"] = {"version": version, "default_chat_template_kwargs": defaults}
    (entry,) = await listed(await serve())
    assert entry["reasoning"] == {**LADDER, "supported_efforts": efforts, "default_effort": default}


async def test_metrics_count_what_happened(engine, serve):
    engine.metadata["/v1/models"], server = 404, await serve()
    await server.client.post(CHAT, json=HELLO)
    await server.client.post(CHAT, json={"model": "mystery"})
    await engine.stop()
    await server.client.post(CHAT, json={"model": "mystery"})
    found = await samples(server)
    labels = ("high", "other", "Qwen3.8-27B", "rounded-up", "ok", "chat", "xhigh")
    assert found["sidecar_requests_total", *labels] == 1
    assert found["sidecar_replies_total", "chat", "502"] == 1
    assert found["sidecar_unknown_model_requests_total",] == 1
    assert sum(v for k, v in found.items() if k[0] == "sidecar_upstream_errors_total") == 1
    assert found["sidecar_time_to_first_byte_seconds_count", "chat"] == 2
    assert found["sidecar_rewrite_seconds_count",] == 3
    assert found["sidecar_open_streams",] == found["sidecar_open_requests",] == 0


async def test_callers_cannot_add_series_or_fill_the_log(engine, serve):
    engine.metadata["/v1/models"], server = 404, await serve()
    sizes = set()
    for n in range(60):
        await server.client.post(CHAT, json={"model": f"made-up-{n}\x1b[2J", "think": f"word{n}"})
        await server.client.get(f"/made-up-{n}")
        sizes.add(len(await samples(server)))
    assert len(sizes) == 1
    assert server.log().count("--alias") == 20
    assert "\x1b" not in server.log()


async def test_an_unknown_model_is_reported_once(engine, serve):
    engine.metadata["/v1/models"]["data"] = [{"id": "mystery"}]
    server = await serve()
    for name in ("mystery", "mystery", "another name for it"):
        await server.client.post(CHAT, json={"model": name})
    assert server.log().count("Model 'mystery' is not") == server.log().count("--alias") == 1


@pytest.mark.parametrize("log_format", ["text", "json"])
async def test_one_log_line_for_a_request(serve, log_format):
    server = await serve(log_format=log_format)
    await server.client.post(CHAT, json=HELLO)
    await server.client.get("/sidecar/healthz")
    *_about_the_engine, line = server.log().splitlines()
    assert server.log().count("route") == 1
    if log_format == "json":
        fields = {key: str(value) for key, value in json.loads(line).items()}
    else:
        fields = dict(item.split("=") for item in line.replace('"', "").split()[2:])
    expected = {
        "route": "chat",
        "status": "200",
        "model": "Qwen3.8-27B",
        "asked": "high",
        "tier": "xhigh",
    }
    assert fields.items() >= expected.items()
    assert "caller" not in fields


@pytest.mark.parametrize(
    ("log_format", "field"), [("text", r" caller=(\S+) "), ("json", r'"caller": "(.*?)",')]
)
async def test_the_caller_is_named_by_its_table(engine, serve, tmp_path, log_format, field):
    engine.reply = replies_with_usage
    server = await configured(serve, tmp_path, CALLERS, log_format=log_format)
    await ask_as_team(server)
    assert re.findall(field, server.log()) == ["interns", "seniors", "seniors", "other"]
    found, model = await samples(server), "Qwen3.8-27B"
    assert found["sidecar_reasoning_tokens_total", "interns", model, "low"] == 5
    assert found["sidecar_output_tokens_total", "seniors", model, "xhigh"] == 150
    assert found["sidecar_replies_without_reasoning_count_total", "seniors", model, "xhigh"] == 1
    failed = ("medium", "other", model, "exact", "failed", "chat", "medium")
    assert found["sidecar_requests_total", *failed] == 1
    # A refusal takes no time, and would make its tier look quick.
    timed = {key[2]: n for key, n in found.items() if key[0] == "sidecar_reply_seconds_count"}
    assert timed == {"low": 1, "xhigh": 2}
    assert 0 < found["sidecar_reply_seconds_sum", model, "low"] < 60


async def test_the_engines_name_for_a_model_stays_text(engine, serve):
    name = 'prod" tier=off \\\n\x1b[2J'
    Rendering(engine).serves(STAND_INS / "boolean-switch.jinja", name)
    server = await serve()
    await ask(server, "low", name)
    assert all(line.isprintable() and line[0].isdigit() for line in server.log().split("\n"))
    quoted = re.search(r' model=("(?:\\.|[^"\\])*") asked=low ', server.log())[1]
    assert tomllib.loads(f"model = {quoted}")["model"] == name
    found, label = await samples(server), r'prod" tier=off \\n\x1b[2J'
    assert found["sidecar_reply_seconds_count", label, "high"] == 1
    assert found["sidecar_replies_without_usage_total", "other", label, "high"] == 1
