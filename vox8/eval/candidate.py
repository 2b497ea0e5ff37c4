"""Running one candidate of a comparison in a process of its own, so that its memory and start-up are its own."""

import multiprocessing
import re
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from tqdm import tqdm

from vox8.audio.clip import read_clip
from vox8.audio.pcm import Samples
from vox8.engine.engine import Engine
from vox8.errors import DeviceLost, SynthesisError
from vox8.models.interface import RunnerInfo, SegmentRequest, Trace
from vox8.quant.policy import ReferenceAudio
from vox8.request import Request


class Candidate(NamedTuple):
    """A model with its options."""

    label: str
    folder: Path
    options: Mapping[str, object]


class Utterance(NamedTuple):
    text: str
    seed: int


class Generated(NamedTuple):
    samples: Samples  # empty if the take failed
    first_audio: float  # seconds from the request
    seconds: float
    failure: str = ""


@dataclass(frozen=True)
class CandidateRun:
    info: RunnerInfo
    sample_rate: int
    load_seconds: float
    peak_host_bytes: int
    gpu_bytes: tuple[int, int] | None  # allocated once loaded, and at the peak
    takes: list[Generated]
    traces: list[Trace] | None  # None where teacher forcing does not apply


def run_candidate(
    side: Candidate, lines: Sequence[Utterance], clip: ReferenceAudio | None, teacher: CandidateRun | None = None
) -> CandidateRun:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        try:
            return process.submit(_run_candidate, side, lines, clip, teacher).result()
        except BrokenProcessPool:
            raise SynthesisError(f"the process that ran {side.label} died, perhaps for lack of memory") from None


def _run_candidate(
    side: Candidate, lines: Sequence[Utterance], clip: ReferenceAudio | None, teacher: CandidateRun | None
) -> CandidateRun:
    start = time.perf_counter()
    with Engine(side.folder, **side.options) as engine:
        load_seconds = time.perf_counter() - start
        loaded = _on_any_gpu("current")
        _speak(engine, lines[0], clip)  # The first request encodes the clip, and pays for whatever is built late.
        takes = [_speak(engine, line, clip) for line in tqdm(lines, desc=f"Speaking with {side.label}", unit="take")]
    # Unlike getrusage's figure, this one does not start from the parent process's.
    host = 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])
    gpu = (loaded, _on_any_gpu("peak")) if loaded else None
    rate = engine.defaults.sample_rate or engine.info.sample_rate
    return CandidateRun(engine.info, rate, load_seconds, host, gpu, takes, _traces(engine, lines, clip, teacher))


def _on_any_gpu(figure: str) -> int:
    cards = range(torch.cuda.device_count() if torch.cuda.is_initialized() else 0)
    return sum(torch.cuda.memory_stats(card).get(f"allocated_bytes.all.{figure}", 0) for card in cards)


def _speak(engine: Engine, line: Utterance, clip: ReferenceAudio | None) -> Generated:
    """Speaks one line with no retry, which would hide the very failures that are being counted."""
    voice = {"ref_text": clip.transcript} if clip else {"voice": "random"}
    request = Request(line.text, {"seed": line.seed, "retry_badcase": False} | voice, clip.audio if clip else None)
    start = time.perf_counter()
    try:
        arrivals, chunks = zip(*((time.perf_counter() - start, chunk) for chunk in engine.submit(request)), strict=True)
    except DeviceLost:
        raise
    except SynthesisError as error:
        return Generated(np.zeros(0, np.float32), 0, 0, str(error))
    return Generated(np.concatenate(chunks), arrivals[0], arrivals[-1])


def _traces(
    engine: Engine, lines: Sequence[Utterance], clip: ReferenceAudio | None, teacher: CandidateRun | None
) -> list[Trace] | None:
    """Teacher-forced traces, where the family has them. Patches mean the same to two models only with one vocoder."""
    runner = engine.runner
    if not hasattr(runner, "trace"):
        return None
    if teacher and (teacher.traces is None or teacher.info.clip_encoder != engine.info.clip_encoder):
        return None
    encoded = runner.encode_clip(read_clip(clip.audio, engine.info.clip_rate).samples) if clip else None
    references = teacher.traces if teacher and teacher.traces else [None] * len(lines)
    return [
        runner.trace(SegmentRequest(line.text, line.seed, engine.defaults, clip=encoded), reference)
        for line, reference in zip(tqdm(lines, desc="Teacher forcing", unit="take"), references, strict=True)
    ]
