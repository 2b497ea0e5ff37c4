"""The demo model's word error rate on each path. Speaking and listening are apart, as they may be on two machines."""

import contextlib
from collections.abc import Mapping
from pathlib import Path
from unittest import mock

import numpy as np
import soxr

from benchmarks.work import Figures, sentences
from vox8.engine import Engine
from vox8.request import Request

_TEXTS = sentences(32, 8)
_RATE = 16000

# The engine's options, and how many requests are open at once.
PATHS: Mapping[str, tuple[dict[str, object], int]] = {
    "float32": ({"device": "cpu"}, 8),
    "FP8": ({}, 1),
    "FP8, 32 streams": ({"slots": 32}, 32),
    "FP8, RTX 30 kernels": ({}, 4),
    "BF16": ({"quantization": "none"}, 4),
    "optimize off": ({"optimize": False}, 8),
}


def record(path: str, folder: Path, model: str | Path = "demo", name: str | None = None) -> None:
    options, at_once = PATHS[path]
    with _as_an_rtx_30() if "RTX 30" in path else contextlib.nullcontext(), Engine(model, **options) as engine:
        if engine.info.fallback_reason:
            raise RuntimeError(engine.info.fallback_reason)
        requests = [
            Request(text, {"voice": "random", "instructions": ("a man", "a woman")[seed % 2], "seed": seed}, whole=True)
            for seed, text in enumerate(_TEXTS)
        ]
        takes = []
        for start in range(0, len(requests), at_once):
            for speech in [engine.submit(request) for request in requests[start : start + at_once]]:
                takes.append(soxr.resample(np.concatenate(list(speech)), speech.sample_rate, _RATE).astype(np.float16))
    np.savez_compressed(folder / f"{name or path}.npz", *takes)


def word_error_rates(folder: Path) -> Figures:
    from vox8.verify.listener import Listener

    listener, figures = Listener(), {}
    for file in sorted(folder.glob("*.npz")):
        heard = (listener.transcribe(take.astype(np.float32), _RATE) for take in np.load(file).values())
        errors, words = np.sum([listener.word_errors(*pair) for pair in zip(_TEXTS, heard, strict=True)], 0)
        figures[f"{file.stem}, % word errors"] = 100 * errors / words
    return figures


def _as_an_rtx_30() -> contextlib.AbstractContextManager[object]:
    from vox8.ops.triton.launch import Card

    return mock.patch.object(Card, "of", return_value=Card.named(86, 28))
