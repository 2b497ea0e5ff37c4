"""The experts' two GEMMs, for int8 or 16-bit weights. An assignment is one row routed to one expert.

The first GEMM cannot load its weights before the router has chosen. It launches its dependents only after its own PDL
wait, so the second knows the routing from its start, and loads its weights while the first still runs.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from vox8.ops.moe import Experts, Route
from vox8.ops.triton.arithmetic import swiglu
from vox8.ops.triton.launch import Launcher
from vox8.ops.triton.pdl import ON_GPU, pdl_launch_dependents, pdl_wait

_MAX_GEMV_ROWS = 4  # More rows share experts often enough to be grouped.


@triton.jit
def _as_float(w: tl.tensor) -> tl.tensor:
    """Weights as float32. The hardware's integer conversion is too slow to keep up with memory."""
    if w.dtype == tl.int8 and ON_GPU:
        # Each byte, raised by 128, becomes the low bits of 2^23.
        w = tl.inline_asm_elementwise(
            """{ .reg .b32 raised, a, b, c, d;
            xor.b32 raised, $4, 0x80808080;
            prmt.b32 a, raised, 0x4B000000, 0x7650; prmt.b32 b, raised, 0x4B000000, 0x7651;
            prmt.b32 c, raised, 0x4B000000, 0x7652; prmt.b32 d, raised, 0x4B000000, 0x7653;
            sub.f32 $0, a, 0f4B000080; sub.f32 $1, b, 0f4B000080;
            sub.f32 $2, c, 0f4B000080; sub.f32 $3, d, 0f4B000080; }""",
            "=f,=f,=f,=f,r",
            [w],
            tl.float32,
            is_pure=True,
            pack=4,
        )
    return w.to(tl.float32)


@triton.jit
def _load_like_input(rows: tl.tensor, k: tl.tensor) -> tl.tensor:
    """Loads weights with as many to a thread as the input has, so that neither changes layout."""
    return tl.load(tl.max_contiguous(rows[:, None] + k, [1, 8]))


@triton.jit
def _first_channel(places: tl.tensor, expert: tl.tensor, CHANNELS: tl.constexpr) -> tl.tensor:
    if places is not None:
        expert = tl.load(places + expert)
    return expert.to(tl.int64) * CHANNELS


@triton.jit
def _scales(scales: tl.tensor, channels: tl.tensor) -> tl.tensor:
    scale = tl.full(channels.shape, 1.0, tl.float32)
    if scales is not None:
        scale = tl.load(scales + channels)
    return scale


@triton.jit
def _expert_gemv(
    x: tl.tensor,
    w: tl.tensor,
    scales: tl.tensor,
    places: tl.tensor,
    chosen: tl.tensor,
    shares: tl.tensor,
    out: tl.tensor,
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    CHOICES: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    GATED: tl.constexpr,
    PDL: tl.constexpr,
) -> None:
    """One program takes `BLOCK_N` outputs and `BLOCK_K` inputs of one assignment, all loaded at once."""
    n, assignment, part = tl.program_id(0) * BLOCK_N + tl.arange(0, BLOCK_N), tl.program_id(1), tl.program_id(2)
    k = part * BLOCK_K + tl.arange(0, BLOCK_K)[None, :]
    if GATED:
        pdl_wait(PDL)
    pdl_launch_dependents(PDL)
    channels = _first_channel(places, tl.load(chosen + assignment, volatile=True), (1 + GATED) * OUTPUTS) + n
    weights, scale = _load_like_input(w + channels * INPUTS, k), _scales(scales, channels)
    if GATED:
        ups = _load_like_input(w + (channels + OUTPUTS) * INPUTS, k)
        up_scale = _scales(scales, channels + OUTPUTS)
        values = tl.load(x + assignment // CHOICES * INPUTS + k).to(tl.float32)
        gate, up = tl.sum(_as_float(weights) * values, 1) * scale, tl.sum(_as_float(ups) * values, 1) * up_scale
        tl.store(out + assignment * OUTPUTS + n, swiglu(gate, up))
    else:
        pdl_wait(PDL)
        values, share = tl.load(x + assignment * INPUTS + k).to(tl.float32), tl.load(shares + assignment)
        row = (part * CHOICES + assignment % CHOICES) * (tl.num_programs(1) // CHOICES) + assignment // CHOICES
        tl.store(out + row * OUTPUTS + n, tl.sum(_as_float(weights) * values, 1) * (scale * share))


@triton.jit(do_not_specialize=["assignments"])
def _grouped_gemm(
    x: tl.tensor,
    w: tl.tensor,
    scales: tl.tensor,
    places: tl.tensor,
    chosen: tl.tensor,
    shares: tl.tensor,
    out: tl.tensor,
    assignments: tl.tensor,
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    CHOICES: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    GATED: tl.constexpr,
    EXPERTS: tl.constexpr,
    ASSIGNMENTS: tl.constexpr,
    BLOCK_M: tl.constexpr,
    PDL: tl.constexpr,
) -> None:
    """A grouped GEMM: each expert's assignments form groups of `BLOCK_M`, and a program takes one group."""
    n, group = tl.program_id(0) * BLOCK_N + tl.arange(0, BLOCK_N), tl.program_id(1)
    every, e, k = tl.arange(0, ASSIGNMENTS), tl.arange(0, EXPERTS), tl.arange(0, BLOCK_K)[None, :]
    if GATED:
        pdl_wait(PDL)
    pdl_launch_dependents(PDL)
    choices = tl.load(chosen + every, every < assignments, -1, volatile=True)
    groups = tl.cdiv(tl.sum((choices[None, :] == e[:, None]).to(tl.int32), 1), BLOCK_M)
    before = tl.cumsum(groups, 0) <= group
    expert, ranks = (
        tl.sum(before.to(tl.int32)),
        (group - tl.sum(tl.where(before, groups, 0))) * BLOCK_M + tl.arange(0, BLOCK_M),
    )
    # An assignment's index is the count of those up to which the expert has had no more than its rank.
    assignment = tl.sum((tl.cumsum((choices == expert).to(tl.int32), 0)[None, :] <= ranks[:, None]).to(tl.int32), 1)
    present = assignment < assignments
    if not GATED:
        pdl_wait(PDL)
    if expert < EXPERTS:
        channels = _first_channel(places, expert, (1 + GATED) * OUTPUTS) + n
        w_at, x_at = (
            w + channels[:, None] * INPUTS + k,
            x + (assignment // CHOICES if GATED else assignment)[:, None] * INPUTS + k,
        )
        total, up = tl.zeros([BLOCK_N, BLOCK_M], tl.float32), tl.zeros([BLOCK_N, BLOCK_M], tl.float32)
        for start in range(0, INPUTS, BLOCK_K):
            values = tl.trans(tl.load(x_at + start, present[:, None], 0.0))
            total = tl.dot(tl.load(w_at + start).to(values.dtype), values, total)
            if GATED:
                up = tl.dot(tl.load(w_at + OUTPUTS * INPUTS + start).to(values.dtype), values, up)
        total *= _scales(scales, channels)[:, None]
        if GATED:
            total, row = swiglu(total, up * _scales(scales, channels + OUTPUTS)[:, None]), assignment
        else:
            total *= tl.load(shares + assignment, present, 0.0)[None, :]
            row = assignment % CHOICES * (assignments // CHOICES) + assignment // CHOICES
        tl.store(out + row[None, :] * OUTPUTS + n[:, None], total, present[None, :])


class _ExpertTile(NamedTuple):
    """Upper bounds for a program's tile, as timed on an H200."""

    columns: int
    row_bytes: int  # of weights
    warps: int = 4
    stages: int = 3


def _gemv_tile(rows: int, gated: bool) -> _ExpertTile:
    return _ExpertTile(4, 2**20, 8 if gated else 2) if rows == 1 else _ExpertTile(8, 2**20)


def _grouped_tile(height: int, gated: bool) -> _ExpertTile:
    if not gated:
        return _ExpertTile(64, 256)
    return _ExpertTile(32, 256, warps=2, stages=4) if height == 16 else _ExpertTile(64, 128)


def mix(launch: Launcher, x: Tensor, route: Route, experts: Experts) -> Tensor:
    """The routed experts' output: [rows, width] -> partials."""
    (rows, choices), assignments = route.chosen.shape, route.chosen.numel()
    is_gemv, height = rows <= _MAX_GEMV_ROWS and x.shape[1].bit_count() == 1, 16 if assignments <= 128 else 32
    for stack, gated in ((experts.gate_up, True), (experts.down, False)):
        outputs, inputs = stack.weight.shape[1] // (1 + gated), x.shape[1]
        tile = _gemv_tile(rows, gated) if is_gemv else _grouped_tile(height, gated)
        depth, columns = (
            _largest_block(inputs, tile.row_bytes // stack.weight.element_size()),
            _largest_block(outputs, tile.columns),
        )
        partials = inputs // depth if is_gemv else 1
        out = (
            x.new_empty(assignments, outputs)
            if gated
            else x.new_empty((partials * choices, rows, outputs), dtype=torch.float32)
        )
        arguments = x, *stack, experts.places, route.chosen, route.shares, out
        shape = {"INPUTS": inputs, "OUTPUTS": outputs, "CHOICES": choices, "BLOCK_N": columns, "BLOCK_K": depth}
        if is_gemv:
            launch(
                _expert_gemv,
                (outputs // columns, assignments, partials),
                *arguments,
                **shape,
                GATED=gated,
                num_warps=tile.warps,
            )
        else:
            launch(
                _grouped_gemm,
                (outputs // columns, min(assignments, assignments // height + experts.total)),
                *arguments,
                assignments,
                **shape,
                GATED=gated,
                EXPERTS=experts.total,
                ASSIGNMENTS=max(32, triton.next_power_of_2(assignments)),
                BLOCK_M=height,
                num_warps=tile.warps,
                num_stages=tile.stages,
            )
        x = out
    return x


def _largest_block(size: int, most: int) -> int:
    """The largest power of two that divides `size`, so that no tile needs a mask."""
    return min(size & -size, most)
