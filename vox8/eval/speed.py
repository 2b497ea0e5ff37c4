"""Timing streamed speech as its listeners meet it, for `vox8 bench` and the project's benchmarks."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from statistics import median
from time import perf_counter
from typing import NamedTuple

import numpy as np

TEXT = "The quick brown fox jumps over the lazy dog, and this sentence uses the reference voice today."
_REPEATS = 9


class Timing(NamedTuple):
    first: float  # seconds to the first audio
    total: float
    audio: float  # seconds of it
    stall: float  # the longest that a player, started at the first audio, would have been left waiting


Call = Callable[[], Awaitable[Timing]]


class Crowd(NamedTuple):
    first_p95: float
    stall: float  # the longest
    failed: int

    def held(self, first_within: float) -> bool:
        return self.first_p95 < first_within and not self.stall and not self.failed


async def time_stream(chunk_seconds: AsyncIterator[float]) -> Timing:
    """The request must be made by the iterator's first step."""
    start, first, audio, stall = perf_counter(), 0.0, 0.0, 0.0
    async for seconds in chunk_seconds:
        now = perf_counter() - start
        first = first or now
        stall = max(stall, now - first - audio)
        audio += seconds
    return Timing(first, perf_counter() - start, audio, stall)


async def typical(call: Call, repeats: int = _REPEATS) -> Timing:
    """Medians, after one call that is not counted."""
    await call()
    return Timing(*map(median, zip(*[await call() for _ in range(repeats)], strict=True)))


async def crowd(call: Call, calls_a_second: float, seconds: float) -> Crowd:
    """Calls that arrive at random. With `a` seconds of audio each, `calls_a_second * a` are being listened to."""

    async def later(delay: float) -> Timing:
        await asyncio.sleep(delay)
        return await call()

    gaps = np.random.default_rng(0).exponential(1 / calls_a_second, max(1, round(calls_a_second * seconds)))
    results = await asyncio.gather(*map(later, 0.2 + gaps.cumsum()), return_exceptions=True)
    timings = [each for each in results if isinstance(each, Timing)]
    first_p95 = float(np.percentile([each.first for each in timings] or [np.inf], 95, method="higher"))
    return Crowd(first_p95, max((each.stall for each in timings), default=0.0), len(results) - len(timings))
