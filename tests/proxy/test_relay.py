"""The relay's promises, over real sockets."""

import asyncio
import gzip

import aiohttp
import pytest
from aiohttp import web

from tests.support.core import CHAT, MESSAGES, qwen_tier
from tests.support.mock_engine import until
from tests.support.process import serving
from tests.support.wire import HELLO, connect, post, status_of


async def streaming(request, *chunks):
    response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
    await response.prepare(request)
    for chunk in chunks:
        await response.write(chunk)
    return response


@pytest.mark.parametrize("spelt", [str, str.lower, str.upper])
async def test_only_the_thinking_fields_and_our_header_differ(engine, serve, spelt):
    zipped = gzip.compress(b"reply")

    async def reply(request):
        headers = [("Content-Encoding", "gzip"), ("X-Id", "1"), ("X-Id", "2")]
        headers += [(spelt("Keep-Alive"), "timeout=5")]
        return web.Response(status=418, body=zipped, headers=headers)

    engine.reply = reply
    server = await serve()
    hop = map(
        spelt,
        ("Connection: close, X-Hop", "X-Hop: 1", "Keep-Alive: 5", "Proxy-Authorization: secret"),
    )
    target = CHAT + "?a=%2F&b=%7e+c"
    reader, writer = await connect(server.port, post(target, None, "X-Mine: a", "X-Mine: b", *hop))
    head, _, body = (await reader.read()).partition(b"\r\n\r\n")
    writer.close()

    (seen,) = engine.seen
    assert (seen.target, seen.body) == (
        target,
        {"model": HELLO["model"], "messages": [], **qwen_tier("xhigh")},
    )
    assert set(seen.headers) == {"Content-Length", "Host", "X-Mine"}
    assert seen.headers.getall("X-Mine") == ["a", "b"]
    assert (head.split()[1], body) == (b"418", zipped)
    assert b"X-Id: 1\r\nX-Id: 2" in head and b"timeout=5" not in head
    assert b"Sidecar-Effort: asked=high, tier=xhigh, reason=rounded-up" in head


async def test_each_chunk_is_passed_on_as_it_arrives(engine, serve):
    received = asyncio.Event()

    async def reply(request):
        response = await streaming(request, b"one\n")
        await received.wait()
        await response.write(b"two\n")
        return response

    engine.reply = reply
    async with (await serve()).client.post(CHAT, json=HELLO) as response:
        assert await response.content.readline() == b"one\n"
        received.set()
        assert await response.read() == b"two\n"


async def test_a_slow_reader_slows_the_engine(engine, serve):
    total, stalled_at = 256, []

    async def reply(request):
        response = await streaming(request)
        for sent in range(total):
            write = asyncio.ensure_future(response.write(b"x" * 2**20))
            if not stalled_at and not (await asyncio.wait([write], timeout=0.5))[0]:
                stalled_at.append(sent)
            await write
        return response

    engine.reply = reply
    async with (await serve()).client.post(CHAT, json=HELLO) as response:
        await until(lambda: stalled_at)
        assert sum([len(chunk) async for chunk in response.content.iter_any()]) == total * 2**20
    assert stalled_at[0] < 64  # the kernel's socket buffers, and no more


async def test_long_thinking_meets_no_limit_on_time_or_connections(engine, serve, monkeypatch):
    release = asyncio.Event()

    async def reply(request):
        await release.wait()
        return web.Response(text="done")

    engine.reply = reply
    server = await serve()
    clients = [await connect(server.port, post()) for _ in range(150)]
    await until(lambda: len(engine.seen) == 150)
    loop = asyncio.get_running_loop()
    monkeypatch.setattr(loop, "time", lambda now=loop.time: now() + 3600)
    await asyncio.sleep(0.1)  # every timer that was pending fires now
    release.set()
    for reader, writer in clients:
        assert await reader.readline() == b"HTTP/1.1 200 OK\r\n"
        writer.close()


@pytest.mark.parametrize("after_first_byte", [False, True])
async def test_a_client_that_leaves_closes_the_upstream_connection(engine, serve, after_first_byte):
    aborted = []

    async def reply(request):
        if after_first_byte:
            await streaming(request, b"one\n")
        try:
            await asyncio.Future()
        finally:
            aborted.append(True)

    engine.reply = reply
    server = await serve()
    reader, writer = await connect(server.port, post())
    await (reader.readuntil(b"one\n") if after_first_byte else until(lambda: engine.seen))
    writer.close()
    await until(lambda: aborted and "outcome=client_left" in server.log())


@pytest.mark.parametrize("length", [None, 100])
async def test_a_reply_that_the_engine_cuts_never_looks_whole(engine, serve, length):
    async def reply(request):
        response = web.StreamResponse()
        response.content_length = length
        await response.prepare(request)
        await response.write(b"part")
        await asyncio.sleep(0.05)
        request.transport.close()
        return response

    engine.reply = reply
    server = await serve()
    async with server.client.post(CHAT, json=HELLO) as response:
        with pytest.raises(aiohttp.ClientPayloadError):
            await response.read()
    assert "outcome=upstream_cut" in server.log()
    # nginx speaks HTTP/1.0 to its upstreams by default, where only a reset can tell.
    with serving(engine.url) as sidecar:
        reader, _ = await connect(sidecar.port, post(version="1.0"))
        with pytest.raises(ConnectionResetError):
            await reader.read()


async def test_an_engine_that_is_down_gives_a_502_and_needs_no_restart(engine, serve):
    server = await serve()
    await engine.stop()
    chat, messages = [await server.client.post(path, json=HELLO) for path in (CHAT, MESSAGES)]
    assert (chat.status, messages.status) == (502, 502)
    assert "connection refused" in (await chat.json())["error"]["message"]
    assert (await messages.json())["type"] == "error"
    assert "asked=high" in chat.headers["Sidecar-Effort"]
    await engine.start()
    assert (await server.client.post(CHAT, json=HELLO)).status == 200


async def test_an_idle_connection_is_reused_briefly_and_then_dropped(engine, serve):
    client = (await serve()).client
    for pause in (0, 0, 0, 2.2):
        await asyncio.sleep(pause)
        await client.post(CHAT, json=HELLO)
    ports = [seen.peer_port for seen in engine.seen]
    assert ports[0] == ports[1] == ports[2] != ports[3]


@pytest.mark.parametrize("size", [10, 10**7])
async def test_a_connection_that_carried_an_error_is_not_reused(engine, serve, size):
    async def reply(request):
        return web.Response(status=500, body=b"x" * size)

    engine.reply = reply
    client = (await serve()).client
    for _ in range(2):
        assert len(await (await client.post(CHAT, json=HELLO)).read()) == size
    assert engine.seen[0].peer_port != engine.seen[1].peer_port


async def test_a_post_that_was_sent_is_never_sent_again(engine, serve):
    client = (await serve()).client
    await client.post(CHAT, json=HELLO)

    async def reply(request):
        request.transport.abort()
        return web.Response()

    engine.reply = reply
    assert (await client.post(CHAT, json=HELLO)).status == 502
    assert len(engine.seen) == 2


async def test_websockets_get_a_426_and_h2c_is_served_as_http_1(engine, serve):
    server = await serve()
    upgrade = b"GET /v1/responses HTTP/1.1\r\nHost: x\r\nConnection: Upgrade\r\nUpgrade: WebSocket\r\n\r\n"
    assert await status_of(server.port, upgrade) == 426
    h2c = ("Connection: Upgrade, HTTP2-Settings", "Upgrade: h2c", "HTTP2-Settings: AAEAAEAA")
    assert await status_of(server.port, post(CHAT, None, *h2c)) == 200
    (seen,) = engine.seen
    assert seen.body["chat_template_kwargs"]
    assert not {"Upgrade", "HTTP2-Settings"} & set(seen.headers)


async def test_cookies_and_keys_are_passed_and_never_kept_or_logged(engine, serve):
    async def reply(request):
        return web.Response(headers={"Set-Cookie": "session=alice"})

    engine.reply = reply
    server = await serve(upstream=engine.url.replace("127.0.0.1", "localhost"))
    secret = {"Authorization": "Bearer s3cret", "X-Api-Key": "s3cret", "Cookie": "a=s3cret"}
    first = await server.client.post(
        CHAT + "?key=s3cret", json={**HELLO, "user": "s3cret"}, headers=secret
    )
    await server.client.post(CHAT, json=HELLO)
    assert await status_of(server.port, post(CHAT, None, "Authorization: s3cret\x00")) == 400
    assert first.headers["Set-Cookie"] == "session=alice"
    assert all(engine.seen[0].headers[name] == value for name, value in secret.items())
    assert not secret.keys() & set(engine.seen[1].headers)
    assert "s3cret" not in server.log()


@pytest.mark.parametrize("elsewhere", ["", "http://127.0.0.1:1"])
async def test_a_redirect_is_not_followed_and_never_leads_around_the_sidecar(
    engine, serve, elsewhere
):
    async def reply(request):
        return web.Response(status=307, headers={"Location": (elsewhere or engine.url) + CHAT})

    engine.reply = reply
    response = await (await serve()).client.post(CHAT + "/", json=HELLO, allow_redirects=False)
    assert (response.status, response.headers["Location"]) == (307, elsewhere + CHAT)
    assert len(engine.seen) == 1


async def test_head_and_empty_replies(engine, serve):
    async def reply(request):
        return web.Response(text="12345") if request.method == "HEAD" else web.Response(status=204)

    engine.reply = reply
    client = (await serve()).client
    assert (await client.head("/api/hello")).headers["Content-Length"] == "5"
    assert (await client.delete("/v1/responses/1")).status == 204


async def test_a_requests_header_that_is_not_utf_8_keeps_its_bytes(engine, serve):
    assert await status_of((await serve()).port, post(CHAT, None, "X-Title: caf\xe9")) == 200
    assert engine.seen[0].headers["X-Title"].encode(errors="surrogateescape") == b"caf\xe9"
