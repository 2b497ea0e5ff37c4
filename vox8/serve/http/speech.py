"""The speech routes. They speak ASGI directly, to own the moment of the first byte and of a disconnect."""

import asyncio
import base64
import json
import logging
import math
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace
from urllib.parse import quote

from starlette.requests import Request as HttpRequest
from starlette.types import Receive, Scope, Send

from vox8.engine.speech import Speech
from vox8.errors import Cancelled, Vox8Error
from vox8.serve.encoders import EncoderPool
from vox8.serve.http.errors import error_body
from vox8.serve.http.fields import ParsedRequest, is_openai_sdk, parse_object, parse_request
from vox8.serve.model_host import ModelHost

log = logging.getLogger(__name__)

SPEECH_HEADERS = ("X-Encoding", "X-Sample-Rate", "X-Seed", "X-Voice-Mode", "X-Voice-Notes", "X-Style")
_QUICK_BYTES = 1 << 20
_STYLE_CHARACTERS = 300  # Proxies refuse headers of a few KB, and a character can take 12 bytes.


@dataclass(frozen=True)
class SpeechRoute:
    host: ModelHost
    encoders: EncoderPool
    model_names: frozenset[str]
    stream_route: bool = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        parsed = await self._parse(HttpRequest(scope, receive))
        submitting, answer = self.host.submit(parsed.request), _Answer(parsed, self.encoders, send)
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

    async def _parse(self, request: HttpRequest) -> ParsedRequest:
        def parse(body: bytes) -> ParsedRequest:
            return parse_request(
                parse_object(body), self.model_names, self.stream_route, is_openai_sdk(request.headers)
            )

        body = await request.body()
        return parse(body) if len(body) < _QUICK_BYTES else await asyncio.to_thread(parse, body)


async def _close_on_disconnect(receive: Receive, speech: Speech) -> None:
    await receive()  # The body has been read, so nothing else can come.
    speech.close()


class _Answer:
    """One HTTP response. Its headers wait for the first audio, so that a failure up to then gets its true status."""

    def __init__(self, parsed: ParsedRequest, encoders: EncoderPool, send: Send) -> None:
        self._parsed = parsed._replace(request=replace(parsed.request, clip=None))
        self._encoders, self._send = encoders, send
        self.begun = False

    async def deliver(self, speech: Speech) -> None:
        audio_format = self._parsed.audio_format
        notes, style = " ".join(speech.notes), quote(speech.style[:_STYLE_CHARACTERS], safe=" ,")
        facts = audio_format.encoding, speech.sample_rate, speech.seed, speech.mode, notes, style
        headers = {name: str(fact) for name, fact in zip(SPEECH_HEADERS, facts, strict=True) if fact != ""}
        headers["Content-Type"] = "text/event-stream" if self._parsed.events else audio_format.media_type
        headers["X-Accel-Buffering"] = "no"  # or nginx holds a stream back
        if self._parsed.events:
            await self._respond(headers, self._events(speech))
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
        if self._parsed.events:
            await self._write(_event({"type": "error", **error_body(error)}), more=False)

    async def _write(self, piece: bytes, more: bool = True) -> None:
        await self._send({"type": "http.response.body", "body": piece, "more_body": more})

    async def _events(self, speech: Speech) -> AsyncIterator[bytes]:
        async for piece in self._encoders.encode(speech, self._parsed.audio_format):
            # By hand, because `json` would scan the base64 for characters to escape.
            layout = b'data: {"type":"speech.audio.delta","progress":%.4f,"audio":"%b"}\n\n'
            yield layout % (speech.progress, base64.b64encode(piece))
        read, made = len(self._parsed.request.text), math.ceil(round(speech.seconds / speech.step_seconds, 3))
        usage = {"input_tokens": read, "output_tokens": made, "total_tokens": read + made}
        yield _event({"type": "speech.audio.done", "usage": usage, **summary(speech)})


def summary(speech: Speech) -> dict[str, object]:
    """What a `done` event says of a finished speech."""
    segments = [segment._asdict() for segment in speech.segments]
    return {"segments": segments, "notes": speech.notes, "style": speech.style}


def _event(content: dict[str, object]) -> bytes:
    return f"data: {json.dumps(content)}\n\n".encode()
