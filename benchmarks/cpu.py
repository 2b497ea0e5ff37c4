"""Seconds a patch on the CPU, for one stream. Each figure takes a process of its own and up to 16 GB."""

from collections.abc import Iterator
from itertools import islice, pairwise
from pathlib import Path
from statistics import median
from time import perf_counter

from benchmarks.upstream import load_upstream
from benchmarks.work import PATCHES, TEXT
from vox8.engine.engine import Engine


def ours(model: Path) -> float:
    with Engine(model, device="cpu") as engine, engine.say(TEXT, voice="random", max_steps=PATCHES) as speech:
        return _between(iter(speech))


def upstream(model: Path, dtype: str) -> float:
    return _between(load_upstream(model, dtype, "cpu").generate_streaming(target_text=TEXT))


def _between(chunks: Iterator[object]) -> float:
    return median(b - a for a, b in pairwise([perf_counter() for _ in islice(chunks, 8)]))
