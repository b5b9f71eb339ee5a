"""Seeded walks through restarts, faults, keys and page polls, judged by what the engine received.

WALKS=200 in the environment runs more of them.
"""

import asyncio
import collections
import itertools
import json
import os
import random

import aiohttp
import pytest
from aiohttp import web

from sidecar.engine import timing
from tests.support.core import CHAT, QWEN
from tests.support.corpus import STAND_INS
from tests.support.examples import scaled
from tests.support.mock_engine import RAW, MockEngine
from tests.support.template_engine import TURNS, Rendering

STRICT = (STAND_INS / "switch-and-strict-ladder.jinja").read_text()
# A ladder that is right for one of these gets the other's deepest tier.
TEMPLATES = (STRICT, STRICT.replace("reasoning_effort", "thinking_effort"))
ROUTES = ("/v1/models", "/metrics", "/tokenize")
STEPS = 60


class World(MockEngine):
    """vLLM behind a gateway, which guards every route with the key if there is one."""

    def __init__(self, chance, clock):
        super().__init__()
        self.chance, self.clock, self.rendering = chance, clock, Rendering(self)
        self.name, self.shows_its_start = chance.choice(("prod", QWEN)), chance.random() < 0.7
        self.needed_key, self.denial = chance.choice((None, "good")), chance.choice((401, 403))
        self.faults, self.held, self.healed = {}, 0, asyncio.Event()
        self.starts, self.numbers = itertools.count(1), itertools.count()
        # Each caller's request that was served, by its number: the body and the prompt.
        self.served = collections.defaultdict(list)
        self.become_another()

    def become_another(self):
        self.rendering.serves(self.chance.choice(TEMPLATES), self.name)
        self.rendering.start = self.shows_its_start and next(self.starts)
        self.changed_at = self.clock.now()

    def heal(self):
        self.faults.clear()
        self.healed.set()
        self.healed = asyncio.Event()

    async def _handle(self, request):
        if self.needed_key and request.headers.get("Authorization") != f"Bearer {self.needed_key}":
            return web.json_response({}, status=self.denial)
        if (fault := self.faults.get(request.path)) == "slow":
            self.held += 1
            try:
                await self.healed.wait()
            finally:
                self.held -= 1
        elif fault:
            return web.Response(status=fault)
        reply = await super()._handle(request)
        if "X-Number" in request.headers:
            prompt = json.loads(reply.body).get("built")
            self.served[request.headers["X-Number"]].append((json.loads(request[RAW]), prompt))
        if "X-Cut" in request.headers:
            await web.StreamResponse().prepare(request)
            request.transport.close()
        return reply


class Walk:
    def __init__(self, world, server):
        self.world, self.server, self.chance, self.clock = world, server, world.chance, world.clock
        self.seen = collections.Counter()
        # Whether the sidecar has had a sign of the last change, other than the passing of time.
        self.had_a_sign = True

    async def finish(self, awaitable):
        """Time passes only while the engine is holding something up."""
        task = asyncio.ensure_future(awaitable)
        while not (await asyncio.wait([task], timeout=0.01))[0]:
            if self.world.held:
                self.clock.advance(2.6)
        return task.result()

    async def send(self, key, cut=False):
        number = str(next(self.world.numbers))
        headers = {"X-Number": number, "Authorization": f"Bearer {key}"} | (
            {"X-Cut": "1"} if cut else {}
        )
        body = {"model": self.world.name, "messages": TURNS, "reasoning_effort": "xhigh"}
        async with self.server.client.post(CHAT, json=body, headers=headers) as reply:
            if cut and reply.status == 200:
                with pytest.raises(aiohttp.ClientPayloadError):
                    await reply.read()
            told = reply.headers["Sidecar-Effort"], reply.headers.get("Sidecar-Facts")
            return number, (reply.status, *told)

    async def request(self, key="good", cut=False):
        has_had_time = self.clock.now() >= self.world.changed_at + timing.TRUST_FOR
        could_know = self.had_a_sign or has_had_time
        number, result = await self.finish(self.send(key, cut))
        status, header, facts = result
        self.seen[status, facts] += 1
        assert len(self.world.served[number]) <= 1, "it was sent twice"
        for body, prompt in self.world.served[number]:
            is_held = "[effort: low]" in (prompt or "") or body.get("thinking_token_budget") == 2048
            is_announced = "cannot-cap" in header or facts == "assumed"
            assert is_held or is_announced or not could_know, (result, body, prompt)
            if facts in ("verified", "learned") and could_know:
                assert "[effort: low]" in prompt, "a ladder of an earlier start was vouched for"
        return result

    async def bad_callers(self):
        """They change nothing for a good one, wherever things stand."""
        if "slow" in self.world.faults.values():
            return
        self.clock.advance(timing.TRUST_FOR)  # so that any earlier change is noticed first
        await self.request()
        await asyncio.sleep(0.02)
        before, renders = await self.request(), len(self.world.rendering.renders)
        for _ in range(3):
            await self.request(key=f"wrong-{self.chance.random()}")
            await self.request(cut=True)
        after = await self.request()
        was_settled = before[2] in ("verified", "learned")
        assert after == before or (not was_settled and after[2] is not None)
        was_learned_again = len(self.world.rendering.renders) > renders + 40
        assert not (was_settled and was_learned_again)

    async def restart(self):
        await self.world.stop()
        assert (await self.finish(self.send("good")))[1][0] in (502, 503)
        self.world.become_another()
        self.had_a_sign = True
        await self.world.start()

    async def swap(self):
        """Behind a gateway no connection shows it."""
        self.world.become_another()
        self.had_a_sign = False

    async def swap_out_of_sight(self):
        self.world.faults |= {route: self.chance.choice((429, 503, "slow")) for route in ROUTES[1:]}
        await self.swap()
        self.clock.advance(timing.TRUST_FOR)
        await self.request()
        self.world.heal()

    async def break_a_route(self):
        self.world.faults[self.chance.choice(ROUTES)] = self.chance.choice((429, 503, "slow"))

    async def heal(self):
        self.world.heal()

    async def wait(self):
        self.clock.advance(self.chance.choice((0.3, 2, 6, 11, 61)))
        await asyncio.sleep(0.005)

    async def look(self):
        path = self.chance.choice(("/sidecar/status", "/sidecar/readyz"))
        (await self.finish(self.server.client.get(path))).release()


@pytest.mark.parametrize("seed", range(int(os.environ.get("WALKS", scaled(6)))))
async def test_no_ceiling_lapses_unannounced(serve, clock, monkeypatch, seed):
    monkeypatch.setattr(timing, "LOOK_UP_TIMEOUT", 3600)
    monkeypatch.setattr(timing, "RENDER_TIMEOUT", 3600)
    world = await World(random.Random(seed), clock).start()
    walk = Walk(world, await serve(upstream=world.url, max_effort="low"))
    weights = {
        walk.request: 8,
        walk.wait: 6,
        walk.look: 4,
        walk.bad_callers: 2,
        walk.break_a_route: 2,
        walk.heal: 2,
        walk.restart: 1,
        walk.swap: 1,
        walk.swap_out_of_sight: 1,
    }
    try:
        for step in world.chance.choices(list(weights), list(weights.values()), k=STEPS):
            await step()

        # Once all is well it finds its way back, so that refusing everything would not pass.
        world.heal()
        for _ in range(200):
            clock.advance(timing.LONGEST_PAUSE)
            if (await walk.request())[2] in ("verified", "learned"):
                break
            await asyncio.sleep(0.02)
        else:
            pytest.fail(walk.server.log())
        assert "Please report" not in walk.server.log()
    finally:
        world.heal()
        await world.stop()
    print(dict(walk.seen))
