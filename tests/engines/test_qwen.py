"""Qwen3.8-27B's real template on each engine: clients, SDKs, policy and doctor."""

import json
import socket

import anthropic
import openai
import pytest

from tests.engines import replay
from tests.engines.apis import APIS, TURNS, request
from tests.engines.levels import check_asking, check_counts, check_every_level, check_old_thoughts
from tests.engines.qwen import qwen_on
from tests.engines.router import routed
from tests.support.core import (
    CHAT,
    LEVELS,
    MESSAGES,
    QWEN,
    budget_spellings,
    level_spellings,
    switch_spellings,
)
from tests.support.process import run, serving, wait_for
from tests.support.real_engine import qwen_tier_in

TIERS = ("off", "low", "low", "medium", "xhigh", "xhigh", "xhigh")

real = qwen_on("vllm", "sglang")


def tier_of(real, sidecar, path, body):
    with real.prompts() as prompts:
        reply = sidecar.call(path, body)
    assert reply.status == 200, (body, reply.content)
    return qwen_tier_in(prompts[0])


def test_captured_client_requests(real, proxy):
    assert len(replay.ROWS) == 179
    assert replay.misses(proxy.port, real) == []


def test_the_same_requests_go_wrong_without_the_sidecar(real):
    assert replay.misses(real.port, real)


@pytest.mark.parametrize("path", APIS)
def test_every_level(real, proxy, path):
    check_every_level(real, proxy, path, QWEN, TIERS, qwen_tier_in)


def test_token_counts_are_of_the_prompt_that_generation_gets(real, proxy):
    check_counts(real, proxy, QWEN)


def test_whether_old_thoughts_stay(real, proxy):
    check_old_thoughts(real, proxy, QWEN, {"drop_thinking": False}, {"preserve_thinking": False})


def test_it_is_verified_under_its_name_and_learned_under_another(real):
    check_asking(real, QWEN, TIERS, qwen_tier_in)


@pytest.mark.parametrize(
    ("relays", "flags"),
    [("/v1/", ()), ("/v1/messages", ()), ("/v1/", ("--no-learn",))],
    ids=["only /v1", "only Messages", "no learning"],
)
def test_messages_behind_a_router_that_hides_the_engine(real, relays, flags):
    if not real.release.is_current:
        pytest.skip("a release that cannot be seen counts as the newest")
    with (
        routed(real, relays=lambda path: path.startswith(relays), hides_engine=True) as url,
        serving(url, *flags) as sidecar,
    ):
        for level, tier in zip(LEVELS, TIERS, strict=True):
            for body in (request(MESSAGES, level), request(MESSAGES, "high", f"{QWEN}:{level}")):
                assert tier_of(real, sidecar, MESSAGES, body) == tier, body
        assert "No findings" not in run("doctor", "--upstream", url, *flags).stdout


def test_invocations_and_batches(real, proxy):
    assert tier_of(real, proxy, "/invocations", request(CHAT, "minimal")) == "low"
    if real.release.kind == "vllm":
        batch = request(CHAT, "minimal", messages=[TURNS, TURNS])
        assert tier_of(real, proxy, CHAT + "/batch", batch) == "low"


@pytest.mark.parametrize("path", APIS)
def test_merging_system_messages(real, path):
    one, two = ({"role": "system", "content": f"Rule {n}."} for n in (1, 2))
    earlier = [*TURNS, {"role": "assistant", "content": "4"}]
    with serving(real.url, "--merge-system-messages") as merging:
        for turns, expected in (
            ([one, two, *TURNS], "Rule 1.\n\nRule 2.<|im_end|>"),
            ([one, *earlier, two, *TURNS], "<|im_start|>user\nRule 2.<|im_end|>"),
        ):
            body = request(path, "low", **{"input" if path == APIS[1] else "messages": turns})
            with real.prompts() as prompts:
                assert merging.call(path, body).status == 200
            assert expected in prompts[0]


def test_mirroring_reasoning(real):
    with serving(real.url, "--mirror-reasoning") as sidecar:
        client = openai.OpenAI(base_url=sidecar.url + "/v1", api_key="dummy", max_retries=0)
        whole = client.chat.completions.create(model=QWEN, messages=TURNS).choices[0].message
        chunks = client.chat.completions.create(model=QWEN, messages=TURNS, stream=True)
        deltas = [chunk.choices[0].delta.model_dump() for chunk in chunks if chunk.choices]
    for name in ("reasoning", "reasoning_content"):
        streamed = "".join(delta.get(name) or "" for delta in deltas)
        assert getattr(whole, name).strip() == streamed.strip() == "Let me add."


def test_the_openai_sdk(real, proxy):
    client = openai.OpenAI(base_url=proxy.url + "/v1", api_key="dummy", max_retries=0)
    chat = {"model": QWEN, "messages": TURNS, "reasoning_effort": "high"}
    responses = {"model": QWEN, "input": "2+2?", "reasoning": {"effort": "minimal"}}
    with real.prompts() as prompts:
        chunks = client.chat.completions.create(**chat, stream=True)
        answers = ["".join(c.choices[0].delta.content or "" for c in chunks if c.choices)]
        answers.append(client.chat.completions.create(**chat).choices[0].message.content)
        events = client.responses.create(**responses, stream=True)
        answers.append("".join(e.delta for e in events if e.type == "response.output_text.delta"))
        answers.append(client.responses.create(**responses).output_text)
    assert [answer.strip() for answer in answers] == ["The answer is 4."] * 4
    assert list(map(qwen_tier_in, prompts)) == ["xhigh", "xhigh", "low", "low"]
    with pytest.raises(openai.BadRequestError, match="minimal, low, medium"):
        client.chat.completions.create(**{**chat, "reasoning_effort": "banana"})
    assert client.models.list().data[0].reasoning["default_effort"] == "xhigh"
    assert client.models.retrieve(QWEN + ":low").reasoning["default_effort"] == "low"


def test_the_anthropic_sdk(real, proxy):
    client = anthropic.Anthropic(base_url=proxy.url, api_key="dummy", max_retries=0)
    asked = {**request(MESSAGES, "high"), "thinking": {"type": "adaptive"}}
    with real.prompts() as prompts:
        with client.messages.stream(**asked) as stream:
            replies = [stream.get_final_message()]
        replies.append(client.messages.create(**asked))
    assert [reply.content[-1].text.strip() for reply in replies] == ["The answer is 4."] * 2
    assert list(map(qwen_tier_in, prompts)) == ["xhigh", "xhigh"]
    with pytest.raises(anthropic.BadRequestError, match="minimal, low, medium"):
        client.messages.create(**request(MESSAGES, "banana"))


@pytest.mark.parametrize(
    ("flag", "level", "tier"),
    [
        ("--default-effort=low", None, "low"),
        ("--max-effort=medium", None, "medium"),
        ("--map=high=medium", "high", "medium"),
        ("--force-effort=low", "off", "low"),
    ],
)
def test_policy_shows_in_the_prompt(real, flag, level, tier):
    with serving(real.url, flag) as sidecar:
        assert [tier_of(real, sidecar, path, request(path, level)) for path in APIS] == [tier] * 3


@pytest.mark.parametrize("path", APIS)
def test_no_spelling_gets_past_a_ceiling(real, path):
    spellings = [
        {"model": QWEN + ":max"},
        *level_spellings("xhigh"),
        *switch_spellings(True, "adaptive"),
    ]
    spellings += budget_spellings(30000) + budget_spellings(-1)
    with serving(real.url, "--max-effort", "medium") as sidecar:
        for fields in spellings:
            assert tier_of(real, sidecar, path, request(path, **fields)) == "medium", fields


def test_a_model_suffix_beats_the_high_that_claude_code_sends(real, proxy):
    body = request(MESSAGES, "high", QWEN + ":low", thinking={"type": "adaptive"})
    assert tier_of(real, proxy, MESSAGES + "?beta=true", body) == "low"


def test_a_client_that_leaves_stops_the_generation(real, proxy):
    slow = request(CHAT, "low", messages=[{"role": "user", "content": "[slow]"}], stream=True)
    body, since = json.dumps({**slow, "max_tokens": 500}), real.log.stat().st_size
    head = f"POST {CHAT} HTTP/1.1\r\nHost: x\r\nContent-Type: application/json\r\n"
    with socket.create_connection(("127.0.0.1", proxy.port)) as client:
        client.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
        started = wait_for(lambda: [e for e in real.events(since) if e["event"] == "request"])

    def ended():
        proxy.call(CHAT, request(CHAT))  # vLLM tells its worker of an abort with the next batch
        return [
            e for e in real.events(since) if e["event"] == "end" and e["id"] == started[0]["id"]
        ]

    assert wait_for(ended)[0]["unsent"] > 0


def test_doctor_passes_a_sound_engine_without_generating(real):
    with real.prompts() as prompts:
        result = run("doctor", "--upstream", real.url, "--json")
    report = json.loads(result.stdout)
    (model,) = report["models"]
    assert (report["engine"], report["version"]) == real.release
    assert (model["model"], model["recognised_by"], prompts) == ("Qwen3.8-27B", "checkpoint", [])
    statuses = {
        api: {r["status"] for r in seen["levels"].values()} for api, seen in model["apis"].items()
    }
    assert statuses["chat"] == {"ok"}
    if real.release.is_current:
        assert statuses == {"chat": {"ok"}, "responses": {"not checked"}, "messages": {"ok"}}
        assert (result.returncode, model["findings"]) == (0, [])
        assert (report["status"], model["facts"]) == ("partly checked", "verified")
        *about_prefill, about_cache = model["notes"]
        assert len(about_prefill) == (report["engine"] == "vllm")
        assert all("leaves the switch out of the prompt" in note for note in about_prefill)
        assert "between off and medium keeps the prefix cache" in about_cache
    else:
        assert all(finding["fix"].startswith("Upgrade to") for finding in model["findings"])
        assert result.returncode == bool(model["findings"])
