import contextlib
import gc
import os
from subprocess import DEVNULL, PIPE
from types import SimpleNamespace

import aiohttp
import pytest
from click.testing import CliRunner
from hypothesis import settings

from sidecar.cli import main
from sidecar.config.planners import load_planner
from sidecar.config.settings import load_settings
from sidecar.proxy.log import Log
from sidecar.proxy.server import Server
from tests.support.clock import FakeClock
from tests.support.examples import EXAMPLES
from tests.support.forked_worker import ForkedWorker
from tests.support.mock_engine import MockEngine

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=EXAMPLES
)
settings.load_profile("seeded")

for name in [name for name in os.environ if name.startswith(("SIDECAR_", "ANTHROPIC_", "OPENAI_"))]:
    del os.environ[name]


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What is imported here lives to the end, so the garbage collector need never search it."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.fixture
def forked_worker(monkeypatch):
    """A test that runs the command in a process of its own still starts the worker afresh."""
    subprocess = SimpleNamespace(Popen=ForkedWorker, PIPE=PIPE, DEVNULL=DEVNULL)
    monkeypatch.setattr("sidecar.template.sandbox.subprocess", subprocess)


@pytest.fixture
def cli(forked_worker):
    def run(*arguments, env=None):
        return CliRunner().invoke(main, list(map(str, arguments)), env=env, catch_exceptions=False)

    return run


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
async def engine():
    mock = await MockEngine().start()
    yield mock
    await mock.stop()


@pytest.fixture
async def serve(engine, clock, forked_worker):
    """Starts the real server in this process, by default in front of the mock engine."""
    async with contextlib.AsyncExitStack() as stack:

        async def start(**flags):
            given = load_settings({"upstream": engine.url, "port": 0, "drain": 0, **flags}, {})
            lines = []
            log = Log(lines.append, as_json=given.log_format == "json")
            server = await stack.enter_async_context(Server(given, load_planner(given), log, clock))
            server.log = lambda: "\n".join(lines)
            server.client = await stack.enter_async_context(
                aiohttp.ClientSession(
                    f"http://127.0.0.1:{server.port}",
                    connector=aiohttp.TCPConnector(limit=0),
                    cookie_jar=aiohttp.DummyCookieJar(),
                )
            )
            return server

        yield start
