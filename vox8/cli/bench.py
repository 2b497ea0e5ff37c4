"""Measure first audio, real-time factor, listeners held and memory on this machine, as a block to paste.

Listeners are held if calls that arrive at random never stall, and 95% of them hear audio within half a second.
It takes about a minute on a GPU.
"""

import argparse
import asyncio
from collections.abc import AsyncIterator
from time import perf_counter
from typing import TYPE_CHECKING

from vox8.cli.flags import add_model_flag, add_option_flags, chosen_options
from vox8.cli.machine import show, show_engine, show_versions
from vox8.models.registry import AnyLoadOptions, AnySpeechOptions

if TYPE_CHECKING:
    from vox8.engine.engine import Engine

_FIRST_AUDIO_SECONDS, _CROWD_SECONDS = 0.5, 10
_LOADS = (0.9, 0.75, 0.5, 0.25)  # of the throughput, to try as crowds
_MOST_SECONDS = 5.12  # of audio in a call: random weights never stop


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [-m MODEL] [options]"
    add_model_flag(parser)
    add_option_flags(parser, AnyLoadOptions, AnySpeechOptions, without=("seed", "max_steps"))


def run(args: argparse.Namespace) -> int:
    from vox8.engine.engine import Engine

    show_versions()
    start = perf_counter()
    with Engine(args.model, **{"voice": "random", **chosen_options(args)}) as engine:
        show_engine(engine)
        show("load", f"{perf_counter() - start:.1f} s, with {engine.info.slots} slots")
        asyncio.run(_measure(engine))
        memory = engine.runner.memory()
        show("memory", ", ".join(f"{size / 1e9:.2f} GB of {purpose}" for purpose, size in memory.items()))
    return 0


async def _measure(engine: "Engine") -> None:
    from vox8.eval.speed import TEXT, Timing, crowd, time_stream, typical

    async def chunk_seconds() -> AsyncIterator[float]:
        speech = engine.say(TEXT, seed=0, max_steps=round(_MOST_SECONDS / engine.info.step_seconds))
        async for chunk in speech:
            yield len(chunk) / speech.sample_rate

    async def call() -> Timing:
        return await time_stream(chunk_seconds())

    one = await call()
    if one.total < one.audio:
        one = await typical(call, 5)
    show("first", f"{one.first * 1e3:.1f} ms to the first audio")
    show("speed", f"real-time factor {one.total / one.audio:.3f}: {one.total:.3f} s for {one.audio:.2f} s of audio")
    if one.stall:
        show("listeners", "none: one stream stalls, so ask for whole answers")
        return
    start = perf_counter()
    burst = await asyncio.gather(*(call() for _ in range(engine.info.slots)))
    throughput = sum(each.audio for each in burst) / (perf_counter() - start)
    show("batch", f"{throughput:.1f} s of audio a second, from {len(burst)} calls at once")
    for listeners in sorted({int(load * throughput) for load in _LOADS} - {0, 1}, reverse=True):
        if (result := await crowd(call, listeners / one.audio, _CROWD_SECONDS)).held(_FIRST_AUDIO_SECONDS):
            show("listeners", f"{listeners} held, with 95% of first audio within {result.first_p95 * 1e3:.0f} ms")
            return
    show("listeners", "1 held")
