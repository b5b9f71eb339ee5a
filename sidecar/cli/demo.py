import asyncio
import contextlib
import json
import signal
from collections.abc import Mapping
from dataclasses import replace

import aiohttp
import click
from aiohttp import web
from yarl import URL

from sidecar.cli._output import Cell, say, table
from sidecar.cli._preview import preview_engine
from sidecar.config import values
from sidecar.config.files import shipped
from sidecar.config.planners import load_planner
from sidecar.config.settings import Settings
from sidecar.effort.decision import HEADER
from sidecar.effort.levels import sample_request
from sidecar.facts.dial import Level
from sidecar.ladders.derivation import derive
from sidecar.ladders.prober import Prober
from sidecar.proxy.log import Log
from sidecar.proxy.server import Server
from sidecar.template.sandbox import Sandbox
from sidecar.template.sources import from_path

_STAND_IN, _NAME = "switch-and-strict-ladder.jinja", "prod"
_MAX_TOKENS = 32000


@click.command("demo")
@click.option("--template", metavar="PATH", help="Use this chat template, not the built-in one.")
@click.option("--keep", is_flag=True, help="Leave it running, to try with curl.")
@click.option(
    "--port", type=click.IntRange(0, 65535), help="Port to listen on. Default: 8100 with --keep."
)
def command(template: str | None, keep: bool, port: int | None) -> None:
    """Show each level with and without the sidecar.

    It needs no GPU, engine or network. The real proxy runs in front of a preview engine, which
    renders a chat template and answers with the prompt.

    \b
    sidecar demo --keep
    """
    stand_in = shipped("templates") / _STAND_IN
    source = from_path(values.path(template, "--template") if template else stand_in)
    with Sandbox(source.text, source.origin, source.tool_text) as sandbox:
        prober = Prober(sandbox)
        tiers = {prober.render(f).prompt: str(t) for t, f in derive(prober).ladder.tiers.items()}
        if template:
            say(f"The preview engine renders {source.origin}.")
        else:
            say("The preview engine renders a stand-in template with the levels of Qwen3.8-27B.")
            say("To use a real chat template, add --template PATH.")
        say(f"The model is called {_NAME!r}, and the sidecar is told nothing about it.")
        settings = Settings(port=(Settings.port if keep else 0) if port is None else port, drain=1)
        asyncio.run(_run(sandbox, settings, tiers, keep))


async def _run(
    sandbox: Sandbox, settings: Settings, tiers: Mapping[str | None, str], keep: bool
) -> None:
    async with contextlib.AsyncExitStack() as stack:
        engine = web.AppRunner(preview_engine(sandbox, _NAME), access_log=None)
        await engine.setup()
        stack.push_async_callback(engine.cleanup)
        await web.TCPSite(engine, "127.0.0.1", 0).start()
        direct = URL.build(scheme="http", host="127.0.0.1", port=engine.addresses[0][1])
        settings = replace(settings, upstream=direct)
        server = Server(settings, load_planner(settings), Log(_say_what_was_learned))
        proxy = await stack.enter_async_context(server)
        async with aiohttp.ClientSession() as client:
            rows = []
            for level in Level:
                request = sample_request(_NAME, "chat", str(level))
                alone, *_ = await _ask(client, direct, request, tiers)
                rows.append([str(level), alone, *await _ask(client, proxy.url, request, tiers)])
            bound = replace(settings, bound_thinking=True)
            proxy.proxy.configure(bound, load_planner(bound))
            budgets = []
            for level in Level:
                request = sample_request(_NAME, "chat", str(level)) | {"max_tokens": _MAX_TOKENS}
                _, told = await _ask(client, proxy.url, request, tiers)
                budgets.append(f"{level} {told.partition('budget=')[2] or 'none'}")
            proxy.proxy.configure(settings, load_planner(settings))
        say()
        table(("client asks", "straight to the engine", "through the sidecar", HEADER), rows)
        say()
        say(f"With --bound-thinking and max_tokens={_MAX_TOKENS}, each also gets a token budget:")
        say(f"  {', '.join(budgets)}")
        if keep:
            await _keep_running(proxy.url)


def _say_what_was_learned(line: str) -> None:
    if (start := line.find("Asked the engine")) >= 0:
        say()
        say(line[start:])


async def _ask(
    client: aiohttp.ClientSession, url: URL, request: object, tiers: Mapping[str | None, str]
) -> tuple[Cell, str]:
    async with client.post(url / "v1/chat/completions", json=request) as reply:
        content, told = await reply.json(), reply.headers.get(HEADER, "")
    if reply.status != 200:
        return (f"{reply.status} {content['error']['message'][:60]}", "red"), told
    prompt = content["choices"][0]["message"]["content"]
    return f"{tiers.get(prompt, 'another' if tiers else 'the only')} prompt", told


async def _keep_running(url: URL) -> None:
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    request = json.dumps(sample_request(_NAME, "chat", "high"))
    say()
    say("Still running; Ctrl-C stops it. The answer is the prompt that the template rendered:")
    say(f"  curl -i {url}/v1/chat/completions -d '{request}'")
    await stop.wait()
