"""Sends a request on a template route upstream, rewritten as the core decides."""

from collections.abc import Awaitable
from time import perf_counter
from typing import NamedTuple

from aiohttp import ClientResponse, web
from yarl import URL

from sidecar.config.settings import Settings
from sidecar.effort.body import Body, Buffer
from sidecar.effort.engines import Engine
from sidecar.effort.hosted import Shape
from sidecar.effort.identify import split_name
from sidecar.effort.resolving import Reason
from sidecar.effort.rewrite import UNREADABLE, Plan, Rules, model_name, open_body
from sidecar.effort.routes import Route
from sidecar.proxy import bodies
from sidecar.proxy.call import Call
from sidecar.proxy.discovery import Discovery
from sidecar.proxy.log import Log
from sidecar.proxy.refusals import Refusal, UpstreamDown
from sidecar.proxy.shapes import Shapes, peek_refusal
from sidecar.proxy.upstream import Upstream, end_to_end

_NO_ENGINE = Engine()
# These describe the bytes that the caller sent, which a rewrite replaces.
_BODY_HEADERS = ("Content-Encoding", "Content-MD5", "Content-Digest", "Digest")


class Trip(NamedTuple):
    request: web.BaseRequest
    url: URL
    route: Route
    call: Call
    settings: Settings
    rules: Rules


class _Received(NamedTuple):
    # As the caller sent it, perhaps compressed.
    data: Buffer
    body: Body | None


class Forwarder:
    def __init__(self, upstream: Upstream, discovery: Discovery, log: Log) -> None:
        self._upstream, self._discovery, self._log = upstream, discovery, log
        self._shapes = Shapes()

    async def send(self, trip: Trip) -> tuple[ClientResponse, bytes]:
        """The upstream's reply, and any of its body that has been read."""
        received = await _receive(trip)
        if trip.rules.hosted is None:
            plan = await self._plan_for_engine(trip, received)
        elif trip.route.api == "messages":
            return await self._send_learning(trip, received)
        else:
            plan = _plan(trip, received)
        sending = self._send(trip, received, plan)
        del received  # the reply may be minutes away, and the body is not needed once sent
        return await sending, b""

    async def _plan_for_engine(self, trip: Trip, received: _Received) -> Plan:
        try:
            engine = await self._discovery.engine(trip.request.headers)
        except UpstreamDown:
            _plan(trip, received)  # a 400 is still a 400, and the 502 gets its header
            raise
        plan = _plan(trip, received, engine)
        if plan.told.reason is Reason.UNKNOWN_MODEL and received.body:
            served = engine.only_base
            self._log.unknown_model(served.name if served else model_name(received.body))
        return plan

    async def _send_learning(self, trip: Trip, received: _Received) -> tuple[ClientResponse, bytes]:
        """The one case in which a request is sent twice: a hosted model refused its shape."""
        model_id = split_name(model_name(received.body)).base if received.body else ""
        shape = self._shapes.first_try(model_id)
        plan = _plan(trip, received, shape=shape)
        reply = await self._send(trip, received, plan)
        refused, head = await peek_refusal(reply) if plan.carries_level else (False, b"")
        if refused:
            reply.release()
            shape = "budget" if shape == "effort" else "effort"
            reply = await self._send(trip, received, _plan(trip, received, shape=shape))
            refused, head = await peek_refusal(reply)
            self._shapes.learn(model_id, None if refused else shape)
        return reply, head

    def _send(self, trip: Trip, received: _Received, plan: Plan) -> Awaitable[ClientResponse]:
        headers, pieces = end_to_end(trip.request.headers), [received.data]
        if received.body and plan.changes_body:
            started = perf_counter()
            pieces = received.body.edited(plan.remove, plan.put)
            trip.call.rewrite_seconds += perf_counter() - started
            for name in _BODY_HEADERS:
                headers.popall(name, None)
        data, length = bodies.sendable(pieces)
        headers["Content-Length"] = str(length)
        return self._upstream.send("POST", trip.url, headers, data)


async def _receive(trip: Trip) -> _Received:
    limit = trip.settings.max_body
    plain = data = await bodies.read_body(trip.request, limit, trip.settings.client_timeout)
    if encoding := trip.request.headers.get("Content-Encoding"):
        plain = await bodies.decoded(data, encoding, limit)
    started = perf_counter()
    body = open_body(plain)
    trip.call.rewrite_seconds += perf_counter() - started
    return _Received(data, body)


def _plan(
    trip: Trip, received: _Received, engine: Engine = _NO_ENGINE, shape: Shape = "effort"
) -> Plan:
    call, started = trip.call, perf_counter()
    plan = (
        trip.rules.plan(received.body, trip.route, engine, shape) if received.body else UNREADABLE
    )
    call.rewrite_seconds += perf_counter() - started
    call.model, call.told = plan.model, plan.told
    if plan.refusal is not None:
        raise Refusal(400, "invalid_effort", str(plan.refusal), plan.refusal.field)
    return plan
