"""explain, models, demo and doctor. Doctor meets real engines in tests/engines."""

import asyncio
import json
import re
import subprocess

import pytest
from aiohttp import web

from tests.support.core import CHAT, LEVELS, QWEN
from tests.support.corpus import trl
from tests.support.process import COMMAND, call, free_port


def explained(cli, *arguments):
    result = cli("explain", *arguments, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.output)


@pytest.mark.parametrize(
    ("arguments", "model", "dialect"),
    [
        (["unsloth/Qwen3.8-27B-GGUF:Q4_K_M"], "Qwen3.8-27B", None),
        (["mystery"], None, None),
        (["openai/gpt-oss-20b"], "gpt-oss-20b", None),
        (["openai/qwen3.8-27b-fp8"], "Qwen3.8-27B", None),
        (["openai/gpt-oss-20b", "--provider", "groq"], None, "gpt-oss"),
        (["openai/gpt-5.1"], None, "GPT-5.1"),
        (["zai/glm-5.3"], None, "GLM-5.3, 5.4"),
        (["openrouter/z-ai/glm-5.3"], None, "OpenRouter"),
        (["anthropic/claude-opus-4-6"], None, "Claude 4.6"),
    ],
)
def test_explain_tells_local_from_hosted(cli, arguments, model, dialect):
    report = explained(cli, *arguments)
    assert (report["model"], report.get("dialect")) == (model, dialect)


def test_explain_in_words(cli):
    assert (
        'Receives the kwargs enable_thinking=true, reasoning_effort="xhigh": the model lacks this '
        "level, so it gets the next stronger tier."
    ) in cli("explain", QWEN).output
    hosted = cli("explain", "openai/gpt-4o").output
    assert "on Chat Completions" in hosted and "not tried against the live API" in hosted
    assert "Receives nothing: the model has no control for this." in hosted
    assert "\x1b" not in cli("explain", "mystery\x1b[2J").output


async def test_explain_shows_what_serve_sends(cli, engine, serve):
    shown = explained(cli, QWEN, "--map", "low=medium", "--max-effort", "medium")["levels"]
    client = (await serve(map="low=medium", max_effort="medium")).client
    for level in ("auto", *LEVELS):
        reply = await client.post(CHAT, json={"model": QWEN, "reasoning_effort": level})
        assert reply.headers["Sidecar-Effort"].endswith(
            "tier={tier}, reason={reason}".format(**shown[level])
        )
        assert engine.seen[-1].body["chat_template_kwargs"] == shown[level]["kwargs"]


def test_models(cli):
    assert re.search(
        r"^GLM-5.3-Flash +low, high, max +max +reasoning_effort +template$",
        cli("models").output,
        re.M,
    )
    assert len(json.loads(cli("models", "--json").output)) >= 50


def test_demo(cli):
    output = cli("demo").output
    assert "our own stand-in" in output
    assert re.search(
        r"^high +400 no such effort: high +xhigh prompt +asked=high, tier=xhigh", output, re.M
    )
    output = cli("demo", "--template", trl("glm5_3_flash")).output
    assert "glm5_3_flash.jinja" in output and re.search(
        r"^medium +max prompt +high prompt", output, re.M
    )


def test_demo_keeps_running_for_curl():
    port = free_port()
    with subprocess.Popen(
        [*COMMAND, "demo", "--keep", "--port", str(port)], stdout=subprocess.PIPE, text=True
    ) as demo:
        try:
            curl = next(line for line in demo.stdout if "curl" in line)
            reply = call(port, CHAT, json.loads(curl.split("'")[1]))
        finally:
            demo.terminate()
    assert reply.json["choices"][0]["message"]["content"].startswith("[effort: xhigh]")
    assert demo.returncode == 0


SIZES = {None: 1, "low": 2, "medium": 3, "xhigh": 4}


@pytest.mark.parametrize(
    ("chat_sizes", "messages_sizes", "code", "message"),
    [
        (SIZES, SIZES, 0, "No findings."),
        (SIZES, dict.fromkeys(SIZES, 4), 1, "Messages ignores the effort that chat honours."),
        (
            {**SIZES, "low": 3},
            {**SIZES, "low": 3},
            0,
            "tiers low and medium have equal token counts",
        ),
        (None, None, 3, "Nothing could be checked"),
    ],
)
async def test_doctor_claims_only_what_it_saw(
    cli, engine, chat_sizes, messages_sizes, code, message
):
    async def reply(request):
        kwargs = engine.seen[-1].body.get("chat_template_kwargs", {})
        word = (
            kwargs.get("reasoning_effort", "xhigh") if kwargs.get("enable_thinking", True) else None
        )
        if chat_sizes and word in SIZES and request.path == "/tokenize":
            return web.json_response({"tokens": [SIZES[word]] * chat_sizes[word]})
        if messages_sizes and request.path.endswith("count_tokens"):
            return web.json_response({"input_tokens": messages_sizes[word]})
        return web.Response(status=404)

    engine.reply = reply
    result = await asyncio.to_thread(cli, "doctor", "--upstream", engine.url)
    assert result.exit_code == code and message in result.output


async def test_doctor_on_an_old_release_an_unknown_model_and_no_engine(cli, engine):
    async def doctor():
        result = await asyncio.to_thread(cli, "doctor", "--upstream", engine.url)
        return result.exit_code, result.output

    engine.metadata["/version"] = {"version": "0.21.0"}
    code, output = await doctor()
    assert code == 1 and "Upgrade to vLLM 0.22" in output
    engine.metadata["/v1/models"]["data"] = [{"id": "mystery"}]
    code, output = await doctor()
    assert code == 1 and "--alias" in output
    await engine.stop()
    code, output = await doctor()
    assert code == 3 and "connection refused" in output
