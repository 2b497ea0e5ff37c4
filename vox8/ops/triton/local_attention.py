"""Grouped-query attention within short sequences, whose result can leave as FP8."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from vox8.ops.operands import FP8, Heads
from vox8.ops.triton.arithmetic import LOG2_E, divide
from vox8.ops.triton.launch import Launcher, admit_next, await_inputs, most_registers, settled
from vox8.ops.triton.rope import angles, rotated
from vox8.ops.triton.rows import Rows, in_fp8_range, sum_parts


@triton.jit(do_not_specialize=["length", "first", "kept"])
def _local(
    qkv: tl.tensor,
    rope: tl.tensor,
    out: tl.tensor,
    out_scales: tl.tensor,
    part_stride: tl.tensor,
    length: tl.tensor,
    first: tl.tensor,
    kept: tl.tensor,
    QUERIES: tl.constexpr,
    KEYS: tl.constexpr,
    DIM: tl.constexpr,
    SPAN: tl.constexpr,
    HEADS: tl.constexpr,
    PARTS: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """One program takes `HEADS` query heads of one sequence, which share a key head."""
    admit_next(OVERLAP)
    HALF: tl.constexpr = DIM // 2
    DTYPE: tl.constexpr = qkv.dtype.element_ty
    sequence, head = tl.program_id(1), tl.program_id(0) * HEADS
    t, half, whole = tl.arange(0, SPAN)[:, None], tl.arange(0, HALF)[None, :], tl.arange(0, DIM)[None, :]
    cos, sin = angles(rope, t, HALF)
    await_inputs(OVERLAP)
    rows = qkv + (sequence * length + t) * ((QUERIES + 2 * KEYS) * DIM)
    key = rows + (QUERIES + head // (QUERIES // KEYS)) * DIM
    query = (rows + half)[None, :, :] + (head + tl.arange(0, HEADS))[:, None, None] * DIM
    wanted = ((t >= first) & (t < first + kept))[None, :, :]
    q_low, q_high = rotated(query, wanted, cos, sin, part_stride, HALF, PARTS, DTYPE)
    k_low, k_high = rotated(key + half, t < length, cos, sin, part_stride, HALF, PARTS, DTYPE)
    v = sum_parts(key + KEYS * DIM + whole, t < length, part_stride, PARTS).to(DTYPE)
    if out_scales is not None:  # A mix of values is no larger than they are, so all heads agree on a scale.
        peak = tl.abs(v)
        for other in tl.static_range(1, KEYS):
            values = rows + (QUERIES + KEYS + (head // (QUERIES // KEYS) + other) % KEYS) * DIM + whole
            peak = tl.maximum(peak, tl.abs(sum_parts(values, t < length, part_stride, PARTS).to(DTYPE)))
        peak = tl.max(peak) + tl.zeros([1], tl.float32)

    q_low, q_high = tl.reshape(settled(q_low), [HEADS * SPAN, HALF]), tl.reshape(settled(q_high), [HEADS * SPAN, HALF])
    k_low, k_high, v = settled(k_low), settled(k_high), settled(v)
    scores = tl.dot(q_high, tl.trans(k_high), tl.dot(q_low, tl.trans(k_low)))
    scores = tl.where(tl.arange(0, SPAN)[None, :] < length, scores * (DIM**-0.5 * LOG2_E), -float("inf"))
    shares = tl.exp2(scores - tl.max(scores, 1)[:, None])
    shares = divide(shares, tl.sum(shares, 1)[:, None]).to(DTYPE)
    # Transposed, one head's softmax stays within each warp.
    attended = tl.trans(tl.dot(tl.trans(v), tl.trans(shares))) if HEADS == 1 else tl.dot(shares, v)
    if out_scales is not None:
        attended, scale = in_fp8_range(attended, peak, None)
        tl.store(out_scales + sequence * kept + t, scale[:, None], (t < kept) & (head == 0))
    r = tl.arange(0, HEADS * SPAN)[:, None]
    row = r % SPAN - first
    at = ((sequence * kept + row) * QUERIES + head + r // SPAN) * DIM + whole
    tl.store(out + at, attended, (row >= 0) & (row < kept))


def local_attention(
    launch: Launcher, qkv: Tensor, heads: Heads, length: int, kept: slice, rounded: bool = False
) -> Rows:
    parts, rows, width = qkv.shape
    sequences, count, group = rows // length, kept.stop - kept.start, heads.queries // heads.keys
    fastest = 1 if sequences <= 8 else 2 if sequences <= 16 else 8 if sequences <= 128 else 4  # on an H100
    together = min(group & -group, fastest)
    values = qkv.new_empty((sequences * count, heads.queries * heads.dim), dtype=FP8 if rounded else qkv.dtype)
    out = Rows(values, qkv.new_empty(len(values), dtype=torch.float32) if rounded else None)
    launch(
        _local,
        (heads.queries // together, sequences),
        *(qkv, heads.rope, *out, rows * width, length, kept.start, count),
        QUERIES=heads.queries,
        KEYS=heads.keys,
        DIM=heads.dim,
        SPAN=max(16, triton.next_power_of_2(length)),
        HEADS=together,
        PARTS=parts,
        num_warps=max(4, together),
        maxnreg=most_registers(max(4, together)),
    )
    return out
