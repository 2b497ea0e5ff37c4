"""Mixed traffic through gRPC, with default options and a cached voice: short calls beside chapters, and a crowd."""

import asyncio
import random
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from time import perf_counter

import numpy as np
import soundfile

from benchmarks.client import Backend, backend, connected
from benchmarks.work import PATCH_SECONDS, PATCHES, Figures, sentences
from vox8.eval.speed import Timing, crowd, typical
from vox8.loading.folder import DEMO_FOLDER

Call = Callable[..., Awaitable[Timing]]

_SEGMENT_PATCHES = 75  # Each of a chapter's sentences is a segment, which this makes 12 s long.
_CROWDS, _CROWD_SECONDS = (800, 900, 950, 1000), 12
_CALLERS = 256


@contextmanager
def voices_folder() -> Iterator[str]:
    """Holds `narrator`: a 10 s clip with no transcript, which is cloned as a reference."""
    with tempfile.TemporaryDirectory() as folder:
        samples, rate = soundfile.read(DEMO_FOLDER / "voices" / "woman.wav")
        soundfile.write(Path(folder, "narrator.wav"), np.resize(samples, 10 * rate), rate)
        yield folder


async def measure(model: Path, *options: str) -> AsyncIterator[Figures]:
    with voices_folder() as folder:
        async with backend(model, f"voices_dir:{folder}", *options) as server:
            for part in PARTS:
                yield await part(server)


def _calls(server: Backend) -> tuple[Call, Call]:
    return partial(server.stream, voice="narrator"), partial(server.whole, voice="narrator")


async def alone(server: Backend) -> Figures:
    stream, _ = _calls(server)
    bare, voiced = await typical(server.stream), await typical(stream)
    return {
        "no voice: first audio, ms": bare.first * 1e3,
        "no voice: one stream, ms": bare.total * 1e3,
        "cached voice: first audio, ms": voiced.first * 1e3,
        "cached voice: one stream, ms": voiced.total * 1e3,
    }


async def chapters(server: Backend) -> Figures:
    stream, whole = _calls(server)
    texts, figures = [" ".join(sentences(50, 24, seed)) for seed in range(8)], {}
    for name, call in [("streamed", stream), ("whole", whole)]:
        timings = [await call(text, max_steps=_SEGMENT_PATCHES) for text in texts[:3]]
        figures[f"a 10-minute chapter {name}, s"] = median(each.total * 600 / each.audio for each in timings)

    # The chapters' client has a process of its own, or its work would count in the short calls' times.
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        eight = partial(asyncio.get_running_loop().run_in_executor, pool, _at_once, server.address, texts)
        figures["8 chapters alone, s"] = await eight("stream")
        for name in ("stream", "whole"):
            reading, draw, firsts = eight(name), random.Random(0), []
            while not reading.done():
                firsts.append((await stream("Hello.", draw.uniform(0.1, 0.3), max_steps=6)).first * 1e3)
            figures[f"8 chapters ({name}) beside short calls, s"] = await reading
            figures[f"short calls beside 8 chapters ({name}): first audio, median ms"] = median(firsts)
            figures[f"short calls beside 8 chapters ({name}): first audio, worst ms"] = max(firsts)
    return figures


def _at_once(address: str, texts: list[str], method: str) -> float:
    async def seconds() -> float:
        async with connected(address) as server:
            start, call = perf_counter(), getattr(server, method)
            await asyncio.gather(*(call(text, voice="narrator", max_steps=_SEGMENT_PATCHES) for text in texts))
            return perf_counter() - start

    return asyncio.run(seconds())


async def solver_steps(server: Backend) -> Figures:
    stream, _ = _calls(server)

    async def beside(steps: int) -> float:
        neighbour = asyncio.create_task(stream(inference_timesteps=steps, max_steps=2 * PATCHES))
        timing = await stream(delay=0.02)
        await neighbour
        return timing.total * 1e3

    return {
        f"one stream beside one of {steps} solver steps, ms": median([await beside(steps) for _ in range(3)])
        for steps in (10, 50)
    }


async def throughput(server: Backend) -> Figures:
    """Callers that each ask again as soon as they have their answer, in lengths of 3 to 10 s."""
    stream, _ = _calls(server)
    draw, made = random.Random(0), []

    async def caller() -> None:
        while perf_counter() < end:
            words = draw.randint(7, 21)
            timing = await stream(sentences(1, words, draw.randrange(999))[0], max_steps=3 * words)
            made.append(timing.audio)

    start = perf_counter()
    end = start + _CROWD_SECONDS
    await asyncio.gather(*(caller() for _ in range(_CALLERS)))
    return {f"{_CALLERS} callers in a cached voice, audio s/s": sum(made) / (perf_counter() - start)}


async def crowds(server: Backend) -> Figures:
    """Calls of 5.12 s arrive at random, so that on average so many are being listened to."""
    stream, _ = _calls(server)
    figures = {}
    for listeners in _CROWDS:
        result = await crowd(stream, listeners / (PATCHES * PATCH_SECONDS), _CROWD_SECONDS)
        figures[f"{listeners} listeners: first audio, p95 ms"] = result.first_p95 * 1e3
        figures[f"{listeners} listeners: longest stall, ms"] = result.stall * 1e3
        figures[f"{listeners} listeners: refused"] = result.failed
        if not result.held(first_within=0.1):
            break
    return figures


PARTS = alone, chapters, solver_steps, throughput, crowds
