"""ZONOS2 behind the runner interface: each slot's frames, their decoding, and the stop rule."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
import torch

from vox8.audio.pcm import Samples
from vox8.models.batching import BatchedRunner, SlotProgress
from vox8.models.interface import NO_OUTPUT, SPEAKER_VECTOR, ClipFeatures, RunnerInfo, SegmentRequest, StepOutput
from vox8.models.zonos2.executor import Executor
from vox8.models.zonos2.frames import Frames
from vox8.models.zonos2.prompt import Prompt, build_prompt
from vox8.models.zonos2.speaker import SpeakerEncoder
from vox8.runtime.device import working_on

_CODEC_STEPS = 5  # of the backbone, which last about as long as the codec takes over a window
_NOT_A_NUMBER = StepOutput(np.full(1, np.nan, np.float32))


@dataclass(kw_only=True)
class _Progress(SlotProgress):
    frames: Frames
    vocoding: list[Callable[[], Samples]] = field(default_factory=list)
    steps_to_wait: int = 0  # until those are collected
    ended: bool = False

    def collect(self) -> Samples:
        reads, self.vocoding = self.vocoding, []
        return np.concatenate([NO_OUTPUT.samples, *(read() for read in reads)])


class Zonos2Runner(BatchedRunner[_Progress]):
    executor: Executor

    def __init__(self, executor: Executor, encoder: SpeakerEncoder, info: RunnerInfo) -> None:
        super().__init__(executor, info)
        self.encoder = encoder

    def encode_clip(self, samples: Samples) -> ClipFeatures:
        with working_on(self._device):
            return {SPEAKER_VECTOR: self.encoder(torch.tensor(samples)).cpu().numpy()}

    def prepare(self, segment: SegmentRequest) -> Prompt:
        return build_prompt(segment, self.executor.context, self.executor.model.config.speaker_width)

    def _new_progress(self, prompt: Prompt) -> _Progress:
        return _Progress(prompt, len(prompt.rows) - 1, frames=Frames(prompt.limit))

    def _decode(self, decoding: Mapping[int, _Progress]) -> Callable[[], list[StepOutput]]:
        wait = self.executor.decode_step(list(decoding), [progress.position for progress in decoding.values()])
        for progress in decoding.values():
            progress.position += 1
        return lambda: [self._output(*each) for each in zip(decoding.values(), wait().tolist(), strict=True)]

    def _output(self, progress: _Progress, codes: list[int]) -> StepOutput:
        """A window's audio is collected some steps after its launch, so that the backbone never waits for it."""
        if progress.ended:
            return NO_OUTPUT
        if min(codes) < 0:
            progress.ended = True
            return _NOT_A_NUMBER
        frames = progress.frames
        frames.add(codes)
        progress.steps_to_wait -= 1
        for window in frames.windows():
            progress.vocoding.append(self.executor.vocode_window(*window))
            progress.steps_to_wait = _CODEC_STEPS
        if not frames.finished:
            return NO_OUTPUT if progress.steps_to_wait else StepOutput(progress.collect())
        progress.ended = True
        stopped = frames.end is not None or progress.prompt.cut_by_caller
        return StepOutput(progress.collect(), "done" if stopped else "runaway")
