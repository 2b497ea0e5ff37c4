"""One stream on the CPU: time, memory and distance from float32. Call each function in a process of its own."""

import os
import re
import resource
import subprocess
import tempfile
from collections.abc import Iterator
from itertools import islice, pairwise
from pathlib import Path
from statistics import median
from time import perf_counter

import numpy as np
import torch
from numpy.typing import NDArray

from benchmarks.upstream import load_upstream
from benchmarks.work import PATCH_SAMPLES, Figures
from vox8.engine.engine import Engine
from vox8.eval.speed import TEXT
from vox8.models.interface import SegmentRequest, Trace
from vox8.models.registry import AnyLoadOptions, AnySpeechOptions, load_runner

PEER_VARIABLES = "VOXCPM_CPP", "VOXCPM_CPP_MODEL"  # its built `voxcpm_tts`, and a GGUF file of the same weights

_PATCHES = 16
_RUNS = 3


def ours(model: Path, quantization: str) -> Figures:
    start = perf_counter()
    with Engine(model, device="cpu", quantization=quantization) as engine:
        figures = {"CPU, s to load": perf_counter() - start, "CPU, GB at the peak of loading": _gigabytes("VmHWM")}
        if engine.info.fallback_reason:
            raise RuntimeError(engine.info.fallback_reason)
        runs = []
        for seed in range(1 + _RUNS):
            start = perf_counter()
            with engine.say(TEXT, voice="random", seed=seed, max_steps=_PATCHES) as speech:
                arrivals = [(perf_counter() - start, len(chunk) / PATCH_SAMPLES) for chunk in speech]
            (first, early), (last, _) = arrivals[0], arrivals[-1]
            if round(made := sum(patches for _, patches in arrivals)) != _PATCHES:
                raise RuntimeError(f"{made} patches were made")
            runs.append((last, first, (last - first) / (made - early)))
        names = f"s for {_PATCHES} patches", "s to first audio", "s a patch"
        return figures | {
            **{f"CPU, {name}": float(value) for name, value in zip(names, np.median(runs[1:], 0), strict=True)},
            f"CPU, s for the first {_PATCHES} patches": runs[0][0],
            "CPU, GB resident": _gigabytes("VmRSS"),
        }


def voxcpm_cpp(program: str, model: str) -> Figures:
    """By its own clock, which leaves loading out. It speaks once in a process, so every run is a first one."""
    fixed = {"VOXCPM_BENCHMARK_DECODE_STEPS": str(_PATCHES), "VOXCPM_BENCHMARK_IGNORE_STOP": "1"}
    command = [program, "--model-path", model, "--text", TEXT, "--inference-timesteps", "10", "--cfg-value", "2"]
    command += ["--backend", "cpu", "--threads", str(torch.get_num_threads())]
    with tempfile.TemporaryDirectory() as folder:
        command += ["--output", str(Path(folder, "out.wav"))]
        logs = [
            subprocess.run(command, env=os.environ | fixed, capture_output=True, text=True, check=True).stderr
            for _ in range(_RUNS)
        ]
    total, patch = (
        median(float(re.findall(pattern, log)[-1]) for log in logs)
        for pattern in (r"Total: +([\d.]+)", r"([\d.]+) s/it")
    )
    return {
        f"CPU, s for the first {_PATCHES} patches": total,
        "CPU, s a patch without the vocoder": patch,
        "CPU, GB at the peak": resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9,
    }


def upstream(model: Path, dtype: str) -> float:
    return _between(load_upstream(model, dtype, "cpu").generate_streaming(target_text=TEXT))


def trace(model: Path, quantization: str, teacher: Trace | None = None) -> Trace:
    runner = load_runner(model, AnyLoadOptions(device="cpu", slots=1, quantization=quantization), AnySpeechOptions())
    if runner.info.fallback_reason:
        raise RuntimeError(runner.info.fallback_reason)
    return runner.trace(SegmentRequest(TEXT, 0, AnySpeechOptions(max_steps=8)), teacher)


def percent_away(patches: NDArray[np.float32], exact: NDArray[np.float32]) -> float:
    """The mean over patches of the error's norm, as a percentage of the patch's."""
    return 100 * float(np.mean(np.linalg.norm(patches - exact, axis=1) / np.linalg.norm(exact, axis=1)))


def _between(chunks: Iterator[object]) -> float:
    return median(b - a for a, b in pairwise([perf_counter() for _ in islice(chunks, 8)]))


def _gigabytes(field: str) -> float:
    """Of this process, with its libraries and mapped files."""
    return int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e9
