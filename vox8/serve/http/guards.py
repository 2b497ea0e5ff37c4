"""Who may call, with how large a body, and how slowly. Access is decided from the headers, before any body is read."""

import base64
import contextlib
import hmac
import ipaddress
from collections.abc import Awaitable, Callable
from urllib.parse import parse_qs

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from vox8.errors import Cancelled
from vox8.serve.http.errors import Refusal, error_response
from vox8.serve.http.options import ServerOptions
from vox8.serve.limits import ByteBudget, Share, client_deadline

HEALTH_ROUTES = ("/health", "/v1/health")
_SMALL_BODY = 1 << 16  # bytes, which need no share of the budget
_LARGEST_BODIES = 2  # that the budget holds at once
_UPLOAD_WAIT_SECONDS = 30
# Nobody can register a name under these, so no other site can point one at this machine.
_PRIVATE_DOMAINS = (".localhost", ".local", ".internal", ".lan", ".home.arpa")


class Guards:
    def __init__(self, app: ASGIApp, options: ServerOptions, refuse_if_full: Callable[[], None]) -> None:
        self._app, self._refuse_if_full = app, refuse_if_full
        self._key = options.api_key.encode()
        self._origins = options.allow_origin
        self._names = {options.host.lower(), *(_name(origin.partition("://")[2]) for origin in self._origins)}
        self._max_body = options.max_body_mb << 20
        self._bodies = ByteBudget(_LARGEST_BODIES * self._max_body, "uploads")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or scope["path"] in HEALTH_ROUTES:
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        try:
            self._check_site(headers)
            self._check_key(headers, scope)
            _check_size(declared := int(headers.get("content-length", 0)), self._max_body)
        except Refusal as refusal:
            return await error_response(refusal, scope)(scope, receive, send)
        with self._bodies.share() as share:
            exchange = _Exchange(receive, send, share, declared, self._max_body, self._make_room)
            try:
                await self._app(scope, exchange.receive, exchange.send)
            except Exception:
                if not exchange.stalled:
                    raise
        return None

    async def _make_room(self, size: int) -> None:
        """Waits to read a large body. Meanwhile it stays in the client's own buffers."""
        await self._bodies.wait_for(size, _UPLOAD_WAIT_SECONDS)
        self._refuse_if_full()

    def _check_site(self, headers: Headers) -> None:
        """Another site's page shows itself in Origin or, if it has pointed its own name at us, in Host."""
        host, origin = headers.get("host", "").lower(), headers.get("origin", "").lower()
        ours = origin.partition("://")[2] == host or headers.get("sec-fetch-site") == "same-origin"
        if origin and not ours and origin not in self._origins:
            raise Refusal(403, "foreign_origin", f"pages of {origin:.100} may not call this server; see --allow-origin")
        name = _name(host)
        if not (self._key or name in self._names or _is_private(name)):
            advice = f"set an API key, or start it with --allow-origin http://{name:.100}"
            raise Refusal(403, "foreign_host", f"this server does not answer to the name {name:.100}; {advice}")

    def _check_key(self, headers: Headers, scope: Scope) -> None:
        if self._key and not hmac.compare_digest(_offered_key(headers, scope), self._key):
            advice = (
                "send it as 'Authorization: Bearer KEY' or 'xi-api-key: KEY', or give it as the password in a browser"
            )
            raise Refusal(401, "invalid_api_key", f"the API key is missing or wrong; {advice}")


class _Exchange:
    """One request's `receive` and `send`, within the limits on its body and on the wait for its client."""

    def __init__(
        self,
        receive: Receive,
        send: Send,
        share: Share,
        declared: int,
        limit: int,
        make_room: Callable[[int], Awaitable[None]],
    ) -> None:
        self._receive, self._send, self._share, self._make_room = receive, send, share, make_room
        self._declared, self._limit, self._received = declared, limit, 0
        self._in_body = declared > 0
        self.stalled = False

    async def receive(self) -> Message:
        if self._in_body and not self._share.size and max(self._declared, self._received) > _SMALL_BODY:
            await self._make_room(size := self._declared or self._limit)
            self._share.resize(size)
        with client_deadline() if self._in_body else contextlib.nullcontext():
            message = await self._receive()
        self._received += len(message.get("body", b""))
        self._in_body = message.get("more_body", False)
        _check_size(self._received, self._limit)
        return message

    async def send(self, message: Message) -> None:
        if self.stalled:
            raise Cancelled("the client has stopped reading")
        if self._share.size:  # The answer has begun, so the route has let go of the body.
            self._share.resize(0)
        try:
            with client_deadline():
                await self._send(message)
        except Cancelled:
            self.stalled = True
            raise


def _check_size(size: int, limit: int) -> None:
    if size > limit:
        raise Refusal(413, "body_too_large", f"the request is larger than {limit >> 20} MiB")


def _offered_key(headers: Headers, scope: Scope) -> bytes:
    if "xi-api-key" in headers:
        return headers["xi-api-key"].strip().encode("latin-1")
    scheme, _, credentials = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "bearer":
        return credentials.strip().encode("latin-1")
    if scheme.lower() == "basic":
        try:
            return base64.b64decode(credentials).partition(b":")[2]
        except ValueError:
            return b""
    if scope["type"] == "websocket":  # A page cannot set headers on one.
        return parse_qs(scope["query_string"].decode("latin-1")).get("api_key", [""])[0].encode()
    return b""


def _name(host: str) -> str:
    return host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]


def _is_private(name: str) -> bool:
    if "." not in name or name.endswith(_PRIVATE_DOMAINS):
        return True
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True
