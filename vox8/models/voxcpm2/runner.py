"""VoxCPM2 behind the runner interface: each slot's noise, and the stop rule."""

from collections import deque
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np
import torch

from vox8.audio.pcm import Samples
from vox8.errors import InvalidInput
from vox8.models.batching import BatchedRunner, SlotProgress
from vox8.models.interface import NO_OUTPUT, ClipFeatures, RunnerInfo, SegmentRequest, StepOutput, Trace
from vox8.models.voxcpm2.executor import DecodeRow, Executor
from vox8.models.voxcpm2.prompt import WARM_UP_PATCHES, Prompt, PromptBuilder
from vox8.models.voxcpm2.voice_cache import VoiceCache
from vox8.runtime.device import working_on
from vox8.runtime.snapshot import Snapshot

_FEWEST_PATCHES = 4  # an earlier stop flag is ignored, as upstream ignores it
_PATCHES_A_DRAW = 32


@dataclass(kw_only=True)
class _Progress(SlotProgress):
    random: np.random.Generator  # the segment's own, so that a batch never changes its noise
    noise: deque[Samples] = field(default_factory=deque)  # drawn ahead, as each draw gives up the GIL
    moves: range  # of the schedule, for each patch
    unfinished: DecodeRow | None = None  # a patch that needs more moves than its decode step made

    def next_row(self, slot: int) -> DecodeRow:
        if self.unfinished:
            return self.unfinished._replace(slot=slot)
        options = self.prompt.options
        if not self.noise:
            drawn = self.random.standard_normal((_PATCHES_A_DRAW, self.prompt.patches.shape[1]), np.float32)
            self.noise.extend(drawn * np.float32(options.temperature))
        return DecodeRow(slot, self.position, self.noise.popleft(), options.cfg_value, self.moves)


class VoxCPM2Runner(BatchedRunner[_Progress]):
    executor: Executor

    def __init__(self, executor: Executor, prompts: PromptBuilder, info: RunnerInfo) -> None:
        super().__init__(executor, info)
        self.prompts, self._voices = prompts, VoiceCache(executor)

    def encode_clip(self, samples: Samples) -> ClipFeatures:
        """The clip's patches, padded at the end as a reference and at the start for continuation."""
        patch = self.executor.model.config.samples_in_a_patch
        if len(samples) < WARM_UP_PATCHES * patch:
            raise InvalidInput(f"the clip is shorter than {WARM_UP_PATCHES * patch / self.info.clip_rate} s")
        padding = -len(samples) % patch
        with working_on(self._device):
            latents = self.executor.encode_clips(
                np.stack([np.pad(samples, (0, padding)), np.pad(samples, (padding, 0))])
            )
        return {"reference": latents[0], "continuation": latents[1]}

    def prepare(self, segment: SegmentRequest) -> Prompt:
        return self.prompts.build(segment)

    def wait_until_nearly_done(self) -> None:
        """Until the solver has ended, which is about three quarters of a step."""
        with working_on(self._device):
            self.executor.branch.wait_for_fork()

    def trace(self, segment: SegmentRequest, teacher: Trace | None = None) -> Trace:
        """The segment's patches. With a `teacher`, each step goes on from the teacher's patch in place of its own.

        Free-running audio diverges at the first change of rounding, so only that way does a distance mean anything.
        It takes over the first slot, so no scheduler may be driving the runner.
        """
        executor, prompt = self.executor, self.prepare(segment)
        self.start(0, prompt)
        progress, patches, stops = self._slots[0], [], []
        with working_on(self._device):
            while progress.decoded < 0:
                self._prefill([0])
            for index in range(
                min(len(teacher.patches), executor.context - progress.position) if teacher else prompt.limit
            ):
                size = executor.load_rows([progress.next_row(0)])
                progress.position += 1
                for _ in progress.moves:
                    executor.solver_step(size)
                latents = executor.latents(size)[0].view(-1)
                patches.append(latents.to("cpu", copy=True).numpy())
                if teacher:
                    latents.copy_(torch.from_numpy(teacher.patches[index]))
                executor.commit_patch(size)
                stops.append(bool(executor.results(1)[0, -1] > 0))
                if stops[-1] and not teacher:
                    break
        self.release(0)
        return Trace(np.stack(patches), np.array(stops))

    def _new_progress(self, prompt: Prompt) -> _Progress:
        moves = self.executor.model.schedule.runs[prompt.options.solver, prompt.options.inference_timesteps]
        return _Progress(prompt, len(prompt.tokens), random=np.random.default_rng(prompt.seed), moves=moves)

    def _open(self, slot: int, progress: _Progress) -> int:
        progress.prompt, progress.position, spent = self._voices.open(slot, progress.prompt)
        return spent

    def _decode(self, decoding: Mapping[int, _Progress]) -> Callable[[], list[StepOutput]]:
        """A row that asks for more solver steps than the others spreads them over several decode steps."""
        executor, rows = self.executor, [progress.next_row(slot) for slot, progress in decoding.items()]
        fewest = min(len(progress.moves) for progress in decoding.values())
        moves = min(max(len(row.moves) for row in rows), max(executor.usual_moves, fewest))
        wait, launched = executor.decode_step(rows, moves), []
        for index, (row, progress) in enumerate(zip(rows, decoding.values(), strict=True)):
            if rest := row.moves[moves:]:
                progress.unfinished = row._replace(moves=rest, carried=Snapshot(executor.solver_views(index)))
            else:
                progress.unfinished, progress.position = None, progress.position + 1
            launched.append(None if rest else (progress.prompt, progress.decoded))

        def read() -> list[StepOutput]:
            # Each numpy call on a row would give up the GIL, and then wait to get it back from the event loop.
            results = wait()
            stops, finite = (results[:, -1] > 0).tolist(), np.isfinite(results.sum(1)).tolist()
            rows = zip(results[:, :-1], stops, finite, strict=True)
            return [_output(*row, *each) if each else NO_OUTPUT for row, each in zip(rows, launched, strict=True)]

        return read


def _output(row: Samples, stops: bool, finite: bool, prompt: Prompt, patches: int) -> StepOutput:
    samples = np.frombuffer(bytearray(row.data), np.float32)  # A view would keep the whole batch alive.
    if stops and patches >= _FEWEST_PATCHES:
        return StepOutput(samples, "done", finite)
    if patches == prompt.limit:
        return StepOutput(samples, "done" if prompt.cut_by_caller else "runaway", finite)
    return StepOutput(samples, None, finite)
