"""Grouped-query attention within short sequences, whose result can leave as FP8."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from vox8.ops.operands import FP8, Heads
from vox8.ops.triton.arithmetic import LOG2_E, divide
from vox8.ops.triton.launch import Launcher, max_registers
from vox8.ops.triton.norm import NO_NEXT_GEMM, GemmInput, NextGemm, added, in_fp8_range, load_partials
from vox8.ops.triton.pdl import pdl_launch_dependents, pdl_wait, prefetch_in_spare_programs, scheduling_fence, settled
from vox8.ops.triton.rope import angles, load_halves, rotated


@triton.jit
def _repeated(x: tl.tensor, TIMES: tl.constexpr) -> tl.tensor:
    ROWS: tl.constexpr = x.shape[0]
    return tl.reshape(tl.broadcast_to(x[None, :, :], [TIMES, ROWS, x.shape[1]]), [TIMES * ROWS, x.shape[1]])


@triton.jit(do_not_specialize=["length", "first", "kept"])
def _local(
    qkv: tl.tensor,
    rope: tl.tensor,
    out: tl.tensor,
    out_scales: tl.tensor,
    partial_stride: tl.tensor,
    length: tl.tensor,
    first: tl.tensor,
    kept: tl.tensor,
    prefetched: tl.tensor,
    prefetched_bytes: tl.tensor,
    QUERIES: tl.constexpr,
    KEYS: tl.constexpr,
    DIM: tl.constexpr,
    SPAN: tl.constexpr,
    HEADS: tl.constexpr,
    PARTIALS: tl.constexpr,
    PDL: tl.constexpr,
) -> None:
    """One program takes `HEADS` query heads of one sequence, which share a key head."""
    pdl_launch_dependents(PDL)
    if prefetched is not None:  # noqa: SIM102 - The outer test is made while compiling.
        if tl.program_id(2) > 0:
            prefetch_in_spare_programs(prefetched, prefetched_bytes)
            return
    HALF: tl.constexpr = DIM // 2
    DTYPE: tl.constexpr = qkv.dtype.element_ty
    sequence, head = tl.program_id(1), tl.program_id(0) * HEADS
    t, half, whole = tl.arange(0, SPAN)[:, None], tl.arange(0, HALF)[None, :], tl.arange(0, DIM)[None, :]
    cos, sin = angles(rope, t, HALF)
    q_cos, q_sin = (cos, sin) if rope is None else (_repeated(cos, HEADS), _repeated(sin, HEADS))
    WIDTH: tl.constexpr = (QUERIES + 2 * KEYS) * DIM
    qkv += sequence * length * WIDTH
    key = qkv + t * WIDTH + (QUERIES + head // (QUERIES // KEYS)) * DIM
    r = tl.arange(0, HEADS * SPAN)[:, None]
    query, row = qkv + r % SPAN * WIDTH + (head + r // SPAN) * DIM, r % SPAN - first
    at, wanted = ((sequence * kept + row) * QUERIES + head + r // SPAN) * DIM + whole, (row >= 0) & (row < kept)
    pdl_wait(PDL)
    q = load_halves(query + half, wanted, partial_stride, PARTIALS)
    k = load_halves(key + half, t < length, partial_stride, PARTIALS)
    v = load_partials(key + KEYS * DIM + whole, t < length, partial_stride, PARTIALS)
    if out_scales is not None:
        every = tl.arange(0, triton.next_power_of_2(KEYS * DIM))[None, :]
        inside = (t < length) & (every < KEYS * DIM)
        values = load_partials(qkv + t * WIDTH + (QUERIES + KEYS) * DIM + every, inside, partial_stride, PARTIALS)
    scheduling_fence()
    q_low, q_high = rotated(q, q_cos, q_sin, DTYPE)
    k_low, k_high = rotated(k, cos, sin, DTYPE)
    if out_scales is not None:  # A mix of values is no larger than they are, so all heads agree on a scale.
        peak = tl.max(tl.abs(added(values).to(DTYPE))) + tl.zeros([1], tl.float32)

    q_low, q_high, k_low, k_high = settled(q_low), settled(q_high), settled(k_low), settled(k_high)
    v = settled(added(v).to(DTYPE))
    scores = tl.dot(q_high, tl.trans(k_high), tl.dot(q_low, tl.trans(k_low)))
    scores = tl.where(tl.arange(0, SPAN)[None, :] < length, scores * (DIM**-0.5 * LOG2_E), -float("inf"))
    shares = tl.exp2(scores - tl.max(scores, 1)[:, None])
    shares = divide(shares, tl.sum(shares, 1)[:, None]).to(DTYPE)
    # Transposed, one head's softmax stays within each warp.
    attended = tl.trans(tl.dot(tl.trans(v), tl.trans(shares))) if HEADS == 1 else tl.dot(shares, v)
    if out_scales is not None:
        attended, scale = in_fp8_range(attended, peak, None)
        tl.store(out_scales + sequence * kept + t, scale[:, None], (t < kept) & (head == 0))
    tl.store(out + at, attended, wanted)


def _launch_shape(sequences: int) -> tuple[int, int]:
    """The most heads for each program, and its warps, as timed on an H100."""
    return (1, 4) if sequences <= 16 else (2, 2) if sequences <= 64 else (4, 4)


def local_attention(
    launch: Launcher,
    qkv: Tensor,
    heads: Heads,
    length: int,
    kept: slice,
    rounded: bool = False,
    next_gemm: NextGemm = NO_NEXT_GEMM,
) -> GemmInput:
    partials, rows, width = qkv.shape
    sequences, count, group = rows // length, kept.stop - kept.start, heads.queries // heads.keys
    most_heads, warps = _launch_shape(sequences)
    together = min(group & -group, most_heads)
    values = qkv.new_empty((sequences * count, heads.queries * heads.dim), dtype=FP8 if rounded else qkv.dtype)
    out = GemmInput(values, qkv.new_empty(len(values), dtype=torch.float32) if rounded else None)
    launch(
        _local,
        next_gemm.grid(launch, heads.queries // together, sequences),
        *(qkv, heads.rope, *out, rows * width, length, kept.start, count, *next_gemm.arguments),
        QUERIES=heads.queries,
        KEYS=heads.keys,
        DIM=heads.dim,
        SPAN=max(16, triton.next_power_of_2(length)),
        HEADS=together,
        PARTIALS=partials,
        smem_kib=next_gemm.smem_kib,
        num_warps=warps,
        maxnreg=max_registers(warps),
    )
    return out
