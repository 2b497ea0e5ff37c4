"""vox8 timed through its servers, from a client in another process."""

import asyncio
import http.client
import json
import random
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator
from pathlib import Path
from statistics import median, quantiles
from time import perf_counter

import numpy as np
import soundfile

from benchmarks.client import Backend, backend, listening
from benchmarks.work import PATCHES, STREAMS, Figures, sentences
from vox8.eval.speed import TEXT, typical
from vox8.loading.folder import DEMO_FOLDER

_REPEATS = 9
_PEAK_ALLOCATION = """
import sys, torch, vox8
with vox8.Engine(sys.argv[1], slots=1) as engine:
    list(engine.say(sys.argv[2], voice="random", max_steps=32))
    print(torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated())
"""


async def few_slots(model: Path) -> AsyncIterator[Figures]:
    """With a small card's slots: first with an empty kernel cache, then with the one that the first start left."""
    with tempfile.TemporaryDirectory() as folder:
        idle = card_memory()
        async with backend(model, "slots:8", TRITON_CACHE_DIR=folder) as server:
            yield {"ready cold, s": server.ready}
        async with backend(model, "slots:8", f"clip_dirs:{folder}", TRITON_CACHE_DIR=folder) as server:
            streamed, whole = await typical(server.stream), await typical(server.whole)
            yield {"ready warm, s": server.ready, "8 slots: one stream, ms": streamed.total * 1e3}
            yield {"one whole request, ms": whole.total * 1e3, "8 slots: first audio, ms": streamed.first * 1e3}
            yield await _cloning(server, Path(folder))
            yield {"whole process, GB": (card_memory() - idle) / 1e9}
        yield _over_http(model, folder)


async def precision(model: Path, *options: str) -> Figures:
    async with backend(model, "slots:1", *options) as server:
        return {"one stream, ms": (await typical(server.stream)).total * 1e3}


def peak_allocation(model: Path) -> Figures:
    """With one slot, from the start of the load."""
    loaded, peak = subprocess.check_output([sys.executable, "-c", _PEAK_ALLOCATION, model, TEXT]).split()
    return {"loaded allocation, GB": int(loaded) / 1e9, "peak allocation, GB": int(peak) / 1e9}


async def many_streams(model: Path) -> AsyncIterator[Figures]:
    async with backend(model) as server:
        alone, stall = await typical(server.stream), 0.0
        yield {"one stream, ms": alone.total * 1e3, "first audio, ms": alone.first * 1e3}
        for streams in sorted((*STREAMS, 3, 20, 50, 100)):  # The extra ones fall between two graphs' sizes.
            bursts = [await server.burst(streams) for _ in range(4)][1:]
            rates = (sum(timing.audio for timing in timings) / seconds for seconds, timings in bursts)
            yield {f"{streams} streams, audio s/s": median(rates)}
            stall = max(stall, *(timing.stall for _, timings in bursts for timing in timings))
        yield {"longest stall, ms": stall * 1e3}
        for work in (_other_texts, _uneven_arrivals, _chapter):
            yield await work(server)


async def _other_texts(server: Backend) -> Figures:
    figures = {}
    for name, text in [
        ("two words", "Hello world."),
        ("25 words", sentences(1, 25)[0]),
        ("Chinese", "今天天气很好。" * 4),
    ]:
        figures[f"first audio, {name}, ms"] = (
            await typical(lambda text=text: server.stream(text, max_steps=4))
        ).first * 1e3
    return figures


async def _uneven_arrivals(server: Backend) -> Figures:
    """60 callers a second for 4 s, each with 6 to 20 words of its own."""
    draw, calls, delay = random.Random(0), [], 0.0
    for seed in range(240):
        words, delay = draw.randint(6, 20), delay + draw.expovariate(60)
        calls.append(server.stream(sentences(1, words, seed)[0], delay, max_steps=3 * words))
    timings = await asyncio.gather(*calls)
    firsts = quantiles((timing.first * 1e3 for timing in timings), n=20)
    return {
        "uneven arrivals: first audio, median ms": firsts[9],
        "uneven arrivals: first audio, p95 ms": firsts[18],
        "uneven arrivals: longest stall, ms": max(timing.stall for timing in timings) * 1e3,
    }


async def _chapter(server: Backend) -> Figures:
    chapter, figures = " ".join(sentences(50, 24)), {}  # Each is a segment, which 75 patches make 12 s long.
    for name, call in [("streamed", server.stream), ("whole", server.whole)]:
        timing = await call(chapter, max_steps=75)
        figures |= {f"chapter {name}, s": timing.total, "chapter's audio, s": timing.audio}
    return figures


async def _cloning(server: Backend, folder: Path) -> Figures:
    """A 10 s clip with its transcript, which is read both as a reference and as speech to go on from."""
    samples, rate = soundfile.read(DEMO_FOLDER / "voices" / "woman.wav")
    soundfile.write(folder / "clip.wav", np.resize(samples, 10 * rate), rate)
    voice = {"voice": folder / "clip.wav", "ref_text": sentences(1, 25)[0], "clone_mode": "both"}
    await server.stream(**voice)  # The first clip also imports the decoder.
    cached = await typical(lambda: server.stream(**voice))
    soundfile.write(folder / "clip.wav", np.resize(samples[100:], 10 * rate), rate)
    new = await server.stream(**voice)
    return {"first audio, cached voice, ms": cached.first * 1e3, "first audio, new voice, ms": new.first * 1e3}


def _over_http(model: Path, kernel_cache: str) -> Figures:
    body = json.dumps({"input": TEXT, "voice": "random", "max_steps": PATCHES}).encode()
    with listening(
        "serve", "--model", str(model), "--port", "0", "--slots", "8", TRITON_CACHE_DIR=kernel_cache
    ) as address:
        connection = http.client.HTTPConnection(address)

        def post(route: str) -> tuple[float, float]:
            start = perf_counter()
            connection.request("POST", route, body, {"Content-Type": "application/json"})
            response = connection.getresponse()
            if response.status != http.HTTPStatus.OK:
                raise RuntimeError(response.read())
            response.read(46)  # the header and one sample
            first = perf_counter() - start
            response.read()
            return first * 1e3, (perf_counter() - start) * 1e3

        first, total = map(median, zip(*(post("/v1/audio/speech/stream") for _ in range(_REPEATS)), strict=True))
        whole = median(post("/v1/audio/speech")[1] for _ in range(_REPEATS))
    return {"HTTP first audio, ms": first, "HTTP one stream, ms": total, "HTTP one whole request, ms": whole}


def card_memory() -> int:
    used = subprocess.check_output(["nvidia-smi", "--id=0", "--query-gpu=memory.used", "--format=csv,noheader,nounits"])
    return int(used) * 2**20
