"""One request's home. The header, the log line and the metrics are three readers of it."""

import json
from collections.abc import Awaitable
from time import perf_counter

from aiohttp import hdrs, web
from msgspec import Struct, field
from msgspec.structs import replace
from multidict import istr

from sidecar.config.settings import Settings
from sidecar.effort.callers import OTHER, Caller
from sidecar.effort.decision import FACTS_HEADER, HEADER, REPAIRS_HEADER, UNREADABLE, Decision
from sidecar.effort.planner import Planner, decide, model_name_in
from sidecar.facts.routes import Route
from sidecar.jsonbody.body import serialise
from sidecar.jsonbody.members import Members, open_object
from sidecar.jsonbody.outline import open_request
from sidecar.outcomes import Failure, Outcome
from sidecar.proxy.usage import Usage, read_usage
from sidecar.transport import bodies
from sidecar.transport.buffers import Buffer
from sidecar.transport.client import ClientConnection
from sidecar.transport.connection import Reply
from sidecar.transport.upstream import Upstream, end_to_end

# These describe the bytes that the caller sent, which a rewrite replaces.
_BODY_HEADERS = tuple(map(istr, ("Content-Encoding", "Content-MD5", "Content-Digest", "Digest")))
_UNREADABLE = (
    "The request body is not a JSON object, or is nested too deeply, so this server's limit "
    "on reasoning effort cannot be applied to it. Send a plain JSON object."
)
# What an opened key costs in memory, which matters only in a body with very many.
_USUAL_KEYS, _BYTES_PER_KEY = 64, 256
_RETRY_SOON = {"Retry-After": "5"}
_MESSAGES_ERRORS = {403: "permission_error", 413: "request_too_large"}


class Exchange(Struct, eq=False):
    request: web.BaseRequest
    # A reload replaces the settings; a request keeps those that it started with.
    settings: Settings
    client: ClientConnection
    # Decoded, as the upstream will route it; and the path and query that are sent there.
    path: str
    target: str
    # Both are set on the routes that render a template.
    route: Route | None
    decision: Decision | None
    route_label: str
    caller: Caller = OTHER
    # As the caller sent it, perhaps compressed; and opened, if it could be.
    data: Buffer = b""
    members: Members | None = None
    response: web.StreamResponse | None = None
    outcome: Outcome = Outcome.OK
    # The reply's, or that of the outcome if there was no reply. It is set by `end`.
    status: int = 0
    # The client has the stream's last event, so it loses nothing by leaving.
    is_delivered: bool = False
    # Set once a generated reply has ended.
    usage: Usage | None = None
    started: float = field(default_factory=perf_counter)
    rewrite_seconds: float = 0
    first_byte_seconds: float | None = None

    @property
    def model_name(self) -> str:
        return model_name_in(self.members or {})

    @property
    def mirrors(self) -> bool:
        overrides = self.caller.overrides
        own = overrides.mirror_reasoning if overrides else None
        is_on = self.settings.mirror_reasoning if own is None else own
        return bool(is_on) and self.route_label == "chat"

    async def receive(self, may_repair: bool) -> None:
        limit = self.settings.max_body
        plain = self.data = await bodies.read_body(self.request, self.client, limit)
        if encoding := self.request.headers.get("Content-Encoding"):
            plain = await bodies.decode_body(plain, encoding, self.client, limit)
        started = perf_counter()
        self.members = open_request(plain) if may_repair else open_object(plain)
        self.rewrite_seconds += perf_counter() - started
        if self.members is not None and len(self.members) > _USUAL_KEYS:
            self.client.share.grow_to(self.client.share.size + len(self.members) * _BYTES_PER_KEY)

    def decide(self, general: Planner) -> Decision:
        planner = self.caller.planner(general)
        if self.members is None or self.route is None:
            if planner.policies.bind:
                raise Failure(Outcome.BODY_UNREADABLE, _UNREADABLE)
            return UNREADABLE
        started = perf_counter()
        decision = self.decision = decide(planner, self.members, self.route)
        self.rewrite_seconds += perf_counter() - started
        if decision.error is not None:
            raise Failure(Outcome.INVALID_EFFORT, str(decision.error), decision.error.field)
        return decision

    def send(self, upstream: Upstream, keep: bool = False) -> Awaitable[Reply]:
        """The request as decided. Its reply may be minutes away, so the body is then let go."""
        headers, pieces = end_to_end(self.request.headers), [self.data]
        headers.popall(hdrs.CONTENT_LENGTH, None)
        if self.mirrors:
            headers.popall("Accept-Encoding", None)
        if self.members is not None and self.decision is not None and self.decision.changes:
            pieces = serialise({**self.members, **self.decision.changes})
            for name in headers.keys() & _BODY_HEADERS:
                headers.popall(name, None)
        if keep:
            return upstream.send("POST", self.target, headers, pieces)
        return upstream.send("POST", self.target, headers, pieces, on_sent=self.let_go)

    def let_go(self) -> None:
        self.data, self.members = b"", None
        if self.decision is not None and self.decision.repairs:
            self.decision = replace(self.decision, changes={})  # they hold a copy of the messages
        self.client.share.release()

    def end(self) -> None:
        self.status = self.outcome.status if self.response is None else self.response.status
        if self.data or self.members is not None:  # it was not sent, or was kept for a retry
            self.let_go()

    def mark_first_byte(self) -> None:
        self.first_byte_seconds = perf_counter() - self.started

    def read_usage(self, reply: Reply, opening: bytes, ending: bytes) -> None:
        if reply.status == 200 and self.route is not None and self.route.generates:
            self.usage = read_usage(self.route.api, opening, ending)

    def answer_with(self, response: web.StreamResponse) -> web.StreamResponse:
        if self.decision is not None:
            response.headers[HEADER] = self.decision.header
            if self.decision.basis is not None:
                response.headers[FACTS_HEADER] = self.decision.basis
            if self.decision.repairs:
                response.headers[REPAIRS_HEADER] = ", ".join(self.decision.repairs)
        self.response = response
        return response


def error_reply(failure: Failure, route: Route | None) -> web.Response:
    """In the shape of the API that was called."""
    status, message = failure.outcome.status, str(failure)
    kind = "invalid_request_error" if status < 500 else "api_error"
    content: dict[str, object]
    if route is not None and route.api == "messages":
        error = {"type": _MESSAGES_ERRORS.get(status, kind), "message": message}
        content = {"type": "error", "error": error}
    else:
        details = {"type": kind, "param": failure.param, "code": failure.outcome}
        content = {"error": {"message": message, **details}}
    body = json.dumps(content).encode()
    headers = _RETRY_SOON if failure.outcome is Outcome.MODELS_UNKNOWN else None
    return web.Response(status=status, body=body, content_type="application/json", headers=headers)
