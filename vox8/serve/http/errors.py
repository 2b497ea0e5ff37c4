"""Errors as each API shapes them."""

from collections.abc import Mapping
from typing import Any

from starlette.datastructures import Headers
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.types import Scope

from vox8.errors import Cancelled, DeviceLost, InvalidInput, LoadError, Overloaded, TooLarge, Vox8Error
from vox8.voices import UnknownVoice, VoiceExists

_STATUSES = {VoiceExists: 409, TooLarge: 413, InvalidInput: 400, Overloaded: 429, Vox8Error: 500}
_UNAVAILABLE = (LoadError, DeviceLost, Cancelled)
_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
# The challenge makes a browser ask for the key, as the password.
_HEADERS = {401: {"WWW-Authenticate": 'Basic realm="vox8", charset="UTF-8"'}, 429: {"Retry-After": "1"}}
_KEY_ADVICE = "This vox8 server needs its API key. Reload the page, and give the key as the password, with any name."
_ELEVENLABS_PATHS = ("/v1/text-to-speech/", "/v1/voices", "/v2/voices")


class Refusal(Vox8Error):
    """An error that only HTTP has."""

    def __init__(self, status: int, code: str, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.status, self.code, self.param = status, code, param


def as_refusal(error: BaseException) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if isinstance(error, Vox8Error):
        status = next(status for kind, status in _STATUSES.items() if isinstance(error, kind))
        return Refusal(503 if isinstance(error, _UNAVAILABLE) else status, error.code, str(error))
    return Refusal(500, "internal_error", "the server failed; its log says why")


def error_body(error: BaseException) -> dict[str, Any]:
    refusal = as_refusal(error)
    kind = _TYPES.get(refusal.status, "invalid_request_error" if refusal.status < 500 else "server_error")
    message = str(refusal).encode(errors="replace").decode()  # It may name a file whose name is not Unicode.
    return {"error": {"message": message, "type": kind, "param": refusal.param, "code": refusal.code}}


def is_elevenlabs(scope: Scope) -> bool:
    """Whether a request is for ElevenLabs' API. On /v1/models, which OpenAI's has too, only its client tells."""
    headers = Headers(scope=scope)
    its_client = "xi-api-key" in headers or headers.get("user-agent", "").startswith("elevenlabs/")
    return scope["path"].startswith(_ELEVENLABS_PATHS) or (its_client and not scope["path"].startswith("/v1/audio/"))


def elevenlabs_error(error: BaseException) -> tuple[int, dict[str, Any]]:
    """The status and the `detail`. Older clients read its `status`, and newer ones its `code`."""
    refusal = Refusal(404, "voice_not_found", str(error)) if isinstance(error, UnknownVoice) else as_refusal(error)
    return refusal.status, error_body(refusal)["error"] | {"status": refusal.code}


def error_response(error: BaseException, scope: Scope, headers: Mapping[str, str] | None = None) -> Response:
    status, body = as_refusal(error).status, error_body(error)
    if scope["path"] == "/" and "text/html" in Headers(scope=scope).get("accept", ""):  # A person reads this one.
        reason = _KEY_ADVICE if status == 401 else f"vox8 cannot show its page: {body['error']['message']}."
        return PlainTextResponse(reason, status, headers or _HEADERS.get(status))
    if is_elevenlabs(scope):
        status, detail = elevenlabs_error(error)
        body = {"detail": detail}
    return JSONResponse(body, status, headers or _HEADERS.get(status))
