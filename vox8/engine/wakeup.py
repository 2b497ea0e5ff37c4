"""Waking a reader, whether it is a thread or a coroutine."""

import asyncio
import contextlib
import threading
from collections import defaultdict
from collections.abc import Iterable


class Wakeup:
    """A flag for one reader. A wait returns at once if the flag was raised since the last wait."""

    def __init__(self) -> None:
        self._raised = threading.Event()
        self._future: asyncio.Future[None] | None = None

    def wait(self) -> None:
        self._raised.wait()
        self._raised.clear()

    async def wait_async(self) -> None:
        self._future = asyncio.get_running_loop().create_future()
        try:
            if not self._raised.is_set():
                await self._future
        finally:
            self._future = None
        self._raised.clear()

    @staticmethod
    def raise_all(wakeups: Iterable["Wakeup"]) -> None:
        """Raises these flags, with one call into each event loop: one for each of 128 streams would thrash the GIL."""
        waiting = defaultdict(list)
        for wakeup in wakeups:
            wakeup._raised.set()
            if (future := wakeup._future) is not None:
                waiting[future.get_loop()].append(future)
        for loop, futures in waiting.items():
            with contextlib.suppress(RuntimeError):  # The loop has closed, and its readers with it.
                loop.call_soon_threadsafe(_resolve, futures)


def _resolve(futures: list["asyncio.Future[None]"]) -> None:
    for future in futures:
        if not future.done():
            future.set_result(None)
