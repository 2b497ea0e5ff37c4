"""A speech's bytes, made without holding up the event loop."""

import asyncio
from collections.abc import AsyncIterator, Callable
from typing import Any, TypeVar

from starlette.concurrency import run_in_threadpool

from vox8.audio.encode import Format, StreamEncoder
from vox8.engine import Engine
from vox8.request import Request
from vox8.serve.http.metrics import Timing
from vox8.speech import Speech

Result = TypeVar("Result")
AnySpeech = TypeVar("AnySpeech", bound=Speech)


async def start(engine: Engine, submit: Callable[[Request], AnySpeech], request: Request) -> AnySpeech:
    """Not to be cancelled: nobody would close what the thread goes on to open."""
    return await run_in_threadpool(submit, request) if engine.may_block(request) else submit(request)


async def encoded(speech: Speech, audio_format: Format, timing: Timing) -> AsyncIterator[bytes]:
    encoder = await codec_call(audio_format, StreamEncoder, audio_format, speech.sample_rate)
    async for chunk in speech:
        timing.add(len(chunk) / speech.sample_rate)
        if piece := await codec_call(audio_format, encoder.feed, chunk):
            yield piece
    if piece := await codec_call(audio_format, encoder.finish):
        yield piece


async def codec_call(audio_format: Format, work: Callable[..., Result], *arguments: Any) -> Result:
    """PCM takes microseconds. A codec takes a millisecond a chunk, and lets go of the interpreter lock for it."""
    return await asyncio.to_thread(work, *arguments) if audio_format.codec else work(*arguments)
