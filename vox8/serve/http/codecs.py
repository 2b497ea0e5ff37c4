"""Encoders in processes of their own.

PyAV gives up and retakes the interpreter lock about ten times a frame. In threads, a crowd's encoders would spend
their time handing it over, and would hold up the model's thread as well.
"""

import asyncio
import contextlib
import itertools
import math
import os
import signal
import subprocess
import sys
from collections.abc import AsyncIterator, Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from multiprocessing.connection import Connection, Pipe
from typing import Any

from vox8.audio.encode import FileEncoder, Format, StreamEncoder
from vox8.errors import SynthesisError, Vox8Error

Call = Callable[..., Awaitable[Any]]  # of an encoder: the method's name, and then its arguments

_SLOTS_A_PROCESS, _MOST_PROCESSES = 4, 12  # One process encodes mp3 about as fast as four slots of an H100 speak.
_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; import av, {__name__} as codecs; codecs.serve()"


class Codecs:
    def __init__(self, slots: int) -> None:
        count = min(len(os.sched_getaffinity(0)), _MOST_PROCESSES, math.ceil(slots / _SLOTS_A_PROCESS))
        self.workers, self._keys = [_Worker() for _ in range(count)], itertools.count()

    @contextlib.asynccontextmanager
    async def open(
        self, kind: type[StreamEncoder | FileEncoder], audio_format: Format, sample_rate: int
    ) -> AsyncIterator[Call]:
        if not audio_format.codec:  # PCM takes microseconds.
            yield partial(_call_here, kind(audio_format, sample_rate))
            return
        worker, key = min(self.workers, key=lambda worker: worker.encoders), next(self._keys)
        worker.encoders += 1
        try:
            await worker.call(key, "open", kind, audio_format, sample_rate)
            yield partial(worker.call, key)
        finally:
            worker.encoders -= 1
            worker.drop(key)

    def close(self) -> None:
        for worker in self.workers:
            worker.close()


async def _call_here(encoder: object, method: str, *arguments: object) -> Any:
    return getattr(encoder, method)(*arguments)


class _Worker:
    """One thread holds every exchange, so that a cancelled call never leaves its answer for the next."""

    def __init__(self) -> None:
        self.encoders, self._thread = 0, ThreadPoolExecutor(1, "vox8-codec")
        self._start()

    async def call(self, key: int, method: str, *arguments: object) -> Any:
        return await asyncio.wrap_future(self._thread.submit(self._exchange, key, method, arguments))

    def drop(self, key: int) -> None:
        with contextlib.suppress(RuntimeError):  # It has been closed.
            self._thread.submit(self._exchange, key, "drop", ())

    def close(self) -> None:
        self._thread.shutdown()
        self._stop()

    def _start(self) -> None:
        self._connection, theirs = Pipe()
        with theirs:
            command = sys.executable, "-I", "-c", _PROGRAM, *sys.path
            self.process = subprocess.Popen(command, stdin=theirs.fileno(), start_new_session=True)

    def _stop(self) -> None:
        self._connection.close()
        self.process.kill()
        self.process.wait()

    def _exchange(self, key: int, method: str, arguments: tuple[object, ...]) -> Any:
        if method == "open" and self.process.poll() is not None:
            self._stop()
            self._start()
        try:
            self._connection.send((key, method, arguments))
            answer = self._connection.recv()
        except (OSError, EOFError):
            self._stop()
            raise SynthesisError("the audio encoder's process has died") from None
        if isinstance(answer, Vox8Error):
            raise answer
        return answer


def serve() -> None:
    """A worker's whole life. It ends only with the server's, whose open requests outlast a Ctrl-C or a SIGTERM."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    connection, encoders = Connection(sys.stdin.fileno()), dict[int, object]()
    with contextlib.suppress(OSError, EOFError):
        while True:
            key, method, arguments = connection.recv()
            answer = None
            try:
                if method == "open":
                    encoders[key] = arguments[0](*arguments[1:])
                elif method == "drop":
                    encoders.pop(key, None)
                else:
                    answer = getattr(encoders[key], method)(*arguments)
            except Exception as error:  # One encoder's failure must not end the others.
                answer = error if isinstance(error, Vox8Error) else SynthesisError(f"encoding failed: {error!r}")
            connection.send(answer)
