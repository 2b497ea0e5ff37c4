"""ZONOS2 behind the runner interface: what each slot has read and drawn, and when it stops."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch

from vox8.models.zonos2.frames import Frames
from vox8.models.zonos2.prompt import Prompt, build_prompt
from vox8.models.zonos2.speaker import SpeakerEncoder
from vox8.models.zonos2.steps import PromptPiece, Steps
from vox8.nn.device import memory_by_purpose, working_on
from vox8.runner import SPEAKER_VECTOR, EncodedClip, Output, RunnerInfo, Samples, Take

_CODEC_STEPS = 5  # of the backbone, which last about as long as the codec takes over a window
_NOTHING = Output(np.zeros(0, np.float32))
_NOT_A_NUMBER = Output(np.full(1, np.nan, np.float32))


@dataclass
class _Progress:
    prompt: Prompt
    frames: Frames
    position: int = 0  # of the next row to read
    decoding: list[Callable[[], Samples]] = field(default_factory=list)
    steps_to_wait: int = 0  # until those are collected
    ended: bool = False

    @property
    def unread(self) -> int:
        """Of the prompt, before its last row. Below zero, it counts the rows that have been launched."""
        return len(self.prompt.rows) - 1 - self.position

    def collect(self) -> Samples:
        reads, self.decoding = self.decoding, []
        return np.concatenate([_NOTHING.samples, *(read() for read in reads)])


class Zonos2Runner:
    def __init__(self, steps: Steps, encoder: SpeakerEncoder, info: RunnerInfo) -> None:
        self.steps, self.encoder, self.info = steps, encoder, info
        self._device = steps.model.device
        self._slots: dict[int, _Progress] = {}  # in order of arrival

    def encode_clip(self, samples: Samples) -> EncodedClip:
        with working_on(self._device):
            return {SPEAKER_VECTOR: self.encoder(torch.tensor(samples)).cpu().numpy()}

    def prepare(self, take: Take) -> Prompt:
        return build_prompt(take, self.steps.context, self.steps.model.config.speaker_width)

    def start(self, slot: int, prompt: Prompt) -> None:
        self._slots[slot] = _Progress(prompt, Frames(prompt.limit))
        with working_on(self._device):
            self.steps.reset(slot, prompt)

    def step(self, slots: Sequence[int]) -> Callable[[], Sequence[Output]]:
        with working_on(self._device):
            self._read_prompts()
            speaking = {slot: take for slot in slots if -(take := self._slots[slot]).prompt.limit < take.unread <= 0}
            if not speaking:
                return lambda: [_NOTHING] * len(slots)
            wait = self.steps.draw(list(speaking), [take.position for take in speaking.values()])
        for take in speaking.values():
            take.position += 1

        def read() -> list[Output]:
            with working_on(self._device):
                rows = zip(speaking.items(), wait().tolist(), strict=True)
                outputs = {slot: self._output(take, row) for (slot, take), row in rows}
            return [outputs.get(slot, _NOTHING) for slot in slots]

        return read

    def release(self, slot: int) -> None:
        self._slots.pop(slot, None)

    def memory(self) -> Mapping[str, int]:
        return memory_by_purpose(self._device, self.steps.cache.nbytes)

    def _read_prompts(self) -> None:
        """One bounded batch of positions a step, so that newcomers never starve the streams that are speaking."""
        pieces, room = [], self.steps.prefill_rows
        for slot, take in self._slots.items():
            if (count := min(take.unread, room)) > 0:
                pieces.append(PromptPiece(slot, take.prompt, range(take.position, take.position + count)))
                take.position += count
                room -= count
        if pieces:
            self.steps.read_prompts(pieces)

    def _output(self, take: _Progress, row: list[int]) -> Output:
        """A window's audio is collected some steps after its launch, so that the backbone never waits for it."""
        if take.ended:
            return _NOTHING
        if min(row) < 0:
            take.ended = True
            return _NOT_A_NUMBER
        frames = take.frames
        frames.add(row)
        take.steps_to_wait -= 1
        for window in frames.windows():
            take.decoding.append(self.steps.decode(*window))
            take.steps_to_wait = _CODEC_STEPS
        if not frames.finished:
            return _NOTHING if take.steps_to_wait else Output(take.collect())
        take.ended = True
        stopped = frames.end is not None or take.prompt.cut_by_caller
        return Output(take.collect(), "done" if stopped else "runaway")
