"""Bounds that every front shares: on bytes that requests hold, and on the wait for a client."""

import asyncio
import contextlib
from collections.abc import Iterator

import anyio

from vox8.errors import Cancelled, Overloaded

CLIENT_SECONDS = 300.0  # that a client may take or send nothing in the middle of a request: a player may be paused


@contextlib.contextmanager
def client_deadline() -> Iterator[None]:
    """Bounds one wait for a client, such as a write to its socket, and raises `Cancelled` past it."""
    with anyio.move_on_after(CLIENT_SECONDS) as scope:
        yield
    if scope.cancelled_caught:
        raise Cancelled(f"the client took or sent nothing for {CLIENT_SECONDS:g} s")


class ByteBudget:
    """A number of bytes that requests share. For the event loop's thread alone."""

    def __init__(self, size: int, purpose: str) -> None:
        self.free, self._purpose = size, purpose
        self._released = asyncio.Event()

    @contextlib.contextmanager
    def share(self) -> Iterator["Share"]:
        share = Share(self)
        try:
            yield share
        finally:
            share.resize(0)

    async def wait_for(self, size: int, seconds: float) -> None:
        """Returns once `size` bytes are free, or after `seconds`."""
        with anyio.move_on_after(seconds):
            while self.free < size:
                await self._released.wait()

    def change(self, growth: int) -> None:
        if growth > self.free:
            raise Overloaded(f"the server holds as much of {self._purpose} as it may; try again")
        self.free -= growth
        if growth < 0:
            self._released.set()
            self._released.clear()


class Share:
    """One request's part of a budget."""

    def __init__(self, budget: ByteBudget) -> None:
        self._budget, self.size = budget, 0

    def resize(self, size: int) -> None:
        """Raises `Overloaded` if the budget lacks the room."""
        self._budget.change(size - self.size)
        self.size = size
