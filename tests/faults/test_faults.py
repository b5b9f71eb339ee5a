"""Faults under load, all on loopback and Linux only. FAULTS=full runs each at its full size."""

import asyncio
import contextlib
import gzip
import itertools
import json
import os
import random
import re
import resource
import signal
import subprocess
import sys
from collections import Counter
from pathlib import Path

import aiohttp
import pytest

from tests.faults import upstream
from tests.support.core import CHAT, MESSAGES, QWEN
from tests.support.mock_engine import until
from tests.support.process import call, free_port, serving
from tests.support.wire import connect, post

HIGH = {"model": "prod", "messages": [], "reasoning_effort": "high"}


def sized(short, full):
    return full if os.environ.get("FAULTS") == "full" else short


def megabytes(pid, field="VmRSS"):
    return (
        int(re.search(rf"{field}:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1])
        * 1024
        / 1e6
    )


def descriptors(pid):
    return len(os.listdir(f"/proc/{pid}/fd"))


class Upstream:
    def __init__(self):
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"

    def start(self, kind="vllm", checkpoint="/models/Qwen3.8-27B"):
        command = [sys.executable, upstream.__file__, str(self.port), kind, checkpoint]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
        assert self.process.stdout.readline()

    def kill(self):
        self.process.kill()
        self.process.communicate()

    @property
    def connections(self):
        return call(self.port, "/").json["connections"] - 1


@pytest.fixture
def remote():
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    (engine := Upstream()).start()
    yield engine
    engine.kill()


@pytest.fixture
async def client():
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        yield session


async def open_stream(client, url, seed, count, gap):
    """Opens a stream, and returns a coroutine that says whether it arrived byte for byte."""
    reply = await client.post(url + CHAT, json=HIGH, headers={"X-Stream": f"{seed} {count} {gap}"})

    async def is_whole():
        return await reply.read() == b"".join(upstream.events(seed, count))

    return is_whole()


async def test_concurrent_streams_arrive_byte_for_byte(remote, client):
    count, seconds = sized((300, 3), (2000, 15))
    with serving(remote.url) as sidecar:
        opening = (
            open_stream(client, sidecar.url, seed, seconds * 4, 0.25) for seed in range(count)
        )
        streams = await asyncio.gather(*opening)
        assert sidecar.metric("sidecar_open_streams") == count
        assert await asyncio.gather(*streams) == [True] * count
        print(f"{count} streams whole; peak {megabytes(sidecar.process.pid, 'VmHWM'):.0f} MB")


async def test_clients_that_leave_or_stall_leave_nothing_behind(remote, serve):
    """In this process, so that its tasks can be counted too."""
    server = await serve(upstream=remote.url, client_timeout=1)
    body = json.dumps(HIGH).encode()

    async def leave(request, after=b"", pause=0.05):
        reader, writer = await connect(server.port, request)
        await (reader.readuntil(after) if after else asyncio.sleep(0))
        await asyncio.sleep(pause)
        writer.transport.abort()

    async def stall(request, answer):
        reader, writer = await connect(server.port, request)
        assert (await asyncio.wait_for(reader.readline(), 30))[9:12] == answer
        writer.close()

    def misbehaving():
        return [
            leave(b""),
            leave(post(CHAT, body)[:20]),
            leave(post(CHAT, body)[:-5]),
            leave(post("/v1/files", body)[:-5]),
            leave(post(CHAT, body), pause=0),
            leave(post(CHAT, body, "X-Wait: 3600")),
            leave(post(CHAT, body, "X-Stream: 1 99 60"), after=b"data:"),
            leave(post(CHAT, body, "X-Stream: 1 5000 0"), after=b"data:", pause=1),
            stall(b"", b""),
            stall(post(CHAT, body)[:20], b""),
            stall(post(CHAT, body)[:-5], b"408"),
            stall(post("/v1/files", body)[:-5], b"408"),
        ]

    def held():
        return len(asyncio.all_tasks()), descriptors("self")

    before, rounds = held(), sized(10, 100)
    for _ in range(rounds // 10):
        await asyncio.gather(*(client for _ in range(10) for client in misbehaving()))
    await until(lambda: held() == before)
    assert (remote.connections, server.proxy.open_requests) == (0, 0)
    assert " error " not in server.log()
    print(f"{rounds * 12} clients; tasks and descriptors back at {before}")


async def test_a_restart_as_another_engine_with_another_model(remote, client):
    right = {
        "/models/Qwen3.8-27B": {
            "chat_template_kwargs": {"enable_thinking": True, "reasoning_effort": "xhigh"}
        },
        "/models/GLM-5.3-Flash": {"output_config": {"effort": "high"}},
    }
    outcomes, stop = Counter(), asyncio.Event()

    async def load(url):
        while not stop.is_set():
            async with client.post(url + MESSAGES, json=HIGH) as reply:
                answer = await reply.json()
            fields = {
                k: v
                for k, v in answer.items()
                if k not in ("model", "messages", "checkpoint", "size")
            }
            if reply.status != 200:
                outcomes[reply.status] += 1
            else:
                outcomes[
                    answer["checkpoint"] if fields == right[answer["checkpoint"]] else "wrong"
                ] += 1

    async def more_of(outcome):
        seen = outcomes[outcome]
        await until(lambda: outcomes[outcome] > seen + 100)

    engines = itertools.cycle(
        [("sglang", "/models/GLM-5.3-Flash"), ("vllm", "/models/Qwen3.8-27B")]
    )
    with serving(remote.url) as sidecar:
        workers = asyncio.gather(*(load(sidecar.url) for _ in range(16)))
        await more_of("/models/Qwen3.8-27B")
        for kind, checkpoint in itertools.islice(engines, sized(2, 20)):
            remote.kill()
            await more_of(502)
            await asyncio.to_thread(remote.start, kind, checkpoint)
            await more_of(checkpoint)
        stop.set()
        await workers
    assert outcomes.keys() == {*right, 502}
    print(dict(outcomes))


async def test_requests_that_meet_the_engines_idle_close(remote, client):
    jitter, waves = random.Random(0), sized(2, 9)

    async def tries(url):
        statuses = []
        for _ in range(waves):
            async with client.post(url + CHAT, json=HIGH, headers={"X-Wait": "0.3"}) as reply:
                statuses.append(reply.status)
                await reply.read()
            await asyncio.sleep(upstream.IDLE_SECONDS + jitter.uniform(-0.05, 0.02))
        return statuses[1:]

    with serving(remote.url) as sidecar:
        results = await asyncio.gather(*(tries(sidecar.url) for _ in range(250)))
    assert Counter(itertools.chain(*results)) == {200: 250 * (waves - 1)}
    print(f"{250 * (waves - 1)} tries, no error")


async def test_sigterm_under_load(remote, client):
    count = sized(100, 1000)
    with serving(remote.url) as sidecar:
        streams = await asyncio.gather(
            *(open_stream(client, sidecar.url, n, 20, 0.2) for n in range(count))
        )
        # Nothing of this one is read until the others are done.
        slow_reader = await open_stream(client, sidecar.url, 0, 60_000, 0)
        sidecar.process.terminate()
        assert await asyncio.gather(*streams) == [True] * count
        assert await slow_reader
        assert await asyncio.to_thread(sidecar.process.wait, 60) == 0
    print(f"{count + 1} streams ended whole")


async def test_reloads_under_streaming_load(remote, client, tmp_path):
    (config := tmp_path / "sidecar.toml").touch()
    outcomes, stop = Counter(), asyncio.Event()

    async def load(url):
        while not stop.is_set():
            outcomes[await (await open_stream(client, url, outcomes.total(), 20, 0.01))] += 1

    with serving(remote.url, "--config", config) as sidecar:
        workers = asyncio.gather(*(load(sidecar.url) for _ in range(32)))
        for done in range(100):
            config.write_text(f'max_effort = "{("low", "medium")[done % 2]}"')
            sidecar.process.send_signal(signal.SIGHUP)
            await until(lambda done=done: sidecar.log.count("Reloaded") > done)
        stop.set()
        await workers
        assert sidecar.call(CHAT, HIGH).told["tier"] == "medium"
    assert outcomes.keys() == {True}
    print(f"100 reloads, {outcomes[True]} streams, none lost")


async def test_large_bodies_and_bombs_under_a_memory_cap(remote, client):
    cap, bombs = 1280 * 2**20, sized(2, 8)
    large = json.dumps({**HIGH, "messages": ["x" * 8_000_000]}).encode()
    bomb = gzip.compress(b" " * 2**27) * 64  # 8 GiB, in 8 MB

    async def in_slices(data):
        for start in range(0, len(data), 2**18):
            yield memoryview(data)[start : start + 2**18]
            await asyncio.sleep(0.02)  # so that all are under way at once

    async def send(data, **headers):
        async with client.post(sidecar.url + CHAT, data=in_slices(data), headers=headers) as reply:
            return reply.status, (await reply.json()).get("size", 0) > 8_000_000

    with serving(remote.url) as sidecar:
        resource.prlimit(sidecar.process.pid, resource.RLIMIT_DATA, (cap, cap))
        sending = [send(large) for _ in range(64)]
        sending += (send(bomb, **{"Content-Encoding": "gzip"}) for _ in range(bombs))
        assert Counter(await asyncio.gather(*sending)) == {(200, True): 64, (413, False): bombs}
        print(f"peak {megabytes(sidecar.process.pid, 'VmHWM'):.0f} MB")


@pytest.mark.parametrize("size", [5_000_000, 120_000_000])
async def test_a_flood_of_uploads_is_refused_before_it_cuts_a_stream(remote, client, size):
    limit = sized(2**28, 2**30)
    request = memoryview(post(CHAT, json.dumps({**HIGH, "messages": ["x" * size]}).encode()))
    count, all_are_in = 3 * limit // size, asyncio.Event()
    held = []

    async def upload():
        reader, writer = await connect(sidecar.port, b"")
        with contextlib.closing(writer):
            answer = asyncio.create_task(reader.readline())
            for start in range(0, len(request) - 1, 2**18):
                if not answer.done():
                    writer.write(request[start : min(start + 2**18, len(request) - 1)])
                    await writer.drain()
                    await asyncio.sleep(0)
            held.append(writer)
            await all_are_in.wait()
            writer.write(b"" if answer.done() else request[-1:])
            return int((await answer).split()[1])

    with serving(remote.url, "--max-buffered", limit, "--client-timeout", 300) as sidecar:
        stream = await open_stream(client, sidecar.url, 0, 40, 0.25)
        uploads = asyncio.gather(*(upload() for _ in range(count)))
        while len(held) < count and not uploads.done():
            await asyncio.sleep(0.1)
        all_are_in.set()
        statuses, peak = Counter(await uploads), megabytes(sidecar.process.pid, "VmHWM")
        assert statuses.keys() == {200, 503} and await stream
        await until(lambda: megabytes(sidecar.process.pid) < 120)
    print(f"{count} uploads of {size // 10**6} MB: {dict(statuses)}; peak {peak:.0f} MB")
    assert peak * 1e6 < 2.75 * limit


async def test_a_body_is_let_go_while_its_reply_is_awaited(remote, client):
    large = json.dumps({**HIGH, "messages": ["x" * 20_000_000]}).encode()
    with serving(remote.url) as sidecar, contextlib.ExitStack() as waiting:
        idle = megabytes(sidecar.process.pid)
        for _ in range(20):
            _, writer = await connect(sidecar.port, post(CHAT, large, "X-Wait: 3600"))
            waiting.callback(writer.close)
            await writer.drain()
        await until(lambda: remote.connections >= 20)
        await until(lambda: megabytes(sidecar.process.pid) < idle + 150)


@pytest.mark.parametrize("kind", ["made-up models", "mixed"])
async def test_memory_descriptors_and_series_stay_flat(remote, client, kind):
    remote.kill()
    remote.start("vllm", "")  # it lists no model, so every name has to be judged on its own

    def request(n):
        made_up = CHAT, {"json": {**HIGH, "model": f"made-up-{n}"}}
        mixed = [
            made_up,
            (CHAT, {"json": {**HIGH, "model": f"{QWEN}-q{n}"}}),
            (MESSAGES, {"json": {"model": QWEN + ":low", "thinking_budget": n}}),
            (CHAT, {"json": {"model": QWEN, "reasoning_effort": f"word{n}"}}),
            (CHAT, {"json": {"model": QWEN}, "headers": {"X-Stream": f"{n} 3 0"}}),
            (CHAT, {"json": {"model": QWEN, "messages": ["x" * 100_000], "think": False}}),
            (CHAT, {"json": {"model": QWEN, "think": True}, "compress": "gzip"}),
            (f"/v1/other/{n}", {"json": {}, "headers": {"Connection": "close"}}),
        ]
        return mixed[n % len(mixed)] if kind == "mixed" else made_up

    async def run(numbers):
        async def worker():
            for n in numbers:
                path, options = request(n)
                async with client.post(sidecar.url + path, **options) as reply:
                    await reply.read()
                    assert reply.status == (400 if kind == "mixed" and n % 8 == 3 else 200)

        await asyncio.gather(*(worker() for _ in range(32)))
        await until(lambda: not remote.connections)
        series = sidecar.call("/sidecar/metrics").content.count(b"\nsidecar_")
        return megabytes(sidecar.process.pid), descriptors(sidecar.process.pid), series

    total = sized(10_000, 200_000) if kind == "mixed" else 10_000
    with serving(remote.url) as sidecar:
        before = await run(iter(range(3000)))
        after = await run(iter(range(3000, 3000 + total)))
    print(f"{total} requests; MB, descriptors and series went from {before} to {after}")
    assert after[0] < before[0] + 5
    assert after[1] <= before[1] + 32  # the clients' own open connections
    assert after[2] == before[2]
