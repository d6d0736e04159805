"""The middleware that every request passes: who may ask, the body's limits, and the counting."""

import asyncio
import ipaddress
import json
import re
import secrets
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

from starlette.datastructures import Headers, MutableHeaders
from starlette.exceptions import HTTPException
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from dglkg.serving.http import limits
from dglkg.serving.http.metrics import WRITE_ROUTES, Metrics

# These hold no data about users or items. A load balancer or a browser asks for them without a token.
OPEN_PATHS = {"/", "/page.css", "/page.js", "/health", "/openapi.json"}


def json_response(body: Any, status: int = 200, headers: Mapping[str, str] | None = None) -> Response:
    # ASCII escapes can carry any id that a client sends, including one that is not valid Unicode.
    return Response(json.dumps(body, separators=(",", ":")), status, headers, "application/json")


class Access(NamedTuple):
    """Who may ask. With a token, whoever has it; without one, whoever calls the server by its own name."""

    token: str | None = None
    names: frozenset[str] = frozenset()  # besides localhost
    is_local: bool = True  # whether the server listens on loopback only

    def check(self, path: str, headers: Headers) -> None:
        # A browser sends another site's form even though that site cannot read the answer.
        if path in WRITE_ROUTES and _is_from_another_site(headers):
            raise HTTPException(
                403, "another site's page cannot write here; call this from your own back end"
            )
        if self.token is None:
            # A web page can point its own name at this machine, and may then read our answers.
            if not self._is_own(host_in(headers.get("host", "localhost"))):
                advice = "give that name with --allow-host, or set a token"
                raise HTTPException(403, f"this server does not answer to the request's Host; {advice}")
        elif path not in OPEN_PATHS:
            scheme, _, given = headers.get("authorization", "").partition(" ")
            matches = secrets.compare_digest(given.encode("latin-1").strip(), self.token.encode())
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


def _is_from_another_site(headers: Headers) -> bool:
    if "sec-fetch-site" in headers and headers["sec-fetch-site"] not in ("same-origin", "none"):
        return True
    return (
        "origin" in headers
        and headers["origin"].partition("://")[2].lower() != headers.get("host", "?").lower()
    )


def host_in(authority: str) -> str:
    """The name or address in a text such as "Shop.example:80" or "[::1]:80", in one spelling."""
    is_bare_ipv6 = authority.count(":") > 1 and "]" not in authority
    host = authority if is_bare_ipv6 else re.sub(r":\d*$", "", authority)
    return host.lower().strip("[]").removesuffix(".")


class Guard:
    def __init__(self, app: ASGIApp, metrics: Metrics, access: Access) -> None:
        self.app, self.metrics, self.access = app, metrics, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start, status, headers = time.perf_counter(), 500, MutableHeaders(scope=scope)

        async def watched_send(message: Message) -> None:
            nonlocal status
            status = message.get("status", status)  # Only an answer's first message has one.
            await send(message)

        try:
            self.access.check(scope["path"], headers)
            # Every body is JSON, whatever it is labelled as. `curl -d` labels it as a form.
            headers["content-type"] = "application/json"
            await self.app(scope, _limited(receive, int(headers.get("content-length", 0))), watched_send)
        except HTTPException as error:
            refusal = json_response({"detail": error.detail}, error.status_code, error.headers)
            await refusal(scope, receive, watched_send)
        finally:
            self.metrics.record(scope["path"], status, time.perf_counter() - start)


def _limited(receive: Receive, stated_length: int) -> Receive:
    """A `receive` that refuses a body which is too large or too slow."""
    too_large = f"the body can have at most {limits.BODY_BYTES:,} bytes"
    if stated_length > limits.BODY_BYTES:
        raise HTTPException(413, too_large)
    deadline, length = time.monotonic() + limits.BODY_SECONDS, 0

    async def limited() -> Message:
        nonlocal length
        try:
            async with asyncio.timeout(deadline - time.monotonic()):
                message = await receive()
        except TimeoutError:
            late = f"the body did not arrive within {limits.BODY_SECONDS} seconds"
            raise HTTPException(408, late, {"Connection": "close"}) from None
        length += len(message.get("body", b""))
        if length > limits.BODY_BYTES:  # A body that is sent in chunks states no length.
            raise HTTPException(413, too_large)
        return message

    return limited
