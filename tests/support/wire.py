"""HTTP written by hand, for requests that a client library would not send."""

import asyncio
import json

from tests.support.core import CHAT, QWEN

HELLO = {"model": QWEN, "messages": [], "reasoning_effort": "high"}


def post(path=CHAT, body=None, *headers, version="1.1", host="localhost"):
    body = json.dumps(HELLO).encode() if body is None else body
    lines = [
        f"POST {path} HTTP/{version}",
        f"Host: {host}",
        *headers,
        f"Content-Length: {len(body)}",
    ]
    return "\r\n".join([*lines, "", ""]).encode("latin-1") + body


def post_chunked(path, body, codings="chunked"):
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: {codings}\r\n\r\n"
    return b"%b%x\r\n%b\r\n0\r\n\r\n" % (head.encode(), len(body), body)


async def connect(port, data):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(data)
    return reader, writer


async def status_of(port, data):
    reader, writer = await connect(port, data)
    try:
        async with asyncio.timeout(20):
            return int((await reader.readline()).split()[1])
    finally:
        writer.close()
