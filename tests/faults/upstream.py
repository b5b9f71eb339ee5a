"""An upstream in a process of its own, so that it can be killed: upstream.py PORT KIND CHECKPOINT.

Its replies follow the request's `X-Stream: SEED EVENTS SECONDS_APART` or `X-Wait: SECONDS` header;
otherwise it answers with its checkpoint and the request's thinking fields.
"""

import asyncio
import json
import random
import sys

from aiohttp import web

IDLE_SECONDS = 5


def events(seed, count):
    generator = random.Random(seed)
    return [
        b"data: %b\n\n" % generator.randbytes(generator.randint(1, 99)).hex().encode()
        for _ in range(count)
    ]


async def serve(port, kind, checkpoint):
    async def handle(request):
        if request.method == "GET":
            entry = {
                "id": "prod",
                "owned_by": kind,
                "root": checkpoint if kind == "vllm" else "prod",
            }
            about = {"model_path": checkpoint, "default_chat_template_kwargs": None}
            listed = {"data": [entry] if checkpoint else [], "connections": len(server.connections)}
            return web.json_response({**listed, **about})
        raw = await request.content.read()
        size, fields = len(raw), json.loads(raw) if len(raw) < 10_000 else {}
        del raw
        await asyncio.sleep(float(request.headers.get("X-Wait", 0)))
        if "X-Stream" not in request.headers:
            return web.json_response({**fields, "checkpoint": checkpoint, "size": size})
        seed, count, gap = request.headers["X-Stream"].split()
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        for event in events(int(seed), int(count)):
            await response.write(event)
            await asyncio.sleep(float(gap))
        return response

    server = web.Server(handle, handler_cancellation=True, keepalive_timeout=IDLE_SECONDS)
    listener = await asyncio.get_running_loop().create_server(
        server, "127.0.0.1", port, backlog=4096
    )
    print("listening", flush=True)
    await listener.serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1]), *sys.argv[2:]))
