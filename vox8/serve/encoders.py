"""Encoders in processes of their own.

PyAV gives up and retakes the GIL about ten times a frame. In threads, a crowd's encoders would spend
their time handing it over, and would hold up the model's thread as well.
"""

import asyncio
import contextlib
import itertools
import math
import os
import tempfile
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from concurrent.futures import BrokenExecutor
from functools import partial
from typing import IO, TYPE_CHECKING, Any, cast

from vox8.audio.encode import Encoder, Format
from vox8.audio.pcm import Samples
from vox8.errors import SynthesisError, TooLarge, Vox8Error
from vox8.serve.limits import ByteBudget
from vox8.system.cpus import usable_cpus
from vox8.system.workers import WorkerPool

if TYPE_CHECKING:  # Workers import this module, and have no use for the engine.
    from vox8.engine.speech import Speech

Call = Callable[..., Awaitable[Any]]  # of an encoder: the method's name, and then its arguments

_SLOTS_A_PROCESS, _MOST_PROCESSES = 4, 12  # One process encodes mp3 about as fast as four slots of an H100 speak.

MAX_WHOLE_BYTES = 1 << 30  # three hours of WAV
_ALL_WHOLE_BYTES = 4 << 30  # on the disk
_SPOOLED_BYTES, _PIECE_BYTES = 4 << 20, 1 << 20

_encoders: dict[int, object] = {}  # in a worker process: its open encoders


class EncoderPool:
    def __init__(self, slots: int) -> None:
        count = min(usable_cpus(), _MOST_PROCESSES, math.ceil(slots / _SLOTS_A_PROCESS))
        self.workers, self._keys = [_Worker() for _ in range(count)], itertools.count()
        self._whole_files = ByteBudget(_ALL_WHOLE_BYTES, "whole answers")

    @contextlib.asynccontextmanager
    async def open(self, audio_format: Format, sample_rate: int, whole: bool = False) -> AsyncIterator[Call]:
        if not audio_format.codec:  # PCM takes microseconds.
            yield partial(_call_here, _new_encoder(audio_format, sample_rate, whole))
            return
        worker, key = min(self.workers, key=lambda worker: worker.encoders), next(self._keys)
        worker.encoders += 1
        try:
            yield await worker.open(key, audio_format, sample_rate, whole)
        finally:
            worker.encoders -= 1
            with contextlib.suppress(RuntimeError):  # The pool is broken or closed.
                worker.pool.submit(_run, key, "drop")

    async def encode(self, speech: "Speech", audio_format: Format) -> AsyncGenerator[bytes, None]:
        """A speech's bytes, as they are made."""
        async with self.open(audio_format, speech.sample_rate) as call:
            async for chunk in speech.chunks(audio_format.in_pieces):
                if piece := await call("feed", chunk):
                    yield piece
            if piece := await call("finish"):
                yield piece

    @contextlib.asynccontextmanager
    async def whole_file(
        self, speech: "Speech", audio_format: Format
    ) -> AsyncIterator[tuple[int, AsyncIterator[bytes]]]:
        """A finished file's size, and its bytes in pieces."""
        async with self.open(audio_format, speech.sample_rate, whole=True) as call:
            with self._whole_files.share() as share:
                async for chunk in speech.chunks(audio_format.in_pieces):
                    if (size := await call("feed", chunk)) > MAX_WHOLE_BYTES:
                        raise TooLarge('the audio is over 1 GiB; ask for it with "stream": true')
                    share.resize(max(0, size - _SPOOLED_BYTES))
                size = await call("finish")
                yield size, (await call("read") for _ in range(0, size, _PIECE_BYTES))

    def close(self) -> None:
        for worker in self.workers:
            worker.pool.shutdown()


class _Spool(tempfile.SpooledTemporaryFile[bytes]):
    def seekable(self) -> bool:  # Python 3.10's lacks it.
        return True


class _FileEncoder:
    """Encodes a whole file, so that its header can state the length. A large one goes to a nameless file on disk."""

    def __init__(self, audio_format: Format, sample_rate: int) -> None:
        self._file = _Spool(_SPOOLED_BYTES)
        self._writer = audio_format.encoder(cast(IO[bytes], self._file), sample_rate)

    def feed(self, samples: Samples) -> int:
        """Returns the size so far."""
        self._writer.write(samples)
        return self._file.tell()

    def finish(self) -> int:
        self._writer.close()
        size = self._file.seek(0, os.SEEK_END)
        self._file.seek(0)
        return size

    def read(self) -> bytes:
        return self._file.read(_PIECE_BYTES)


def _new_encoder(audio_format: Format, sample_rate: int, whole: bool) -> Encoder | _FileEncoder:
    return (_FileEncoder if whole else Encoder)(audio_format, sample_rate)


class _Worker:
    """A pool of one process, so that an encoder's calls reach its state, in order."""

    def __init__(self) -> None:
        self.encoders = 0
        self._start()

    async def open(self, key: int, *arguments: object) -> Call:
        pool = self.pool
        try:
            await _call_in(pool, key, "open", *arguments)
        except _WorkerDied:
            if self.pool is pool:
                self._start()
            pool = self.pool
            await _call_in(pool, key, "open", *arguments)
        return partial(_call_in, pool, key)

    def _start(self) -> None:
        self.pool = WorkerPool(1, ["av", __name__])
        self.pid = self.pool.submit(os.getpid)


class _WorkerDied(SynthesisError):
    """An encoder's process has ended, and its state with it."""


async def _call_here(encoder: object, method: str, *arguments: object) -> Any:
    return getattr(encoder, method)(*arguments)


async def _call_in(pool: WorkerPool, key: int, method: str, *arguments: object) -> Any:
    try:
        # Shielded: before Python 3.12, a pool that breaks while it holds a cancelled call never fails the others.
        return await asyncio.shield(asyncio.wrap_future(pool.submit(_run, key, method, *arguments)))
    except BrokenExecutor:
        raise _WorkerDied("the audio encoder's process has died") from None


def _run(key: int, method: str, *arguments: Any) -> Any:
    try:
        if method == "open":
            _encoders[key] = _new_encoder(*arguments)
        elif method == "drop":
            _encoders.pop(key, None)
        else:
            return getattr(_encoders[key], method)(*arguments)
    except Vox8Error:
        raise
    except Exception as error:
        raise SynthesisError(f"encoding failed: {error!r}") from None
    return None
