"""What requests can make the process hold, on loopback and Linux only."""

import asyncio
import contextlib
import gzip
import io
import json
import resource
from collections import Counter

import pytest

from sidecar.transport.bodies import LARGEST_ON_THE_HEAP
from tests.faults.support import HIGH, descriptors, megabytes, open_stream, sized
from tests.support.core import CHAT, MESSAGES, QWEN
from tests.support.mock_engine import until
from tests.support.process import serving
from tests.support.wire import connect, post, post_chunked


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


@pytest.mark.parametrize(
    ("size", "frame"),
    [
        (250_000, post),
        (1_500_000, post),
        (5_000_000, post),
        (120_000_000, post),
        (120_000_000, post_chunked),
    ],
)
async def test_a_flood_of_uploads_is_refused_before_it_cuts_a_stream(remote, client, size, frame):
    limit = sized(2**28, 2**30)
    request = memoryview(frame(CHAT, json.dumps({**HIGH, "messages": ["x" * size]}).encode()))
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
        print(f"{count} uploads of {size / 10**6:g} MB: {dict(statuses)}; peak {peak:.0f} MB")
        # Python's own allocator keeps some of what the connections' objects took.
        await until(lambda: megabytes(sidecar.process.pid) < 120 + 0.015 * count)
    assert peak * 1e6 < 2.75 * limit  # the manifests allow 3 GiB for the default of 1 GiB
    if size > LARGEST_ON_THE_HEAP and frame is post:
        assert peak * 1e6 < 1.5 * limit  # these are never copied, and leave no holes in the heap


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


START = json.dumps(HIGH).encode()[:-1]


@pytest.mark.parametrize(
    ("make", "status", "most_megabytes"),
    [
        (lambda: START + b',"t":NaN,"x":[' + b"{}," * 10**7 + b"{}]}", 200, 250),
        (lambda: START + b"".join(b',"k%d":0' % n for n in range(10**6)) + b"}", 400, 200),
    ],
    ids=["ten million objects and a NaN", "a million keys"],
)
@pytest.mark.parametrize("encoding", ["identity", "gzip"])
async def test_a_body_of_many_parts(remote, client, make, status, most_megabytes, encoding):
    data = gzip.compress(make()) if encoding == "gzip" else make()
    with serving(remote.url) as sidecar:
        headers = {"Content-Encoding": encoding}
        reply = await client.post(sidecar.url + CHAT, data=io.BytesIO(data), headers=headers)
        peak = megabytes(sidecar.process.pid, "VmHWM")
    print(f"{len(data):,} bytes, {encoding}: {reply.status}; peak {peak:.0f} MB")
    assert peak < most_megabytes and reply.status == status
