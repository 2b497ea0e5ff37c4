"""VoxCPM2 behind the runner interface: what each slot has read and said, and when it stops."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from vox8.errors import InvalidInput
from vox8.models.voxcpm2.prompt import WARM_UP_PATCHES, Prompt, PromptBuilder
from vox8.models.voxcpm2.steps import PatchRow, PromptPiece, Steps
from vox8.nn.device import memory_by_purpose, working_on
from vox8.runner import EncodedClip, Output, RunnerInfo, Samples, Take

_FEWEST_PATCHES = 4  # an earlier stop flag is ignored, as upstream ignores it
_NOTHING = Output(np.zeros(0, np.float32))


@dataclass
class _Progress:
    prompt: Prompt
    random: np.random.Generator  # the take's own, so that a batch never changes its noise
    read: int = 0  # prompt positions
    launched: int = 0  # patches

    @property
    def unread(self) -> int:
        return len(self.prompt.tokens) - self.read

    def next_row(self, slot: int) -> PatchRow:
        options, position = self.prompt.options, self.read + self.launched
        noise = self.random.standard_normal(self.prompt.patches.shape[1], np.float32) * np.float32(options.temperature)
        self.launched += 1
        return PatchRow(slot, position, noise, options.cfg_value, options.inference_timesteps)


class VoxCPM2Runner:
    def __init__(self, steps: Steps, prompts: PromptBuilder, info: RunnerInfo) -> None:
        self.steps, self.prompts, self.info = steps, prompts, info
        self._device = steps.model.device
        self._slots: dict[int, _Progress] = {}  # in order of arrival

    def encode_clip(self, samples: Samples) -> EncodedClip:
        """A reference is padded to whole patches at its end; a clip to continue, at its start."""
        patch = self.steps.model.config.samples_in_a_patch
        if len(samples) < WARM_UP_PATCHES * patch:
            raise InvalidInput(f"the clip is shorter than {WARM_UP_PATCHES * patch / self.info.clip_rate} s")
        padding = -len(samples) % patch
        with working_on(self._device):
            latents = self.steps.encode_clips(np.stack([np.pad(samples, (0, padding)), np.pad(samples, (padding, 0))]))
        return {"reference": latents[0], "continuation": latents[1]}

    def prepare(self, take: Take) -> Prompt:
        return self.prompts.build(take)

    def start(self, slot: int, prompt: Prompt) -> None:
        self._slots[slot] = _Progress(prompt, np.random.default_rng(prompt.seed))
        with working_on(self._device):
            self.steps.reset(slot, prompt)

    def step(self, slots: Sequence[int]) -> Callable[[], Sequence[Output]]:
        with working_on(self._device):
            self._read_prompts()
            speaking = {
                slot: take
                for slot in slots
                if not (take := self._slots[slot]).unread and take.launched < take.prompt.limit
            }
            if not speaking:
                return lambda: [_NOTHING] * len(slots)
            wait = self.steps.make_patches([take.next_row(slot) for slot, take in speaking.items()])
        launched = [(slot, take.prompt, take.launched) for slot, take in speaking.items()]

        def read() -> list[Output]:
            with working_on(self._device):
                results = wait()
            outputs = {
                slot: _output(row, prompt, count) for (slot, prompt, count), row in zip(launched, results, strict=True)
            }
            return [outputs.get(slot, _NOTHING) for slot in slots]

        return read

    def release(self, slot: int) -> None:
        self._slots.pop(slot, None)

    def memory(self) -> Mapping[str, int]:
        return memory_by_purpose(self._device, sum(tensor.nbytes for tensor in self.steps.state))

    def _read_prompts(self) -> None:
        """One bounded batch of positions a step, so that newcomers never starve the streams that are speaking."""
        pieces, room = [], self.steps.prefill_rows
        for slot, take in self._slots.items():
            if count := min(take.unread, room):
                pieces.append(PromptPiece(slot, take.prompt, range(take.read, take.read + count)))
                take.read += count
                room -= count
        if pieces:
            self.steps.read_prompts(pieces)


def _output(result: Samples, prompt: Prompt, patches: int) -> Output:
    samples = result[:-1].copy()  # A view would keep the whole batch alive for a slow reader.
    if result[-1] > 0 and patches >= _FEWEST_PATCHES:
        return Output(samples, "done")
    if patches == prompt.limit:
        return Output(samples, "done" if prompt.cut_by_caller else "runaway")
    return Output(samples)
