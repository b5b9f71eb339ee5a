"""bare.py PORT UPSTREAM: an aiohttp proxy with no parsing, metrics or log, to show their cost."""

import asyncio
import sys

import aiohttp
import uvloop
from aiohttp import web
from yarl import URL


async def main(port: int, upstream: str) -> None:
    session = aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),
        timeout=aiohttp.ClientTimeout(),
        cookie_jar=aiohttp.DummyCookieJar(),
        auto_decompress=False,
    )

    async def relay(request: web.BaseRequest) -> web.StreamResponse:
        body = request.content
        data = body.read_nowait() if body.is_eof() else body.iter_any()
        url = URL(upstream + request.raw_path, encoded=True)
        async with session.post(url, data=data, headers=request.headers) as reply:
            if reply.content_length is not None:
                content = await reply.read()
                return web.Response(status=reply.status, headers=reply.headers, body=content)
            response = web.StreamResponse(status=reply.status)
            await response.prepare(request)
            while chunk := await reply.content.readany():
                await response.write(chunk)
            return response

    server = web.Server(relay, access_log=None)
    listener = await asyncio.get_running_loop().create_server(
        server, "127.0.0.1", port, backlog=4096
    )
    await listener.serve_forever()


if __name__ == "__main__":
    uvloop.run(main(int(sys.argv[1]), sys.argv[2]))
