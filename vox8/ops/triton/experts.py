"""The experts' two products, for int8 or 16-bit weights. An *errand* is one row's visit to one expert.

The first product cannot load its weights before the router has chosen. It admits the second only after its own wait, so
the second knows the choice from its start, and loads its weights while the first still runs.
"""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from vox8.ops.mixture import Experts, Route
from vox8.ops.triton.arithmetic import swiglu
from vox8.ops.triton.launch import Launcher
from vox8.ops.triton.ordering import ON_GPU, admit_next, await_inputs

_MOST_LONE_ROWS = 4  # More rows share experts often enough to be grouped.


@triton.jit
def _as_float(w: tl.tensor) -> tl.tensor:
    """The card's own conversion of integers is too slow to keep up with its memory."""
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
    """As many to a thread as of the input, so that neither has to move."""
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
def _lone(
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
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    GATED: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """One program takes `COLUMNS` outputs and `DEPTH` inputs of one errand, with all of those weights in flight."""
    n, errand, part = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS), tl.program_id(1), tl.program_id(2)
    k = part * DEPTH + tl.arange(0, DEPTH)[None, :]
    if GATED:
        await_inputs(OVERLAP)
    admit_next(OVERLAP)
    channels = _first_channel(places, tl.load(chosen + errand, volatile=True), (1 + GATED) * OUTPUTS) + n
    weights, scale = _load_like_input(w + channels * INPUTS, k), _scales(scales, channels)
    if GATED:
        ups = _load_like_input(w + (channels + OUTPUTS) * INPUTS, k)
        up_scale = _scales(scales, channels + OUTPUTS)
        values = tl.load(x + errand // CHOICES * INPUTS + k).to(tl.float32)
        gate, up = tl.sum(_as_float(weights) * values, 1) * scale, tl.sum(_as_float(ups) * values, 1) * up_scale
        tl.store(out + errand * OUTPUTS + n, swiglu(gate, up))
    else:
        await_inputs(OVERLAP)
        values, share = tl.load(x + errand * INPUTS + k).to(tl.float32), tl.load(shares + errand)
        row = (part * CHOICES + errand % CHOICES) * (tl.num_programs(1) // CHOICES) + errand // CHOICES
        tl.store(out + row * OUTPUTS + n, tl.sum(_as_float(weights) * values, 1) * (scale * share))


@triton.jit(do_not_specialize=["errands"])
def _grouped(
    x: tl.tensor,
    w: tl.tensor,
    scales: tl.tensor,
    places: tl.tensor,
    chosen: tl.tensor,
    shares: tl.tensor,
    out: tl.tensor,
    errands: tl.tensor,
    INPUTS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    CHOICES: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    GATED: tl.constexpr,
    EXPERTS: tl.constexpr,
    ERRANDS: tl.constexpr,
    ROWS: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """Each expert's errands form groups of up to `ROWS`. One program finds a group, and takes `COLUMNS` outputs."""
    n, group = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS), tl.program_id(1)
    every, e, k = tl.arange(0, ERRANDS), tl.arange(0, EXPERTS), tl.arange(0, DEPTH)[None, :]
    if GATED:
        await_inputs(OVERLAP)
    admit_next(OVERLAP)
    choices = tl.load(chosen + every, every < errands, -1, volatile=True)
    groups = tl.cdiv(tl.sum((choices[None, :] == e[:, None]).to(tl.int32), 1), ROWS)
    before = tl.cumsum(groups, 0) <= group
    expert, ranks = (
        tl.sum(before.to(tl.int32)),
        (group - tl.sum(tl.where(before, groups, 0))) * ROWS + tl.arange(0, ROWS),
    )
    # An errand's index is the count of those up to which the expert has had no more than its rank.
    errand = tl.sum((tl.cumsum((choices == expert).to(tl.int32), 0)[None, :] <= ranks[:, None]).to(tl.int32), 1)
    present = errand < errands
    if not GATED:
        await_inputs(OVERLAP)
    if expert < EXPERTS:
        channels = _first_channel(places, expert, (1 + GATED) * OUTPUTS) + n
        w_at, x_at = (
            w + channels[:, None] * INPUTS + k,
            x + (errand // CHOICES if GATED else errand)[:, None] * INPUTS + k,
        )
        total, up = tl.zeros([COLUMNS, ROWS], tl.float32), tl.zeros([COLUMNS, ROWS], tl.float32)
        for start in range(0, INPUTS, DEPTH):
            values = tl.trans(tl.load(x_at + start, present[:, None], 0.0))
            total = tl.dot(tl.load(w_at + start).to(values.dtype), values, total)
            if GATED:
                up = tl.dot(tl.load(w_at + OUTPUTS * INPUTS + start).to(values.dtype), values, up)
        total *= _scales(scales, channels)[:, None]
        if GATED:
            total, row = swiglu(total, up * _scales(scales, channels + OUTPUTS)[:, None]), errand
        else:
            total *= tl.load(shares + errand, present, 0.0)[None, :]
            row = errand % CHOICES * (errands // CHOICES) + errand // CHOICES
        tl.store(out + row[None, :] * OUTPUTS + n[:, None], total, present[None, :])


class _Cut(NamedTuple):
    """The most that one program takes at a time, as timed on an H200."""

    columns: int
    row_bytes: int  # of weights
    warps: int = 4
    stages: int = 3


def _lone_cut(rows: int, gated: bool) -> _Cut:
    return _Cut(4, 2**20, 8 if gated else 2) if rows == 1 else _Cut(8, 2**20)


def _grouped_cut(height: int, gated: bool) -> _Cut:
    if not gated:
        return _Cut(64, 256)
    return _Cut(32, 256, warps=2, stages=4) if height == 16 else _Cut(64, 128)


def mix(launch: Launcher, x: Tensor, route: Route, experts: Experts) -> Tensor:
    """[rows, width] -> parts."""
    (rows, choices), errands = route.chosen.shape, route.chosen.numel()
    lone, height = rows <= _MOST_LONE_ROWS and x.shape[1].bit_count() == 1, 16 if errands <= 128 else 32
    for stack, gated in ((experts.gate_up, True), (experts.down, False)):
        outputs, inputs = stack.weight.shape[1] // (1 + gated), x.shape[1]
        cut = _lone_cut(rows, gated) if lone else _grouped_cut(height, gated)
        depth, columns = _tile(inputs, cut.row_bytes // stack.weight.element_size()), _tile(outputs, cut.columns)
        parts = inputs // depth if lone else 1
        out = (
            x.new_empty(errands, outputs)
            if gated
            else x.new_empty((parts * choices, rows, outputs), dtype=torch.float32)
        )
        arguments = x, *stack, experts.places, route.chosen, route.shares, out
        shape = {"INPUTS": inputs, "OUTPUTS": outputs, "CHOICES": choices, "COLUMNS": columns, "DEPTH": depth}
        if lone:
            launch(_lone, (outputs // columns, errands, parts), *arguments, **shape, GATED=gated, num_warps=cut.warps)
        else:
            launch(
                _grouped,
                (outputs // columns, min(errands, errands // height + experts.total)),
                *arguments,
                errands,
                **shape,
                GATED=gated,
                EXPERTS=experts.total,
                ERRANDS=max(32, triton.next_power_of_2(errands)),
                ROWS=height,
                num_warps=cut.warps,
                num_stages=cut.stages,
            )
        x = out
    return x


def _tile(size: int, most: int) -> int:
    """The largest power of two that divides `size`, so that no tile needs a mask."""
    return min(size & -size, most)
