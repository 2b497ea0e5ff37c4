"""A router's carried state, its small network and its choice, in one program for each row."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from vox8.ops.moe import Route, Router
from vox8.ops.triton.launch import Launcher
from vox8.ops.triton.norm import sum_partials
from vox8.ops.triton.pdl import pdl_launch_dependents, pdl_wait


@triton.jit
def _gelu(x: tl.tensor) -> tl.tensor:
    return 0.5 * x * (1 + tl.erf(x * 0.5**0.5))


@triton.jit
def _route(
    projected: tl.tensor,
    earlier: tl.tensor,
    bias: tl.tensor,
    carry: tl.tensor,
    gains: tl.tensor,
    first: tl.tensor,
    first_bias: tl.tensor,
    second: tl.tensor,
    second_bias: tl.tensor,
    scores: tl.tensor,
    balance: tl.tensor,
    chosen: tl.tensor,
    shares: tl.tensor,
    states: tl.tensor,
    partial_stride: tl.tensor,
    eps: tl.tensor,
    WIDTH: tl.constexpr,
    EXPERTS: tl.constexpr,
    CHOICES: tl.constexpr,
    PARTIALS: tl.constexpr,
    PDL: tl.constexpr,
) -> None:
    pdl_launch_dependents(PDL)
    row, i, e = tl.program_id(0), tl.arange(0, WIDTH), tl.arange(0, EXPERTS)
    square = i[:, None] * WIDTH + i[None, :]
    w1, w2, w3 = tl.load(first + square), tl.load(second + square), tl.load(scores + e[:, None] * WIDTH + i[None, :])
    state, gain, b1, b2 = tl.load(bias + i), tl.load(gains + i), tl.load(first_bias + i), tl.load(second_bias + i)
    sway = tl.load(balance + e)
    if earlier is not None:
        kept = tl.load(carry + i)
    pdl_wait(PDL)
    state += sum_partials(projected + row * WIDTH + i, i < WIDTH, partial_stride, PARTIALS)
    if earlier is not None:
        state += kept * tl.load(earlier + row * WIDTH + i)
    tl.store(states + row * WIDTH + i, state)
    factor = tl.rsqrt(tl.sum(state * state) / WIDTH + eps)
    x = _gelu(tl.sum(w1.to(tl.float32) * (state * gain)[None, :], 1) * factor + b1)
    x = _gelu(tl.sum(w2.to(tl.float32) * x[None, :], 1) + b2)
    logits = tl.sum(w3.to(tl.float32) * x[None, :], 1)
    probabilities = tl.exp(logits - tl.max(logits))
    probabilities /= tl.sum(probabilities)
    merits = probabilities + sway
    for choice in tl.static_range(CHOICES):
        best = tl.argmax(merits, 0)
        tl.store(chosen + row * CHOICES + choice, best)
        tl.store(shares + row * CHOICES + choice + e * 0, probabilities, e == best)
        merits = tl.where(e == best, -float("inf"), merits)


def route(launch: Launcher, projected: Tensor, router: Router, earlier: Tensor | None, chosen: Tensor) -> Route:
    partials, rows, width = projected.shape
    result = Route(chosen, *(chosen.new_empty(shape, dtype=torch.float32) for shape in (chosen.shape, (rows, width))))
    first, second = router.first, router.second
    launch(
        _route,
        (rows,),
        *(projected, earlier, router.bias, router.carry, router.norm.weight, first.weight, first.bias, second.weight),
        *(second.bias, router.scores.weight, router.balance, *result, rows * width, router.norm.eps),
        WIDTH=width,
        EXPERTS=len(router.balance),
        CHOICES=chosen.shape[1],
        PARTIALS=partials,
        # Threads that hold one product each would fuse it into their sums differently, and race to store them.
        num_warps=4 if width > 32 else 1,
    )
    return result
