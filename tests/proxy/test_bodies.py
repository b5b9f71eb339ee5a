import asyncio
import gzip
import io
import json
import resource
import sys
import zlib
from itertools import pairwise

import brotli
import pytest

from sidecar.transport.compression import zstd
from tests.support.core import CHAT, MESSAGES, QWEN, qwen_tier
from tests.support.mock_engine import until
from tests.support.process import serving
from tests.support.wire import HELLO, connect, post, post_chunked, status_of

COMPRESSORS = {
    "gzip": gzip.compress,
    "deflate": zlib.compress,
    "zstd": zstd.compress,
    "br": brotli.compress,
}


def padded(size):
    return json.dumps({**HELLO, "messages": ["x" * size]}).encode()


async def in_chunks(data):
    for start in range(0, len(data), 4096):
        yield data[start : start + 4096]


@pytest.mark.parametrize("frame", [io.BytesIO, in_chunks])
async def test_a_large_body_arrives_whole(engine, serve, frame):
    await (await serve()).client.post(CHAT, data=frame(padded(20_000_000)))
    assert engine.seen[0].body == {
        "model": QWEN,
        "messages": ["x" * 20_000_000],
        **qwen_tier("xhigh"),
    }


needs_prlimit = pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="only Linux has it")


async def leave_addresses(sidecar, size):
    """As `ulimit -v` would, counted from what the sidecar takes once it has served a request."""
    assert await status_of(sidecar.port, post()) == 200
    with open(f"/proc/{sidecar.process.pid}/statm") as sizes:
        most = int(sizes.read().split()[0]) * resource.getpagesize() + size
    resource.prlimit(sidecar.process.pid, resource.RLIMIT_AS, (most, most))


@needs_prlimit
async def test_lengths_that_are_only_claimed_leave_room_under_ulimit_v(engine):
    claim = f"POST {CHAT} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {2**27}\r\n\r\n{{"
    with serving(engine.url) as sidecar:
        await leave_addresses(sidecar, 2**30)
        claims = [await connect(sidecar.port, claim.encode()) for _ in range(26)]
        assert await status_of(sidecar.port, post(CHAT, padded(2**25))) == 200
        assert engine.seen[-1].body["messages"] == ["x" * 2**25]
        assert "status=50" not in sidecar.log
        for _, writer in claims:
            writer.close()


@needs_prlimit
async def test_a_body_that_outgrows_ulimit_v_gets_a_503_and_gives_its_memory_back(engine):
    with serving(engine.url) as sidecar:
        await leave_addresses(sidecar, 48 * 2**20)
        assert await status_of(sidecar.port, post(CHAT, padded(60 * 2**20))) == 503
        assert await status_of(sidecar.port, post(CHAT, padded(20 * 2**20))) == 200
        assert engine.seen[-1].body["messages"] == ["x" * 20 * 2**20]


@pytest.mark.parametrize("can_resize", [sys.platform == "linux", False])
async def test_a_large_body_that_arrives_in_steps_keeps_its_bytes(
    engine, serve, monkeypatch, can_resize
):
    monkeypatch.setattr("sidecar.transport.bodies._CAN_RESIZE", can_resize)
    server, text = await serve(), "0123456789" * 2**21
    request = post(CHAT, json.dumps({**HELLO, "messages": [text]}).encode())
    reader, writer = await connect(server.port, b"")
    for start, end in pairwise((0, 1000, 5000, 2**20, 2**22)):
        writer.write(request[start:end])
        await until(lambda end=end: server.proxy.buffers.total >= end)
    writer.write(request[end:])
    assert await reader.readline() == b"HTTP/1.1 200 OK\r\n"
    writer.close()
    assert (engine.seen[0].body["messages"] == [text], server.proxy.buffers.total) == (True, 0)


async def test_the_limit_is_exact_with_and_without_a_length(engine, serve):
    fits, over = padded(50_000), padded(50_001)
    client = (await serve(max_body=len(fits))).client
    for frame in (bytes, in_chunks):
        assert (await client.post(MESSAGES, data=frame(fits))).status == 200
        refused = await client.post(MESSAGES, data=frame(over))
        error = (await refused.json())["error"]
        assert (refused.status, error["type"]) == (413, "request_too_large")
        assert "--max-body" in error["message"]
        assert "Sidecar-Effort" in refused.headers
    assert len(engine.seen) == 2


@pytest.mark.parametrize("encoding", ["identity", "gzip"])
async def test_bodies_under_way_share_one_limit(engine, serve, encoding):
    server, large = await serve(max_buffered="3MiB"), padded(2**21)
    data = gzip.compress(large) if encoding == "gzip" else large

    async def send(data=data, encoding=encoding):
        headers = {"Content-Encoding": encoding}
        return await server.client.post(CHAT, data=io.BytesIO(data), headers=headers)

    async def answered_with(status):
        async with asyncio.timeout(20):
            while (reply := await send()).status != status:
                pass
        return reply

    _, only_a_length = await connect(server.port, post(CHAT, padded(2**25))[:1000])
    assert (await send()).status == 200
    only_a_length.close()
    stalled = [await connect(server.port, post(CHAT, padded(250_000))[:-1]) for _ in range(13)]
    refused = await answered_with(503)
    assert "--max-buffered" in (await refused.json())["error"]["message"]
    assert (await send(padded(250_000), "identity")).status == 200
    for _, writer in stalled:
        writer.close()
    await answered_with(200)


async def test_a_body_that_is_alone_or_has_been_sent_is_no_obstacle(engine, serve):
    client, all_are_in = (await serve(max_buffered="1MiB")).client, asyncio.Event()
    answer = engine.reply

    async def late(request):
        await all_are_in.wait()
        return await answer(request)

    engine.reply, replies = late, []
    for count in (1, 2, 3):
        replies.append(asyncio.ensure_future(client.post(CHAT, data=io.BytesIO(padded(2**21)))))
        await until(lambda count=count: len(engine.seen) == count)
    all_are_in.set()
    assert [reply.status for reply in await asyncio.gather(*replies)] == [200] * 3


async def test_an_oversized_length_is_refused_before_the_body_is_sent(serve):
    head = f"POST {CHAT} HTTP/1.1\r\nHost: x\r\nExpect: 100-continue\r\nContent-Length: {2**40}\r\n\r\n"
    assert await status_of((await serve()).port, head.encode()) == 413


async def test_expect_100_continue(serve):
    client = (await serve()).client
    for path in (CHAT, "/v1/files"):
        assert (await client.post(path, json=HELLO, expect100=True)).status == 200


@pytest.mark.parametrize("encoding", COMPRESSORS)
async def test_compressed_bodies(engine, serve, encoding):
    client, compress = (await serve(max_body="1MiB")).client, COMPRESSORS[encoding]

    async def send(data):
        return (await client.post(CHAT, data=data, headers={"Content-Encoding": encoding})).status

    silent = compress(json.dumps({"model": QWEN}).encode())
    assert [await send(compress(padded(10))), await send(silent)] == [200, 200]
    rewritten, untouched = engine.seen
    assert "Content-Encoding" not in rewritten.headers
    assert rewritten.body["chat_template_kwargs"]["reasoning_effort"] == "xhigh"
    assert (untouched.raw, untouched.headers["Content-Encoding"]) == (silent, encoding)
    assert await send(compress(padded(2**21))) == 413
    assert await send(b"not compressed at all") == 400
    assert await send(compress(padded(10))[:-12]) == 400


async def test_a_transfer_coding_is_undone_or_keeps_its_label(engine, serve):
    server, data = await serve(), gzip.compress(padded(10))

    async def send(path, coding):
        return await status_of(server.port, post_chunked(path, data, f"{coding}, chunked"))

    assert [await send(CHAT, "gzip"), await send("/v1/files", "gzip")] == [200, 200]
    rewritten, passed = engine.seen
    assert (passed.raw, passed.headers["Transfer-Encoding"]) == (data, "gzip, chunked")
    assert rewritten.body["chat_template_kwargs"]["reasoning_effort"] == "xhigh"
    assert await send(CHAT, "lzma") == 415


async def test_an_unknown_encoding_cannot_carry_a_level_past_the_policy(serve):
    assert await status_of((await serve()).port, post(CHAT, None, "Content-Encoding: lzma")) == 415


async def test_other_routes_stream_through_untouched_and_unlimited(engine, serve):
    data = gzip.compress(padded(10**6), compresslevel=0)
    client = (await serve(max_body=100)).client
    for frame in (bytes, in_chunks):
        response = await client.post(
            "/v1/completions", data=frame(data), headers={"Content-Encoding": "gzip"}
        )
        assert (response.status, engine.seen[-1].raw) == (200, data)
        assert "Sidecar-Effort" not in response.headers


@pytest.mark.parametrize(
    "data", [b"", b'{"model": "Qwen3.8-27B", "think": "lo', b"[]", b"\xff\xfe\xfd"]
)
async def test_what_is_no_json_object_is_left_for_the_engine_to_answer(engine, serve, data):
    response = await (await serve()).client.post(CHAT, data=data)
    assert engine.seen[0].raw == data
    assert response.headers["Sidecar-Effort"].endswith("reason=unreadable")


async def test_an_unknown_word_is_our_400_in_the_routes_shape(engine, serve):
    client, body = (await serve()).client, {**HELLO, "reasoning_effort": "banana\r\nX: y"}
    chat, messages = [await client.post(path, json=body) for path in (CHAT, MESSAGES)]
    assert (chat.status, messages.status, engine.seen) == (400, 400, [])
    assert (await chat.json())["error"]["param"] == "reasoning_effort"
    assert (await messages.json())["error"]["type"] == "invalid_request_error"
    assert chat.headers["Sidecar-Effort"] == "asked=invalid, tier=default, reason=invalid"


@pytest.mark.parametrize("path", [CHAT, "/v1/files"])
async def test_a_truncated_body_times_out_or_is_dropped_without_a_trace(engine, serve, path):
    server = await serve(client_timeout=0.2)
    assert await status_of(server.port, post(path)[:-5]) == 408
    _, writer = await connect(server.port, post(path)[:-5])
    await until(lambda: server.proxy.open_requests)
    writer.close()
    await until(lambda: not server.proxy.open_requests and not engine.connections)
    assert engine.seen == []
    assert " error " not in server.log()


async def test_headers_that_stall_are_timed_out(serve):
    reader, writer = await connect((await serve(client_timeout=0.2)).port, b"POST /v1/chat")
    assert await asyncio.wait_for(reader.read(), 20) == b""
    writer.close()
