"""The flow solver's times for every step count, embedded once so that rows of one batch can follow different ones."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from vox8.models.flow_options import MAX_SOLVER_STEPS
from vox8.models.voxcpm2.config import Config
from vox8.models.voxcpm2.options import Solver
from vox8.models.voxcpm2.weights import Weights
from vox8.ops.operands import Linear
from vox8.ops.plain import Ops


@dataclass(frozen=True)
class Schedule:
    """A table of solver moves. Each solver and step count has a run, closed by a move of size zero for its cursor."""

    times: Tensor  # [entries, width]
    sizes: Tensor  # [entries, 2]: the weights of this move's velocity and of the one before
    runs: dict[tuple[Solver, int], range]  # without the closing entry


def build_schedule(ops: Ops, weights: Weights, config: Config) -> Schedule:
    """Embeds every solver time, in the activations' dtype: the model learnt BF16's rounding."""
    entries: list[tuple[Tensor, Tensor]] = []
    runs: dict[tuple[Solver, int], range] = {}
    for steps in range(2, MAX_SOLVER_STEPS + 1):
        moves = solver_moves(steps, ops.dtype)
        runs["euler", steps] = range(len(entries), len(entries) + len(moves))
        entries += [*moves, (moves[-1][0], torch.zeros((), dtype=ops.dtype))]
    device, half = weights.dit_in.weight.device, config.dit_config.hidden_dim // 2
    times, sizes = (torch.stack(column) for column in zip(*entries, strict=True))
    frequencies = torch.exp(torch.arange(half, dtype=ops.dtype) * -(math.log(10000) / (half - 1)))

    def embed(values: Tensor, mlp: tuple[Linear, Linear]) -> Tensor:
        angles = (1000 * values[:, None]).to(device) * frequencies.to(device)
        return ops.linear(F.silu(ops.linear(torch.cat([angles.sin(), angles.cos()], 1).float(), mlp[0])), mlp[1])

    shown_sizes = sizes if config.dit_config.dit_mean_mode else torch.zeros(1, dtype=ops.dtype)
    embedded = embed(times, weights.time_mlp) + embed(shown_sizes, weights.step_size_mlp)
    for (_, steps), run in list(runs.items()):
        runs["multistep", steps] = range(run.start + len(entries), run.stop + len(entries))
    return Schedule(torch.cat([embedded, embedded]), _velocity_weights(sizes.float()).to(device), runs)


def _velocity_weights(sizes: Tensor) -> Tensor:
    """Euler's for every move, and then two-step Adams-Bashforth's. A run's first move has no velocity before it."""
    before = sizes.roll(1)
    extra = (sizes.square() / (2 * before)).where(before != 0, 0)
    return torch.cat([torch.stack([sizes, 0 * sizes], 1), torch.stack([sizes + extra, -extra], 1)])


def solver_moves(steps: int, dtype: torch.dtype) -> list[tuple[Tensor, Tensor]]:
    """(time, size) of each step that moves. The first 4% of the steps, and at least one, have no velocity."""
    even = torch.linspace(1, 0, steps + 1, dtype=dtype)
    bounds = even + (torch.cos(torch.pi / 2 * even) - 1 + even)
    time, moves = bounds[0], []
    for bound in bounds[1:]:
        moves.append((time, time - bound))
        time = time - moves[-1][1]
    # Rounding can leave a step of no size, which would read as the end of the run.
    return [move for move in moves[max(1, int((steps + 1) * 0.04)) :] if move[1] != 0]
