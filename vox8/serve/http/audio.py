"""A speech's bytes, made without holding up the event loop."""

from collections.abc import AsyncIterator, Callable
from typing import TypeVar

from starlette.concurrency import run_in_threadpool

from vox8.audio.encode import FileEncoder, Format, StreamEncoder
from vox8.engine import Engine
from vox8.request import Request
from vox8.runner import Samples
from vox8.serve.http.codecs import Codecs
from vox8.serve.http.errors import Refusal
from vox8.serve.http.metrics import Timing
from vox8.speech import Speech

MAX_WHOLE_BYTES = 1 << 30  # three hours of WAV, held in memory

AnySpeech = TypeVar("AnySpeech", bound=Speech)


async def start(engine: Engine, submit: Callable[[Request], AnySpeech], request: Request) -> AnySpeech:
    """Not to be cancelled: nobody would close what the thread goes on to open."""
    return await run_in_threadpool(submit, request) if engine.may_block(request) else submit(request)


async def encoded(codecs: Codecs, speech: Speech, audio_format: Format, timing: Timing) -> AsyncIterator[bytes]:
    async with codecs.open(StreamEncoder, audio_format, speech.sample_rate) as call:
        async for chunk in _chunks(speech, audio_format):
            timing.add(len(chunk) / speech.sample_rate)
            if piece := await call("feed", chunk):
                yield piece
        if piece := await call("finish"):
            yield piece


async def whole_file(codecs: Codecs, speech: Speech, audio_format: Format, timing: Timing) -> bytes:
    async with codecs.open(FileEncoder, audio_format, speech.sample_rate) as call:
        async for chunk in _chunks(speech, audio_format):
            timing.add(len(chunk) / speech.sample_rate)
            if await call("feed", chunk) > MAX_WHOLE_BYTES:
                raise Refusal(413, "audio_too_large", 'the audio is over 1 GiB; ask for it with "stream": true')
        return bytes(await call("finish"))


def _chunks(speech: Speech, audio_format: Format) -> AsyncIterator[Samples]:
    return speech.gathered() if audio_format.in_pieces else aiter(speech)
