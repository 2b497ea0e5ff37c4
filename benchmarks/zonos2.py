"""ZONOS2 at the published size. Speeds are from submitting 12 s segments to their last sample, codec included."""

from collections.abc import Iterator
from statistics import median
from time import perf_counter
from typing import NamedTuple

import numpy as np
import torch

from benchmarks.random_zonos2 import random_runner
from benchmarks.work import Figures
from vox8.audio.pcm import Samples
from vox8.engine.scheduler import Scheduler
from vox8.models.interface import SPEAKER_VECTOR, SegmentRequest
from vox8.models.registry import AnyLoadOptions, AnySpeechOptions
from vox8.models.zonos2 import selfcheck
from vox8.models.zonos2.config import FRAME_SAMPLES
from vox8.models.zonos2.runner import Zonos2Runner
from vox8.runtime.memory import release_memory

_TEXT = "The quick brown fox jumps over the lazy dog. " * 4


class Spoken(NamedTuple):
    pace: float  # frames a second, for each stream
    first: float  # seconds to the last stream's first audio
    audio: Samples  # of the first stream


def speak(runner: Zonos2Runner, streams: int, steps: int = 75) -> Spoken:
    scheduler, voices = Scheduler(runner, 0), np.random.default_rng(0).standard_normal((streams, 2048), np.float32)
    options = AnySpeechOptions(max_steps=steps)
    takes = [SegmentRequest(_TEXT, seed, options, clip={SPEAKER_VECTOR: voice}) for seed, voice in enumerate(voices)]
    began = perf_counter()
    jobs = [scheduler.submit(scheduler.admit(), runner.prepare(take)) for take in takes]
    jobs[-1].request.wakeup.wait()
    first = perf_counter() - began
    for job in jobs:
        while not job.ended:
            job.request.wakeup.wait()
    seconds = perf_counter() - began
    scheduler.close()
    for slot in range(streams):
        runner.release(slot)
    if errors := [job.error for job in jobs if job.error]:
        raise errors[0]
    frames = min(sum(map(len, job.chunks)) for job in jobs) / FRAME_SAMPLES
    return Spoken(frames / seconds, first, np.concatenate(jobs[0].chunks))


def speeds(runner: Zonos2Runner) -> Iterator[Figures]:
    alone = [speak(runner, 1) for _ in range(3)]
    yield {"one stream, frames/s": median(each.pace for each in alone)}
    yield {"first audio, ms": median(each.first for each in alone) * 1e3}
    for streams in (4, 16):
        yield {f"{streams} streams, frames/s each": speak(runner, streams).pace}
    runner.executor.decode_step(range(16), [300] * 16)()  # The streams ended apart, so their last steps were not full.
    yield {"experts a layer at 16 streams": np.mean([len(chosen[:16].unique()) for chosen in runner.executor.chosen])}
    errors = selfcheck.check_backbone(runner.executor, 330)
    yield {"tuned against plain, worst % of a row's logits": errors.logits * 100}


def footprints() -> Iterator[Figures]:
    """With the default slots all speaking, and the longest clip."""
    takes = []
    for name, options in [("resident", AnyLoadOptions()), ("expert_cache:128", AnyLoadOptions(expert_cache=128))]:
        release_memory()
        torch.cuda.reset_peak_memory_stats()
        runner = random_runner(options)
        takes.append(speak(runner, 1, 6))
        speak(runner, runner.info.slots, 2)
        runner.encode_clip(np.random.default_rng(0).uniform(-1, 1, 30 * runner.info.clip_rate).astype(np.float32))
        yield {f"{name}, peak reserved GB": torch.cuda.max_memory_reserved() / 1e9}
        del runner
    yield {"expert_cache:128, frames/s": takes[1].pace}
    yield {"expert_cache:128, largest difference in the audio": float(np.abs(takes[0].audio - takes[1].audio).max())}


def measure() -> Figures:
    parts = [*speeds(random_runner(AnyLoadOptions(slots=16))), *footprints()]
    return {name: value for figures in parts for name, value in figures.items()}
