"""Spaces out a worker's replies to `TTS`, so that the frontend never mixes up two callers' audio.

The frontend picks one output name for all overlapping requests, and after each reply copies the worker's `dst` over
that file. A worker sees the copy being fetched, but neither the name nor when the frontend has sent the file on.
So each reply holds a lock until its fetch, and for a gap after it. Replicas that share the lock file take turns too.
"""

import asyncio
import contextlib
import logging
import re
from pathlib import Path
from typing import Any

from vox8.errors import Vox8Error
from vox8.serve.grpc import host_files
from vox8.serve.grpc.dst_watcher import PATIENCE_SECONDS

log = logging.getLogger(__name__)

_DEFAULT_LOCK = ".vox8.lock"  # beside `dst`, where every replica on this worker finds it
_FRONTEND_BYTES_PER_SECOND = 4_000_000  # Longer audio takes longer to convert and send, which adds to the gap.
_POLL_SECONDS = 0.01


class ReplyLock:
    def __init__(self) -> None:
        self._queue = asyncio.Lock()  # `flock` keeps no order.
        self._holder: asyncio.Task[None] | None = None

    @property
    def held(self) -> bool:
        return self._queue.locked()

    async def acquire(self, dst: Path, lock_file: Path | None, gap: float) -> None:
        """Returns when the call that wrote `dst` may reply, which is at once unless `dst` is a worker's."""
        if not re.fullmatch(host_files.WORKER_DST, dst.name):
            return
        from asyncinotify import Inotify, Mask

        gap += dst.stat().st_size / _FRONTEND_BYTES_PER_SECOND
        async with contextlib.AsyncExitStack() as held:
            await held.enter_async_context(self._queue)
            held.push_async_callback(asyncio.sleep, 2 * _POLL_SECONDS)  # lets a waiting replica go first
            await _lock(lock_file or dst.with_name(_DEFAULT_LOCK), held)
            events = held.enter_context(Inotify())
            events.add_watch(dst, Mask.CLOSE_NOWRITE)
            self._holder = asyncio.create_task(_release_after_fetch(held.pop_all(), events, gap))


async def _lock(path: Path, held: contextlib.AsyncExitStack) -> None:
    import fcntl

    try:
        file = held.enter_context(path.open("ab"))
        while True:
            with contextlib.suppress(BlockingIOError):
                return fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            await asyncio.sleep(_POLL_SECONDS)
    except OSError as error:
        raise Vox8Error(f"cannot lock {path}: {error.strerror}; see the option reply_lock") from None


async def _release_after_fetch(held: contextlib.AsyncExitStack, events: Any, gap: float) -> None:
    async with held:
        try:
            await asyncio.wait_for(events.get(), PATIENCE_SECONDS)
        except asyncio.TimeoutError:
            log.warning("the frontend fetched no audio for %.0f s; its caller has probably left", PATIENCE_SECONDS)
        else:
            await asyncio.sleep(gap)
