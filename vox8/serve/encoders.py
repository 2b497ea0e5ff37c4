"""Encoders in processes of their own.

PyAV gives up and retakes the GIL about ten times a frame. In threads, a crowd's encoders would spend
their time handing it over, and would hold up the model's thread as well.
"""

import asyncio
import contextlib
import importlib
import itertools
import math
import multiprocessing
import os
import signal
import threading
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from functools import partial
from typing import TYPE_CHECKING, Any

from vox8.audio.encode import Encoder, Format
from vox8.errors import SynthesisError, Vox8Error
from vox8.system.cpus import usable_cpus
from vox8.system.signals import TERMINATION_SIGNALS, termination_deferred

if TYPE_CHECKING:  # Workers import this module, and have no use for the engine.
    from vox8.engine.speech import Speech

Call = Callable[..., Awaitable[Any]]  # of an encoder: the method's name, and then its arguments

_SLOTS_A_PROCESS, _MOST_PROCESSES = 4, 12  # One process encodes mp3 about as fast as four slots of an H100 speak.

_encoders: dict[int, object] = {}  # in a worker process: its open encoders


class EncoderPool:
    def __init__(self, slots: int) -> None:
        count = min(usable_cpus(), _MOST_PROCESSES, math.ceil(slots / _SLOTS_A_PROCESS))
        self.workers, self._keys = [_Worker() for _ in range(count)], itertools.count()

    @contextlib.asynccontextmanager
    async def open(self, audio_format: Format, sample_rate: int, whole: bool = False) -> AsyncIterator[Call]:
        if not audio_format.codec:  # PCM takes microseconds.
            yield partial(_call_here, Encoder(audio_format, sample_rate, whole))
            return
        worker, key = min(self.workers, key=lambda worker: worker.encoders), next(self._keys)
        worker.encoders += 1
        try:
            yield await worker.open(key, audio_format, sample_rate, whole)
        finally:
            worker.encoders -= 1
            with contextlib.suppress(RuntimeError):  # The pool is broken or closed.
                worker.pool.submit(_run, key, "drop")

    async def encode(self, speech: "Speech", audio_format: Format, whole: bool = False) -> AsyncIterator[bytes]:
        """A speech's bytes, as they are made, or as one `whole` file."""
        async with self.open(audio_format, speech.sample_rate, whole) as call:
            async for chunk in speech.chunks(audio_format.in_pieces):
                if piece := await call("feed", chunk):
                    yield piece
            if piece := await call("finish"):
                yield piece

    def close(self) -> None:
        for worker in self.workers:
            worker.pool.shutdown()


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
        with termination_deferred():  # multiprocessing's resource tracker would die of the process group's SIGHUP.
            self.pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _set_up_process)
            self.pid = self.pool.submit(os.getpid)  # Starts the process now, ahead of the first request.


class _WorkerDied(SynthesisError):
    """An encoder's process has ended, and its state with it."""


async def _call_here(encoder: object, method: str, *arguments: object) -> Any:
    return getattr(encoder, method)(*arguments)


async def _call_in(pool: ProcessPoolExecutor, key: int, method: str, *arguments: object) -> Any:
    try:
        # Shielded: before Python 3.12, a pool that breaks while it holds a cancelled call never fails the others.
        return await asyncio.shield(asyncio.wrap_future(pool.submit(_run, key, method, *arguments)))
    except BrokenExecutor:
        raise _WorkerDied("the audio encoder's process has died") from None


def _set_up_process() -> None:
    """A worker ends only with the server, whose open requests outlast a Ctrl-C or a SIGTERM."""
    for number in (signal.SIGINT, *TERMINATION_SIGNALS):
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    importlib.import_module("av")


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(0)


def _run(key: int, method: str, *arguments: Any) -> Any:
    try:
        if method == "open":
            _encoders[key] = Encoder(*arguments)
        elif method == "drop":
            _encoders.pop(key, None)
        else:
            return getattr(_encoders[key], method)(*arguments)
    except Vox8Error:
        raise
    except Exception as error:
        raise SynthesisError(f"encoding failed: {error!r}") from None
    return None
