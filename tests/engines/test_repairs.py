"""With no flag, each engine answers what it would refuse or damage, and gets the rest unchanged.

llama.cpp logs no prompt, so there a prompt is known by its number of tokens.
"""

import pytest

import sidecar
from tests.engines.apis import APIS, prompt_tokens, request
from tests.engines.qwen import qwen_on
from tests.support.core import CHAT, MESSAGES, RESPONSES
from tests.support.corpus import trl
from tests.support.process import call, serving
from tests.support.real_engine import releases, running

ROLES = {"s": "system", "d": "developer", "u": "user", "a": "assistant"}
# One letter for each message. I stands for the API's own field for a system prompt.
SHAPES = ["su", "du", "ssu", "sdu", "dsu", "sus", "suasu", "suadu", "dusu", "Isu", "Idu", "Ius"]
THOUGHT = "Two and two make four."
USER = {"role": "user", "content": "2+2?"}

real = qwen_on("vllm", "sglang", "llamacpp")


def with_messages(path, messages, **fields):
    if path == RESPONSES:
        items = [{"type": "message", **message} for message in messages]
        return request(path, input=items, max_output_tokens=1, **fields)
    return request(path, messages=messages, max_tokens=1, **fields)


def shaped(path, shape):
    messages = [{"role": ROLES[c], "content": f"Word{n}."} for n, c in enumerate(shape) if c != "I"]
    field = "instructions" if path == RESPONSES else "system"
    return with_messages(path, messages, **({field: "Word0."} if "I" in shape else {}))


def size(reply):
    assert reply.status == 200, reply.content
    return prompt_tokens(reply.json)


def offline(real, path, body):
    return sidecar.rewrite(body, path, " ".join(real.release)).decision.repairs


@pytest.mark.parametrize("path", APIS)
def test_system_messages_are_repaired_just_where_the_engine_refuses_them(real, proxy, path):
    for shape in SHAPES:
        if (path == CHAT and "I" in shape) or (path == MESSAGES and "d" in shape):
            continue  # that API has no such thing
        body = shaped(path, shape)
        direct = call(real.port, path, body)
        with real.prompts() as prompts:
            reply = proxy.call(path, body)
        assert reply.status == 200, (shape, reply.content)
        if direct.status == 200:
            assert (reply.headers["Sidecar-Repairs"], size(reply)) == (None, size(direct)), shape
        else:
            assert reply.headers["Sidecar-Repairs"] == "system-messages", shape
        if real.release.kind != "llamacpp":
            assert all(f"Word{n}." in prompts[0] for n in range(len(shape))), shape
        if real.release.is_current:
            assert bool(offline(real, path, body)) == (direct.status != 200), shape


def test_a_late_system_message_keeps_the_prefix(real, proxy):
    def prompt(shape):
        if real.release.kind == "llamacpp":
            return proxy.call("/apply-template", shaped(CHAT, shape)).json["prompt"]
        with real.prompts() as prompts:
            proxy.call(CHAT, shaped(CHAT, shape))
        return prompts[0]

    first, second, third = map(prompt, ("su", "suaus", "suausaus"))
    assert second.startswith(first) and third.startswith(second)
    assert all(f"Word{n}." in third for n in range(8))


def test_with_no_repair_the_400_is_relayed(real):
    with serving(real.url, "--no-repair") as plain:
        assert plain.call(CHAT, shaped(CHAT, "sus")).status == 400


@pytest.mark.parametrize("field", ["reasoning", "reasoning_content", "thinking"])
def test_an_earlier_thought_reaches_the_prompt(real, proxy, field):
    def body(**thought):
        return with_messages(CHAT, [USER, {"role": "assistant", "content": "4", **thought}, USER])

    sent = body(**{field: THOUGHT})
    kept = size(call(real.port, CHAT, body(reasoning=THOUGHT, reasoning_content=THOUGHT)))
    assert kept > size(call(real.port, CHAT, body()))
    is_dropped = size(call(real.port, CHAT, sent)) < kept
    reply = proxy.call(CHAT, sent)
    assert size(reply) == kept
    assert reply.headers["Sidecar-Repairs"] == ("history-field" if is_dropped else None)
    if real.release.is_current:
        assert bool(offline(real, CHAT, sent)) == is_dropped


def test_the_other_apis_own_place_for_a_thought_needs_no_repair(real, proxy):
    text = {"type": "output_text", "text": "4", "annotations": []}
    answer = {"role": "assistant", "id": "m", "status": "completed", "content": [text]}
    part = {"type": "reasoning_text", "text": THOUGHT}
    item = {"type": "reasoning", "id": "r", "summary": [], "content": [part]}
    blocks = [{"type": "thinking", "thinking": THOUGHT, "signature": ""}, text | {"type": "text"}]
    for path, without, with_thought in (
        (RESPONSES, [answer], [item, answer]),
        (MESSAGES, *([{"role": "assistant", "content": c}] for c in (blocks[1:], blocks))),
    ):
        reply = proxy.call(path, with_messages(path, [USER, *with_thought, USER]))
        assert size(reply) > size(proxy.call(path, with_messages(path, [USER, *without, USER])))
        assert reply.headers["Sidecar-Repairs"] is None


@pytest.mark.parametrize(("path", "content"), [(CHAT, ""), (MESSAGES, ""), (RESPONSES, [])])
def test_an_empty_last_turn_gets_an_assistant_header(real, proxy, path, content):
    body = with_messages(path, [USER, {"role": "assistant", "content": content}])
    usual = size(call(real.port, path, with_messages(path, [USER])))
    direct, reply = size(call(real.port, path, body)), proxy.call(path, body)
    if direct < usual:
        assert (size(reply), reply.headers["Sidecar-Repairs"]) == (usual, "empty-turn")
    else:
        assert (size(reply), reply.headers["Sidecar-Repairs"]) == (direct, None)
    if real.release.is_current:
        assert (
            (direct < usual) == (real.release.kind == "llamacpp") == bool(offline(real, path, body))
        )


@pytest.mark.parametrize("release", releases("llamacpp"), ids=str)
def test_on_qwen3_6_off_reaches_the_prompt_after_an_empty_turn(release):
    name = "Qwen3.6-35B-A3B"
    with running(release, trl("qwen3_6"), name=name) as engine, serving(engine.url) as proxy:
        body = request(CHAT, "off", name, messages=[USER, {"role": "assistant", "content": ""}])
        prompt = proxy.call("/apply-template", body).json["prompt"]
        assert prompt.endswith("2+2?<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n")

        # This template keeps a thought only until the user speaks again.
        call_made = {"id": "c", "type": "function", "function": {"name": "f", "arguments": "{}"}}
        turn = {"role": "assistant", "reasoning": THOUGHT, "tool_calls": [call_made]}
        body["messages"] = [USER, turn, {"role": "tool", "tool_call_id": "c", "content": "4"}]
        assert THOUGHT in proxy.call("/apply-template", body).json["prompt"]
