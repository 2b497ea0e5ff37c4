"""Checking the tuned path against the plain one, on the loaded weights and the actual GPU.

Rounding turns a near-tie in a router into another expert, and then everything differs. So the plain path is made to
follow the tuned one's choices, and each of those must be all but its own best. Every size is checked.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from vox8.models.batching import PrefillChunk
from vox8.models.zonos2.config import CODEBOOK_SIZE, CODEBOOKS, END_OF_AUDIO, TEXT_PAD
from vox8.models.zonos2.dac import Dac
from vox8.models.zonos2.executor import Executor
from vox8.models.zonos2.prompt import Prompt
from vox8.ops import sampling
from vox8.ops.moe import MoeOps
from vox8.runtime.tolerance import KernelMismatch, require_close, require_same_scale

# Shares of a row's norm. docs/zonos2.md has what right kernels give.
_TOLERANCE, _SCALE_TOLERANCE = 0.15, 0.05
_STOP_TOLERANCE = 0.3  # of a stream's nine end-of-audio logits, which are too few to show among the rest
_CODEC_TOLERANCE = 0.03
_REGRET = 0.02  # of probability, which a chosen expert may lack against the best one, on average
_POSITIONS = 200  # several blocks of the attention kernel
_DISTINCT_PROMPTS = 16  # streams with prompts of their own; the rest repeat these


class Errors(NamedTuple):
    """The worst error of each kind that the check met."""

    cache: float
    logits: float
    regret: float


class _ForcedRouting(MoeOps):
    """The plain ops, which keep the experts that they find in `chosen`, and note how much worse those are."""

    def __init__(self, dtype: torch.dtype) -> None:
        super().__init__(dtype)
        self.regrets: list[Tensor] = []

    def choose(self, merits: Tensor, chosen: Tensor) -> None:
        self.regrets.append((merits.topk(chosen.shape[1]).values - merits.gather(1, chosen.long())).abs().flatten())


def check(tuned: Executor, plain_codec: Dac) -> None:
    check_backbone(tuned, _POSITIONS)
    random = np.random.default_rng(0)
    for size in tuned.vocode.sizes:
        frames = random.integers(CODEBOOK_SIZE, size=(size, CODEBOOKS))
        got = torch.from_numpy(tuned.vocode_window(frames, range(size))())
        wanted = plain_codec.decode(torch.from_numpy(frames).to(tuned.model.device))
        require_close(f"decoding {size} frames", got, wanted.cpu(), _CODEC_TOLERANCE)


def check_backbone(tuned: Executor, positions: int) -> Errors:
    ops, length = _ForcedRouting(tuned.model.ops.dtype), min(positions, tuned.context - 2)
    plain = Executor(replace(tuned.model, ops=ops), tuned.codec, min(tuned.slots, _DISTINCT_PROMPTS), length + 2)
    plain.chosen = tuned.chosen
    random = np.random.default_rng(0)
    prompts = [_prompt(random, max(4, length >> slot), tuned.model.config.speaker_width) for slot in range(plain.slots)]
    cache = _check_prompts(tuned, plain, prompts)
    logits = max(_check_step(tuned, plain, prompts, size) for size in tuned.decode_graph.sizes)
    regret = max((float(regrets.mean()) for regrets in ops.regrets if len(regrets) > 8), default=0.0)
    if not regret <= _REGRET:
        raise KernelMismatch(f"a router's choices fall {regret:.2f} short of the plain path's")
    return Errors(cache, logits, regret)


def _prompt(random: np.random.Generator, length: int, speaker_width: int) -> Prompt:
    rows = random.integers([*[CODEBOOK_SIZE] * CODEBOOKS, TEXT_PAD], size=(length + 1, CODEBOOKS + 1))
    settings = sampling.SamplingParams(1.15, 106, random.choice([0.8, 1]), random.choice([0.18, 0]), 1.2, 50, 8)
    return Prompt(rows, random.standard_normal(speaker_width, np.float32), settings, length, 2, False)


def _kv_entries(executor: Executor, slot: int, count: int) -> Tensor:
    return executor.cache[:, slot * executor.context :][:, :count]


def _check_prompts(tuned: Executor, plain: Executor, prompts: Sequence[Prompt]) -> float:
    """Leaves a prompt in every slot."""
    errors = []
    for slot, prompt in enumerate(prompts):
        length = len(prompt.rows) - 1
        for executor in (tuned, plain):
            executor.reset(slot, prompt)
        for span in (range(length // 4), range(length // 4, length)):
            for executor in (tuned, plain):
                executor.prefill([PrefillChunk(slot, prompt, span)])
        got, wanted = (_kv_entries(executor, slot, length).flatten(2) for executor in (tuned, plain))
        errors.append(require_close(f"reading {length} positions", got, wanted, _TOLERANCE))
    for slot in range(plain.slots, tuned.slots):
        _kv_entries(tuned, slot, plain.context).copy_(_kv_entries(tuned, slot % plain.slots, plain.context))
    return max(errors)


def _check_step(tuned: Executor, plain: Executor, prompts: Sequence[Prompt], size: int) -> float:
    """The plain path takes the last streams, so that those furthest into the batch are checked."""
    slots, last = range(size), range(max(0, size - plain.slots), size)
    for slot in slots:
        tuned.reset(slot, prompts[slot % plain.slots])
    positions = [len(prompts[slot % plain.slots].rows) - 1 for slot in slots]
    # Codes that the sampler has to penalise.
    tuned.sampler.drawn_at[:, :, ::3] = tuned.context
    before = tuned.sampler._replace(drawn_at=tuned.sampler.drawn_at.clone(), latest=tuned.sampler.latest.clone())
    tuned.decode_step(slots, positions)

    at = (torch.tensor(values, device=tuned.codes.device) for values in (slots, positions))
    wanted = sampling.SampleRows(next(at), next(at), tuned.logits[:size], torch.empty_like(tuned.codes[:size]))
    sampling.sample_codes(before, wanted)
    # A code at the very edge of a filter may fall either way.
    differing = (wanted.codes != tuned.codes[:size]) | (tuned.sampler.latest[:size] != tuned.codes[:size])
    if differing.sum() > 1 + size // 8:
        raise KernelMismatch(f"the sampler at {size} streams draws other codes than the plain one")

    for chosen in tuned.chosen:
        chosen[: len(last)] = chosen[last.start : size].clone()
    for slot in last:
        plain.reset(slot % plain.slots, prompts[slot % plain.slots])
    plain.decode_step([slot % plain.slots for slot in last], positions[last.start :])
    stage, got, logits = f"a step of {size} streams", tuned.logits[last.start : size], plain.logits[: len(last)]
    error = require_close(stage, got.flatten(1), logits.flatten(1), _TOLERANCE)
    require_same_scale(stage, got, logits, _SCALE_TOLERANCE)
    require_close(f"the stop logits of {stage}", got[..., END_OF_AUDIO], logits[..., END_OF_AUDIO], _STOP_TOLERANCE)
    return error
