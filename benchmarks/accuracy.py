"""How far each precision is from float32 at full size, teacher-forced, on weights with planted outliers."""

import gc
import logging
import re
from collections.abc import Iterable
from itertools import product, repeat
from logging.handlers import BufferingHandler
from pathlib import Path

import numpy as np

from benchmarks.as_card import impersonate
from benchmarks.upstream import follow, load_upstream
from benchmarks.work import Figures, sentences
from vox8.eval.speed import TEXT
from vox8.models.interface import SegmentRequest, Trace
from vox8.models.registry import AnyLoadOptions, AnySpeechOptions, load_runner

_TAKE = SegmentRequest(TEXT, 0, AnySpeechOptions(max_steps=8))


def distances_from_float32(model: Path) -> Figures:
    """The mean over patches of the error's norm, as a percentage of the patch's."""
    teacher: Trace | None = None
    made = {}
    for name, quantization in [("vox8 BF16", "none"), ("vox8 FP8", "fp8")]:
        runner = load_runner(model, AnyLoadOptions(slots=1, quantization=quantization), AnySpeechOptions())
        if runner.info.fallback_reason:
            raise RuntimeError(runner.info.fallback_reason)
        traced = runner.trace(_TAKE, teacher)
        teacher, made[name] = teacher or traced, traced.patches
    for dtype in ("bfloat16", "float32"):
        gc.collect()
        made[f"voxcpm {dtype}"], _ = follow(
            load_upstream(model, dtype, "cuda"), teacher.patches, _TAKE.seed, target_text=TEXT
        )
    exact = made.pop("voxcpm float32")
    return {
        f"{name}, % from float32": float(
            np.mean(np.linalg.norm(patches - exact, axis=1) / np.linalg.norm(exact, axis=1))
        )
        * 100
        for name, patches in made.items()
    }


def check_margins(model: Path, card: str = "", **options: object) -> Figures:
    """The worst error of each stage of the check at load, as a percentage of that stage's tolerance."""
    if card:
        impersonate(card)
    log, heard = logging.getLogger("vox8"), BufferingHandler(10**6)
    log.setLevel(logging.DEBUG)
    log.addHandler(heard)
    if reason := load_runner(model, AnyLoadOptions().updated(options), AnySpeechOptions()).info.fallback_reason:
        raise RuntimeError(reason)
    figures: Figures = {}
    for stage, error, tolerance in (record.args for record in heard.buffer if "and may by" in record.msg):
        name = re.sub(r" (at|of|after) \d+ \w+", "", stage) + ", % of its tolerance"
        figures[name] = max(figures.get(name, 0), 100 * error / tolerance)
    return figures


def solver_distances() -> Figures:
    """On the demo model: the median patch's distance from the multistep solver's at 50 steps, teacher-forced."""
    runner = load_runner("demo", AnyLoadOptions(device="cpu", slots=1, quantization="none"), AnySpeechOptions())

    def traces(solver: str, steps: int, teachers: Iterable[Trace | None]) -> list[Trace]:
        options = AnySpeechOptions(max_steps=12, inference_timesteps=steps, solver=solver)
        takes = (SegmentRequest(text, seed, options) for seed, text in enumerate(sentences(8, 5)))
        return list(map(runner.trace, takes, teachers))

    converged, figures = traces("multistep", 50, repeat(None)), {}
    wanted = np.concatenate([trace.patches for trace in converged])
    for solver, steps in product(("euler", "multistep"), (8, 10, 20)):
        errors = np.concatenate([trace.patches for trace in traces(solver, steps, converged)]) - wanted
        figures[f"{solver}, {steps} steps, %"] = 100 * np.median(
            np.linalg.norm(errors, axis=1) / np.linalg.norm(wanted, axis=1)
        )
    return figures
