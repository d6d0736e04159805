"""What every request passes before it reaches a route: who may ask, the body's limits, and the counting."""

import asyncio
import ipaddress
import json
import re
import secrets
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from starlette.datastructures import Headers, MutableHeaders, State
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dglkg.serving.http import limits

# These hold no data about users or items. A load balancer or a browser asks for them without a token.
OPEN_PATHS = {"/", "/page.css", "/page.js", "/health", "/openapi.json"}


def json_response(body: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    # ASCII escapes can carry any id that a client sends, including one that is not valid Unicode.
    return Response(json.dumps(body, separators=(",", ":")), status, headers, "application/json")


def problem_response(error: HTTPException) -> Response:
    return json_response({"detail": error.detail}, error.status_code, error.headers)


class Access(NamedTuple):
    """Who may ask. With a token, whoever has it; without one, whoever calls the server by its own name."""

    token: str | None = None
    names: frozenset[str] = frozenset()  # besides localhost
    is_local: bool = True  # whether the server listens on loopback only

    def check(self, path: str, headers: Headers) -> None:
        if self.token is None:
            # A web page can point its own name at this machine, and may then read our answers.
            if not self._is_own(host_in(headers.get("host", "localhost"))):
                advice = "give that name with --allow-host, or set a token"
                raise HTTPException(403, f"this server does not answer to the request's Host; {advice}")
        elif path not in OPEN_PATHS:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            matches = secrets.compare_digest(given.strip().encode("latin-1"), self.token.encode())
            if scheme.lower() != "bearer" or not matches:
                advice = "send the server's token in the header 'Authorization: Bearer TOKEN'"
                raise HTTPException(401, advice, {"WWW-Authenticate": "Bearer"})

    def _is_own(self, host: str) -> bool:
        if host == "localhost" or host in self.names:
            return True
        try:
            # No other site can pose as an address, and a server in a container does not know all of its own.
            return ipaddress.ip_address(host).is_loopback or not self.is_local
        except ValueError:
            return False


def host_in(authority: str) -> str:
    """The name or address in a text such as "Shop.example:80" or "[::1]:80", in one spelling."""
    return re.sub(r":\d*$", "", authority.strip().lower()).strip("[].")


class Guard:
    """ASGI middleware. `state` has the server's `metrics`, and says whether this worker is `retiring`."""

    def __init__(self, app: ASGIApp, state: State, access: Access) -> None:
        self.app, self.state, self.access = app, state, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self.app(scope, receive, send)
            return
        start, status = time.perf_counter(), 500

        async def watched_send(message: Message) -> None:
            nonlocal status
            if message["type"] == "http.response.start":
                status = message["status"]
                if self.state.retiring:
                    # The client will send its next request on a new connection, which a new worker takes.
                    MutableHeaders(scope=message)["connection"] = "close"
            await send(message)

        try:
            self.access.check(scope["path"], Headers(scope=scope))
            if scope["method"] == "POST":
                receive = _replay(await _read_body(Request(scope, receive)), receive)
                # Every body is JSON, whatever it is labelled as. `curl -d` labels it as a form.
                MutableHeaders(scope=scope)["content-type"] = "application/json"
            await self.app(scope, receive, watched_send)
        except HTTPException as error:
            await problem_response(error)(scope, receive, watched_send)
        except ClientDisconnect:
            status = 400
        finally:
            self.state.metrics.record(scope["path"], status, time.perf_counter() - start)


async def _read_body(request: Request) -> bytes:
    too_large = HTTPException(413, f"the body can have at most {limits.BODY_BYTES:,} bytes")
    if int(request.headers.get("content-length", 0)) > limits.BODY_BYTES:
        raise too_large
    body = bytearray()
    try:
        async with asyncio.timeout(limits.BODY_SECONDS):
            async for chunk in request.stream():  # A body that is sent in chunks states no length.
                body += chunk
                if len(body) > limits.BODY_BYTES:
                    raise too_large
    except TimeoutError:
        late = f"the body did not arrive within {limits.BODY_SECONDS} seconds"
        raise HTTPException(408, late, {"Connection": "close"}) from None
    return bytes(body)


def _replay(body: bytes, receive: Receive) -> Receive:
    """A `receive` that gives the body which we have already read."""
    unread = [{"type": "http.request", "body": body}]

    async def replayed() -> Message:
        return unread.pop() if unread else await receive()

    return replayed
