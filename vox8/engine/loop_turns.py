"""Sharing an event loop between readers that have much to do and requests that have just come."""

import asyncio
from weakref import WeakValueDictionary

_locks = WeakValueDictionary[asyncio.AbstractEventLoop, asyncio.Lock]()


async def take_turn() -> None:
    """Yields to the event loop, which then resumes at most one such caller in a round, and not all of them.

    A new request needs several rounds, so it waits for a few pieces of others' work, however many have some.
    """
    async with _locks.setdefault(asyncio.get_running_loop(), asyncio.Lock()):
        await asyncio.sleep(0)
