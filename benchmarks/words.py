"""The demo model's word error rate on each path. Speaking and listening are apart, as they may be on two machines."""

import asyncio
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soxr

from benchmarks.as_card import CARDS
from benchmarks.client import backend
from benchmarks.work import Figures, sentences
from vox8.serve.grpc import wire

_TEXTS = sentences(32, 8)
_RATE = 16000


class Setup(NamedTuple):
    options: tuple[str, ...] = ()
    at_once: int = 4  # open requests
    card: str = ""  # to impersonate


CPU_PATHS: Mapping[str, Setup] = {
    "float32": Setup(("device:cpu", "quantization:none"), 8),
    "8 bits": Setup(("device:cpu", "quantization:int8"), 8),
    "4-bit LMs": Setup(("device:cpu", "quantization:int4-lm"), 8),
}
PATHS: Mapping[str, Setup] = {
    "FP8": Setup(at_once=1),
    "FP8, 32 streams": Setup(("slots:32",), 32),
    **{f"FP8, as an {card}": Setup(card=card) for card in CARDS},
    "FP8 LMs": Setup(("quantization:fp8-lm",)),
    "BF16": Setup(("quantization:none",)),
    "optimize off": Setup(("optimize:false",), 8),
}


async def record(path: str, folder: Path, model: str | Path = "demo", name: str | None = None) -> None:
    """Through the gRPC backend, which must not have fallen back."""
    options, at_once, card = {**PATHS, **CPU_PATHS}[path]
    room = asyncio.Semaphore(at_once)
    async with backend(model, *options, program="benchmarks.as_card" if card else "vox8", VOX8_AS_CARD=card) as server:

        async def speak(seed: int, text: str) -> np.ndarray:
            params = {"voice": "random", "instructions": ("a man", "a woman")[seed % 2], "seed": str(seed)}
            async with room:
                replies = [reply async for reply in server.stub.TTSStream(wire.TTSRequest(text=text, params=params))]
            samples = np.frombuffer(b"".join(reply.audio for reply in replies), "<i2") / np.float32(2**15)
            return soxr.resample(samples, 48000, _RATE).astype(np.float16)

        takes = await asyncio.gather(*(speak(*numbered) for numbered in enumerate(_TEXTS)))
    np.savez_compressed(folder / f"{name or path}.npz", *takes)


def word_error_rates(folder: Path) -> Figures:
    from vox8.eval.transcriber import Transcriber

    transcriber, figures = Transcriber(), {}
    for file in sorted(folder.glob("*.npz")):
        heard = (transcriber.transcribe(take.astype(np.float32), _RATE) for take in np.load(file).values())
        errors, words = np.sum([transcriber.word_errors(*pair) for pair in zip(_TEXTS, heard, strict=True)], 0)
        figures[f"{file.stem}, % word errors"] = 100 * errors / words
    return figures
