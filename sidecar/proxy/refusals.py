"""The sidecar's own error replies, in the shape of the API that was called."""

import json
import os
import ssl

import aiohttp
from aiohttp import web

from sidecar.effort.routes import Api

_MESSAGES_TYPES = {403: "permission_error", 413: "request_too_large"}


class Refusal(Exception):
    def __init__(self, status: int, code: str, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.status, self.code, self.param = status, code, param

    def reply(self, api: Api) -> web.Response:
        kind = "invalid_request_error" if self.status < 500 else "api_error"
        content: dict[str, object]
        if api == "messages":
            kind = _MESSAGES_TYPES.get(self.status, kind)
            content = {"type": "error", "error": {"type": kind, "message": str(self)}}
        else:
            error = {"message": str(self), "type": kind, "param": self.param, "code": self.code}
            content = {"error": error}
        return web.Response(
            status=self.status, body=json.dumps(content).encode(), content_type="application/json"
        )


class UpstreamDown(Refusal):
    """The one place where aiohttp's client errors become ours."""

    def __init__(self, origin: str, error: BaseException) -> None:
        cause = getattr(error, "os_error", error)
        next_step = "Check that it is running, and --upstream."
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            why = getattr(error.certificate_error, "verify_message", "verification failed")
            code, problem = "tls", f"has a certificate that is not trusted ({why})"
            next_step = "For a private authority, set SSL_CERT_FILE."
        elif isinstance(cause, ssl.SSLError):
            code, problem = "tls", f"failed the TLS handshake ({cause.reason})"
        elif isinstance(error, aiohttp.ClientConnectorDNSError):
            code, problem = "connect", "has a host name that does not resolve"
        elif isinstance(error, aiohttp.ClientConnectorError):
            why = os.strerror(error.errno).lower() if error.errno else "connection failed"
            code, problem = "connect", f"could not be reached: {why}"
        elif isinstance(error, TimeoutError):
            code, problem = "timeout", "did not answer in time"
        elif isinstance(error, aiohttp.ClientResponseError):
            code, problem = "protocol", "did not answer in HTTP"
        else:
            code, problem = "disconnect", "closed the connection before it had answered"
            next_step = "The request was not sent again; see the engine's log."
        super().__init__(
            502, f"upstream_{code}", f"The upstream at {origin} {problem}. {next_step}"
        )
