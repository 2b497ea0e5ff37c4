"""Who may call, and with how large a body. Decided from the headers, before any body is read."""

import base64
import hmac
import ipaddress
from urllib.parse import parse_qs

from starlette.datastructures import Headers
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from vox8.serve.http.errors import Refusal, error_response
from vox8.serve.http.options import ServerOptions

HEALTH_ROUTES = ("/health", "/v1/health")
# Nobody can register a name under these, so no other site can point one at this machine.
_PRIVATE_DOMAINS = (".localhost", ".local", ".internal", ".lan", ".home.arpa")


class Guards:
    def __init__(self, app: ASGIApp, options: ServerOptions) -> None:
        self._app = app
        self._key = options.api_key.encode()
        self._origins = options.allow_origin
        self._names = {options.host.lower(), *(_name(origin.partition("://")[2]) for origin in self._origins)}
        self._max_body = options.max_body_mb << 20

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or scope["path"] in HEALTH_ROUTES:
            return await self._app(scope, receive, send)
        headers = Headers(scope=scope)
        try:
            self._check_site(headers)
            self._check_key(headers, scope)
            self._check_size(int(headers.get("content-length", 0)))
        except Refusal as refusal:
            return await error_response(refusal)(scope, receive, send)
        received = 0

        async def receive_within_limit() -> Message:
            nonlocal received
            message = await receive()
            received += len(message.get("body", b""))
            self._check_size(received)
            return message

        return await self._app(scope, receive_within_limit, send)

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
            advice = "send it as 'Authorization: Bearer KEY', or give it as the password in a browser"
            raise Refusal(401, "invalid_api_key", f"the API key is missing or wrong; {advice}")

    def _check_size(self, size: int) -> None:
        if size > self._max_body:
            raise Refusal(413, "body_too_large", f"the request is larger than {self._max_body >> 20} MiB")


def _offered_key(headers: Headers, scope: Scope) -> bytes:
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
