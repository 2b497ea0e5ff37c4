"""Sampling codes from logits in plain PyTorch, each row with its own slot's parameters and random numbers."""

from typing import NamedTuple

import torch
from torch import Tensor

NEVER = -(2**30)
COLDEST = 1e-6


class SamplingParams(NamedTuple):
    """One row of `Sampler.settings`."""

    temperature: float
    top_k: float  # at least 1
    top_p: float  # 1 keeps all
    min_p: float
    penalty: float
    window: float  # positions for which a drawn code is penalised
    codebooks: float  # how many, from the first, are penalised


class Sampler(NamedTuple):
    """The sampler's state for every slot."""

    cap: float  # logits are squeezed into this range, either side of zero
    penalised_ids: int  # the ids from here up are spared
    settings: Tensor  # [slots, 7]
    chances: Tensor  # [slots, positions, codebooks], uniform in [0, 1)
    drawn_at: Tensor  # [slots, codebooks, ids], int32: the last position at which each was drawn, or NEVER
    latest: Tensor  # [slots, codebooks], int64: the codes that were drawn last


class SampleRows(NamedTuple):
    """The inputs and outputs of one sampling call."""

    slots: Tensor  # [rows]
    positions: Tensor  # [rows]
    logits: Tensor  # [rows, codebooks, ids], capped
    codes: Tensor  # [rows, codebooks]: -1 where the logits are not numbers


def distribution(sampler: Sampler, rows: SampleRows) -> Tensor:
    """[rows, codebooks, ids]: penalty, temperature, top-k, top-p and min-p, in that order."""
    temperature, top_k, top_p, min_p, penalty, window, codebooks = sampler.settings[rows.slots].T[..., None, None]
    z = rows.logits
    books, ids = (torch.arange(size, device=z.device) for size in z.shape[1:])
    recent = sampler.drawn_at[rows.slots] >= rows.positions[:, None, None] - window
    penalised = recent & (ids < sampler.penalised_ids) & (books[:, None] < codebooks)
    z = torch.where(penalised, torch.where(z > 0, z / penalty, z * penalty), z)
    # Relative to the likeliest, which is 1 and passes every filter.
    weights = ((z - z.amax(2, keepdim=True)) / temperature.clamp_min(COLDEST)).exp()
    ranked = weights.sort(2, descending=True).values
    floor = ranked.gather(2, (top_k.long().clamp_max(len(ids)) - 1).expand(-1, len(books), 1))
    mass = (ranked * (ranked >= floor)).cumsum(2)
    last = (mass <= top_p * mass[..., -1:]).sum(2, keepdim=True).clamp_max(len(ids) - 1)
    weights = weights * (weights >= floor.maximum(ranked.gather(2, last)).maximum(min_p))
    return weights / weights.sum(2, keepdim=True)


def sample_codes(sampler: Sampler, rows: SampleRows) -> None:
    """Fills `rows.codes`, and notes them in the sampler."""
    probabilities = distribution(sampler, rows)
    mass = probabilities.cumsum(2)
    # A parallel sum need not rise evenly, so an impossible id is ruled out by name.
    possible, ids = probabilities > 0, torch.arange(mass.shape[2], device=mass.device)
    passed = possible & (mass > sampler.chances[rows.slots, rows.positions, :, None] * mass[..., -1:])
    codes = ids.where(passed, len(ids)).amin(2).minimum(ids.where(possible, 0).amax(2))
    rows.codes.copy_(codes.where(mass[..., -1] > 0, -1))
    sampler.latest[rows.slots] = codes
    sampler.drawn_at[rows.slots[:, None], ids[: codes.shape[1]], codes] = rows.positions[:, None].int()
