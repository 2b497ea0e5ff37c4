"""The speech routes. They speak ASGI directly, to own the moment of the first byte and of a disconnect."""

import asyncio
import base64
import contextlib
import json
import logging
import math
from collections.abc import AsyncGenerator, AsyncIterator
from dataclasses import dataclass, replace
from urllib.parse import quote

from starlette.requests import Request as HttpRequest
from starlette.types import Receive, Scope, Send

from vox8.engine.speech import Speech
from vox8.errors import Cancelled, Vox8Error
from vox8.serve.http.errors import error_body
from vox8.serve.http.fields import ParsedRequest, is_openai_sdk, parse_object, parse_request
from vox8.serve.services import Services

log = logging.getLogger(__name__)

SPEECH_HEADERS = ("X-Encoding", "X-Sample-Rate", "X-Seed", "X-Voice-Mode", "X-Voice-Notes", "X-Style")
_QUICK_BYTES = 1 << 20
_STYLE_CHARACTERS = 300  # Proxies refuse headers of a few KB, and a character can take 12 bytes.


@dataclass(frozen=True)
class SpeechRoute:
    """OpenAI's and the llama-style API. Another API overrides `parse` and `answer`."""

    services: Services
    model_names: frozenset[str]
    stream_route: bool = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        parsed = await self._parse(HttpRequest(scope, receive))
        submitting, answer = self.services.host.submit(parsed.request), self.answer(parsed, send)
        del parsed  # Once it has been encoded, nothing may hold the clip.
        try:
            async with submitting as speech:
                watch = asyncio.create_task(_close_on_disconnect(receive, speech))
                try:
                    await answer.deliver(speech)
                finally:
                    watch.cancel()
        except Vox8Error as error:
            if not answer.begun:
                raise
            await answer.break_off(error)

    def parse(self, request: HttpRequest, body: bytes) -> ParsedRequest:
        return parse_request(parse_object(body), self.model_names, self.stream_route, is_openai_sdk(request.headers))

    def answer(self, parsed: ParsedRequest, send: Send) -> "Answer":
        return Answer(parsed, self.services, send)

    async def _parse(self, request: HttpRequest) -> ParsedRequest:
        if len(body := await request.body()) < _QUICK_BYTES:
            return self.parse(request, body)
        return await asyncio.to_thread(self.parse, request, body)


async def _close_on_disconnect(receive: Receive, speech: Speech) -> None:
    await receive()  # The body has been read, so nothing else can come.
    speech.close()


class Answer:
    """One HTTP response. Its headers wait for the first audio, so that a failure up to then gets its true status."""

    events_type = "text/event-stream"

    def __init__(self, parsed: ParsedRequest, services: Services, send: Send) -> None:
        self._parsed = parsed._replace(request=replace(parsed.request, clip=None))
        self._services, self._encoders, self._send = services, services.encoders, send
        self.begun = False

    async def deliver(self, speech: Speech) -> None:
        audio_format = self._parsed.audio_format
        notes, style = " ".join(speech.notes), quote(speech.style[:_STYLE_CHARACTERS], safe=" ,")
        facts = audio_format.encoding, speech.sample_rate, speech.seed, speech.mode, notes, style
        headers = {name: str(fact) for name, fact in zip(SPEECH_HEADERS, facts, strict=True) if fact != ""}
        headers["Content-Type"] = self.events_type if self._parsed.events else audio_format.media_type
        headers["X-Accel-Buffering"] = "no"  # or nginx holds a stream back
        if self._parsed.events:
            async with contextlib.aclosing(self._events(speech)) as events:
                await self._respond(headers, events)
        elif self._parsed.request.whole:
            async with self._encoders.whole_file(speech, audio_format) as (size, pieces):
                await self._respond(headers | {"Content-Length": str(size)}, pieces)
        else:
            await self._respond(headers, self._encoders.encode(speech, audio_format))

    async def _respond(self, headers: dict[str, str], pieces: AsyncIterator[bytes]) -> None:
        first = await anext(pieces, b"")
        raw_headers = [(name.lower().encode(), value.encode()) for name, value in headers.items()]
        await self._send({"type": "http.response.start", "status": 200, "headers": raw_headers})
        self.begun = True
        await self._write(first)
        async for piece in pieces:
            await self._write(piece)
        await self._write(b"", more=False)

    async def break_off(self, error: Vox8Error) -> None:
        """Ends a response that has begun. Bare audio is left without its last chunk, which every client reports."""
        if not isinstance(error, Cancelled):
            log.error("a stream failed after its first audio, with %s", type(error).__name__)  # Messages quote text.
        if self._parsed.events and (event := self._error_event(error)):
            await self._write(event, more=False)

    def _error_event(self, error: Exception) -> bytes | None:
        return _event({"type": "error", **error_body(error)})

    async def _write(self, piece: bytes, more: bool = True) -> None:
        await self._send({"type": "http.response.body", "body": piece, "more_body": more})

    async def _events(self, speech: Speech) -> AsyncGenerator[bytes, None]:
        parsed = self._parsed
        async with self._services.stream(
            speech, parsed.audio_format, parsed.timestamps, parsed.request.whole
        ) as stream:
            async for item in stream:
                if isinstance(item, bytes):
                    # By hand, because `json` would scan the base64 for characters to escape.
                    layout = b'data: {"type":"speech.audio.delta","progress":%.4f,"audio":"%b"}\n\n'
                    yield layout % (speech.progress, base64.b64encode(item))
                else:
                    yield _event({"type": "speech.segment", **item.as_json()})
        read, made = len(self._parsed.request.text), math.ceil(round(speech.seconds / speech.step_seconds, 3))
        usage = {"input_tokens": read, "output_tokens": made, "total_tokens": read + made}
        yield _event({"type": "speech.audio.done", "usage": usage, **summary(speech)})


def summary(speech: Speech) -> dict[str, object]:
    """What a `done` event says of a finished speech."""
    segments = [segment._asdict() for segment in speech.segments]
    return {"segments": segments, "notes": speech.notes, "style": speech.style}


def _event(content: dict[str, object]) -> bytes:
    return f"data: {json.dumps(content)}\n\n".encode()
