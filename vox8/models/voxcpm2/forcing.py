"""Teacher forcing. Free-running takes part ways at the first change of rounding, and then no distance means anything.

So a pupil gets the teacher's noise and, after each patch, goes on from the teacher's patch in place of its own.
"""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from vox8.models.voxcpm2.runner import VoxCPM2Runner
from vox8.models.voxcpm2.steps import PatchRow, PromptPiece
from vox8.nn.device import working_on
from vox8.runner import Take


class Trace(NamedTuple):
    patches: NDArray[np.float32]  # [patches, values]: what the model itself made of each step
    stops: NDArray[np.bool_]  # [patches]: whether it would have made that one the last


def trace(runner: VoxCPM2Runner, take: Take, teacher: Trace | None = None) -> Trace:
    """Takes over the runner's first slot, so no scheduler may be driving it."""
    steps, prompt, options = runner.steps, runner.prepare(take), take.options
    random, length = np.random.default_rng(take.seed), len(prompt.tokens)
    patches, stops = [], []
    with working_on(steps.model.device):
        steps.reset(0, prompt)
        for start in range(0, length, steps.prefill_rows):
            steps.read_prompts([PromptPiece(0, prompt, range(start, min(start + steps.prefill_rows, length)))])
        for index in range(min(len(teacher.patches), steps.context - length) if teacher else prompt.limit):
            noise = random.standard_normal(prompt.patches.shape[1], np.float32) * np.float32(options.temperature)
            size = steps.load_rows([PatchRow(0, length + index, noise, options.cfg_value, options.inference_timesteps)])
            for _ in steps.model.schedule.runs[options.inference_timesteps]:
                steps.refine(size)
            latents = steps.latents(size)[0].view(-1)
            patches.append(latents.to("cpu", copy=True).numpy())
            if teacher:
                latents.copy_(torch.from_numpy(teacher.patches[index]))
            steps.finish(size)
            stops.append(bool(steps.results(1)[0, -1] > 0))
            if stops[-1] and not teacher:
                break
    return Trace(np.stack(patches), np.array(stops))
