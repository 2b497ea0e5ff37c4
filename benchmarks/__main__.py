"""Measures vox8, and its peers beside it, on one GPU with random weights of the published size."""

import argparse
import asyncio
import contextlib
import gc
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import TypeVar

from benchmarks import (
    accuracy,
    agents,
    book,
    cpu,
    lifecycle,
    matrix,
    mixed,
    other_cards,
    served,
    word_starts,
    words,
    zonos2,
)
from benchmarks.as_card import CARDS
from benchmarks.full_size import write_random_model
from benchmarks.work import Figures

Result = TypeVar("Result")
Results = AsyncIterator[tuple[str, Figures]]

_MATRIX_SLOTS = 128  # for each of its three engines
_PEERS = {"voxcpm, compiled": "upstream", "nano-vllm-voxcpm": "nanovllm"}


async def peers(model: Path) -> Results:
    """They take minutes to start, so they start together. Then each is timed while the other waits."""
    with contextlib.ExitStack() as stack:
        timers = {}
        for name, module in _PEERS.items():
            command = [sys.executable, "-m", f"benchmarks.peers.{module}", str(model)]
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            timer = subprocess.Popen(command, text=True, env=os.environ | {"TQDM_DISABLE": "1"}, **pipes)
            timers[name] = stack.enter_context(timer)
        ready = [name for name, timer in timers.items() if any(line == "ready\n" for line in timer.stdout)]
        for name in ready:
            yield name, json.loads(timers[name].communicate("\n")[0].splitlines()[-1])
    if failed := timers.keys() - ready:
        print(f"not timed: {', '.join(failed)}", file=sys.stderr)


async def one_stream(model: Path) -> Results:
    async for figures in served.few_slots(model):
        yield "vox8", figures
    yield "vox8", served.peak_allocation(model)
    yield "vox8 BF16", await served.precision(model, "quantization:none")


async def many_streams(model: Path) -> Results:
    async for figures in served.many_streams(model):
        yield "vox8", figures


async def mixed_traffic(model: Path) -> Results:
    async for figures in mixed.measure(model):
        yield "vox8", figures


async def without_kernels(model: Path) -> Results:
    yield "vox8", await other_cards.without_kernels(model)


async def tuning(model: Path) -> Results:
    for card in CARDS:
        yield "vox8", await other_cards.tuned_as(model, card)


async def interfaces(model: Path) -> Results:
    yield "matrix", _apart(matrix.measure, model, _MATRIX_SLOTS, list(matrix.WORK))


async def agent_fronts(model: Path) -> Results:
    yield "fronts", await agents.added_first_audio(model)


async def word_times(model: Path) -> Results:
    async for figures in agents.word_times(model):
        yield "word times", figures


async def word_times_on_cpu(model: Path) -> Results:
    async for figures in agents.word_times(model, "cpu"):
        yield "word times, aligner on the CPU", figures


async def word_accuracy(model: Path) -> Results:
    yield "demo model", _apart(word_starts.errors)


async def reloading(model: Path) -> Results:
    yield "vox8", await lifecycle.reloading(model)


async def file_commands(model: Path) -> Results:
    yield "vox8", lifecycle.file_commands(model)


async def audiobook(model: Path) -> Results:
    for system, figures in book.ten_hours(model):
        yield system, figures


async def second_family(model: Path) -> Results:
    yield "ZONOS2", _apart(zonos2.measure)
    yield "ZONOS2 matrix", _apart(matrix.measure_zonos2)


async def artifacts(model: Path) -> Results:
    for scheme, flags in [("channel", []), ("static", ["--patches", "2"])]:
        folder = model.with_name(scheme)
        if not folder.exists():
            _quantize(model, folder, "--scheme", scheme, *flags)
        yield f"{scheme} artifact", await served.precision(folder) | served.peak_allocation(folder)


async def distances(model: Path) -> Results:
    outliers = _apart(write_random_model, model.with_name("outliers"), None, True)
    yield "accuracy", _apart(accuracy.distances_from_float32, outliers)
    for card in ("", *CARDS):
        yield f"check at load, {card or 'this GPU'}", _apart(accuracy.check_margins, outliers, card)


async def solvers(model: Path) -> Results:
    yield "demo model", _apart(accuracy.solver_distances)


async def word_errors(model: Path) -> Results:
    with tempfile.TemporaryDirectory() as folder:
        for path in words.PATHS:
            await words.record(path, Path(folder))
        for scheme in ("channel", "static"):
            _quantize("demo", artifact := Path(folder, scheme), "--scheme", scheme)
            await words.record("FP8", Path(folder), artifact, f"{scheme} folder")
        yield "demo model", words.word_error_rates(Path(folder))


async def on_cpu(model: Path) -> Results:
    for quantization in ("int8", "int4-lm", "none"):
        yield f"vox8 {quantization}", _apart(cpu.ours, model, quantization)
    if all(peer := [os.environ.get(name) for name in cpu.PEER_VARIABLES]):
        yield "VoxCPM.cpp", _apart(cpu.voxcpm_cpp, *peer)
    else:
        print(f"not timed: VoxCPM.cpp, which needs {' and '.join(cpu.PEER_VARIABLES)}", file=sys.stderr)
    for dtype in ("bfloat16", "float32"):  # The first is its default.
        yield f"voxcpm {dtype}", {"CPU, s a patch": _apart(cpu.upstream, model, dtype)}


async def cpu_distances(model: Path) -> Results:
    outliers = _apart(write_random_model, model.with_name("outliers"), None, True)
    exact = _apart(cpu.trace, outliers, "none")
    for quantization in ("int8", "int4-lm"):
        distance = cpu.percent_away(_apart(cpu.trace, outliers, quantization, exact).patches, exact.patches)
        yield "accuracy", {f"vox8 {quantization} on a CPU, % from float32": distance}


async def cpu_word_errors(model: Path) -> Results:
    with tempfile.TemporaryDirectory() as folder:
        for path in words.CPU_PATHS:
            await words.record(path, Path(folder))
        yield "demo model", words.word_error_rates(Path(folder))


_SPEED = peers, one_stream, many_streams, interfaces, reloading, file_commands, artifacts, second_family, on_cpu
_AGENTS = agent_fronts, word_times, word_times_on_cpu, word_accuracy
_ALL = (
    *_SPEED,
    mixed_traffic,
    without_kernels,
    tuning,
    solvers,
    *_AGENTS,
    distances,
    word_errors,
    audiobook,
    cpu_distances,
    cpu_word_errors,
)
PARTS = {part.__name__: part for part in _ALL}


def _quantize(*arguments: str | Path) -> None:
    subprocess.run([sys.executable, "-m", "vox8", "quantize", *arguments], check=True)


def _apart(function: Callable[..., Result], *arguments: object) -> Result:
    """In a process of its own, so that this one never holds the GPU."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


async def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument(
        "--work", type=Path, default=Path("build/bench"), help="holds 16 GB of weights, and the results"
    )
    args = parser.parse_args()
    model, results = args.work / "full", dict[str, Figures]()
    if not (model / "model.safetensors").exists():
        _apart(write_random_model, model)
    os.environ["XDG_DATA_HOME"] = str(args.work.resolve())  # for the speakers that the runs make
    gc.freeze()  # This is the client: a collection that walks torch's objects would count as the server's time.
    for part in args.parts:
        async for system, figures in PARTS[part](model):
            results.setdefault(system, {}).update(figures)
            print(*(f"{system}: {name} = {value:.4g}" for name, value in figures.items()), sep="\n", flush=True)
            (args.work / "results.json").write_text(json.dumps(results, indent=1) + "\n")


if __name__ == "__main__":
    asyncio.run(main())
