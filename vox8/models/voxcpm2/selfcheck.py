"""Checking the tuned path against the plain one, on the loaded weights and the actual card.

Free-running audio diverges under any change of rounding, so each stage starts from the plain path's state. Every
captured size is checked, because each has its own tiles.
"""

import functools
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from vox8.models.voxcpm2.prompt import Prompt, PromptBuilder
from vox8.models.voxcpm2.steps import PatchRow, PromptPiece, Steps
from vox8.nn.tuning import Disagreement, require_close
from vox8.runner import Take

CONTEXT = 192  # positions that the check uses: more than one program of the attention takes
_CLIP_PATCHES = 10  # more than one chunk of the clip encoder, and most of the prompt
# Of a row's norm, where a wrong kernel gives 1 or more. Rounding and the quantiser's flipped levels give up to 0.1, and
# up to 0.35 where calibrated scales make both paths round every product's input, each in its own way.
_TOLERANCE, _STATIC_TOLERANCE = 0.3, 0.6

Compare = Callable[[str, Tensor, Tensor], object]


def check(tuned: Steps, plain: Steps, prompts: PromptBuilder, solver_steps: int) -> None:
    static = any(linear.input_scale is not None for linear in plain.model.weights.quantizable())
    compare = functools.partial(require_close, tolerance=_STATIC_TOLERANCE if static else _TOLERANCE)
    seconds = np.arange(_CLIP_PATCHES * plain.model.config.samples_in_a_patch, dtype=np.float32) / 16000
    hum = sum(
        np.sin(2 * np.pi * harmonic * (110 + 30 * seconds) * seconds) / (6 * harmonic) for harmonic in range(1, 9)
    )
    clips = np.stack([hum, np.flip(hum)])
    latents = plain.encode_clips(clips)
    compare("the clip encoder", torch.from_numpy(tuned.encode_clips(clips)), torch.from_numpy(latents))
    prompt = prompts.build(Take("Hello", 0, clip={"reference": latents[0], "continuation": latents[1]}, mode="both"))
    _check_prompts(tuned, plain, prompt, compare)
    _check_patches(tuned, plain, prompt, solver_steps, compare)
    _check_long_prompt(tuned, plain, prompt, solver_steps, compare)


def _check_prompts(tuned: Steps, plain: Steps, prompt: Prompt, compare: Compare) -> None:
    """Leaves the prompt in every slot."""
    whole = range(len(prompt.tokens))
    for steps in (tuned, plain):
        steps.reset(0, prompt)
    compare("the vocoder's warm-up", tuned.state.vocoder_history[:1], plain.state.vocoder_history[:1])
    plain.read_prompts([PromptPiece(0, prompt, whole)])
    for size in tuned.prefill.sizes:
        tuned.state.flow_context.zero_()
        tuned.read_prompts([PromptPiece(0, prompt, whole)] * (size // len(whole)))
        compare(f"reading {size} positions", tuned.state.flow_context[0], plain.state.flow_context[0])
    for slot in range(1, tuned.slots):
        tuned.read_prompts([PromptPiece(slot, prompt, whole)])


def _check_patches(tuned: Steps, plain: Steps, prompt: Prompt, solver_steps: int, compare: Compare) -> None:
    noise = np.random.default_rng(0).standard_normal(prompt.patches.shape[1], np.float32)
    rows = [PatchRow(slot, len(prompt.tokens), noise, 2.0, solver_steps) for slot in range(tuned.slots)]
    context, history = plain.state.flow_context[0].clone(), plain.state.vocoder_history[0].clone()
    plain.load_rows(rows[:1])
    start = plain.latents(1).clone()
    plain.refine(1)
    move = (plain.latents(1) - start).flatten(1)
    spoken = start.new_tensor(prompt.patches[-1]).view_as(start)
    plain.latents(1).copy_(spoken)
    plain.finish(1)

    def rewind(size: int) -> None:
        tuned.state.flow_context[:], tuned.state.vocoder_history[:] = context, history
        tuned.load_rows(rows[:size])

    for size in tuned.patch.sizes:
        rewind(size)
        tuned.refine(size)
        compare(f"the solver at {size} streams", (tuned.latents(size) - start).flatten(1), move)
        tuned.latents(size).copy_(spoken)
        tuned.finish(size)
        compare(f"the vocoder at {size} streams", tuned.results(size)[:, :-1], plain.results(1)[:, :-1])
        compare(f"the LMs at {size} streams", tuned.state.flow_context[:size], plain.state.flow_context[:1])

        # A step as it is served runs the same kernels as its pieces, so any difference is a race.
        rewind(size)
        served = torch.from_numpy(tuned.make_patches(rows[:size])()[:, :-1]), tuned.state.flow_context[:size].clone()
        rewind(size)
        for piece in [*[tuned.refine] * len(tuned.model.schedule.runs[solver_steps]), tuned.finish]:
            piece(size)
        if not all(map(torch.equal, served, (tuned.results(size)[:, :-1].cpu(), tuned.state.flow_context[:size]))):
            raise Disagreement(f"a patch at {size} streams does not repeat")


def _check_long_prompt(tuned: Steps, plain: Steps, prompt: Prompt, solver_steps: int, compare: Compare) -> None:
    length = min(tuned.context, CONTEXT) - 1
    spoken, repeated = prompt.patches[-1], np.arange(length) % len(prompt.tokens)
    prompt = replace(prompt, tokens=prompt.tokens[repeated], patches=prompt.patches[repeated])
    plain.read_prompts([PromptPiece(0, prompt, range(length))])
    tuned.state.base_cache[:, :length] = plain.state.base_cache[:, :length]
    tuned.state.residual_cache[:, :length] = plain.state.residual_cache[:, :length]
    for steps in (tuned, plain):
        steps.finish(steps.load_rows([PatchRow(0, length, spoken, 2.0, solver_steps)]))
    compare(f"the LMs after {length} positions", tuned.state.flow_context[0], plain.state.flow_context[0])
