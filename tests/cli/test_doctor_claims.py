"""Doctor tells an engine that would not answer from one that cannot, and a word from a tier."""

import asyncio
import json

import pytest
from aiohttp import web

from sidecar.config.files import shipped
from tests.support.mock_engine import RAW
from tests.support.template_engine import Rendering, render


@pytest.fixture
def doctor(cli, engine):
    return lambda *flags: asyncio.to_thread(cli, "doctor", "--upstream", engine.url, *flags)


@pytest.mark.parametrize(
    ("status", "said"),
    [
        (401, ["refused access", "count_tokens answered 401", "Set SIDECAR_API_KEY"]),
        (503, ["for prompts failed", "count_tokens answered 503", "run doctor again later"]),
        (404, ["has no route"]),
    ],
)
async def test_an_error_is_not_taken_for_a_missing_route(doctor, engine, status, said):
    async def refuse(_request):
        return web.Response(status=status)

    engine.probe_reply = refuse
    result = await doctor()
    assert result.exit_code == 3
    assert [text for text in said if text in result.output] == said
    assert ("has no route" in result.output) == (status == 404)


async def test_a_word_that_the_template_only_prints_is_not_ok(doctor, engine):
    mock = Rendering(engine)
    mock.serves(shipped("templates") / "echo.jinja")

    async def on_every_api(request):
        if not request.path.endswith(("/v1/messages/render", "/v1/responses/render")):
            return await mock.reply(request)
        kwargs = json.loads(request[RAW]).get("chat_template_kwargs", {})
        return web.json_response({"prompt": render(mock.template, kwargs)})

    engine.probe_reply = on_every_api
    report = json.loads((await doctor("--json")).output)
    apis = report["models"][0]["apis"].values()
    assert [api["levels"]["max"]["status"] for api in apis] == ["unconfirmed"] * 3
    assert report["status"] == "partly checked"
    result = await doctor()
    assert result.exit_code == 0 and "unconfirmed, because the template prints" in result.output


@pytest.mark.parametrize("command", [["doctor"], ["explain", "prod"]])
async def test_a_key_with_a_line_break_is_not_sent(cli, engine, command):
    flags = ["--upstream", engine.url, "--api-key", "s3cret\r\nX-Other: 1"]
    result = await asyncio.to_thread(cli, *command, *flags)
    assert result.exit_code == 2 and "--api-key has a character" in result.output
    assert "s3cret" not in result.output and engine.lookups == []


async def test_a_wrong_key_is_told_from_a_missing_one(doctor, engine):
    engine.key = "right"
    assert "The engine wants a key." in (await doctor()).output
    assert "The engine refused the key." in (await doctor("--api-key", "wrong")).output
