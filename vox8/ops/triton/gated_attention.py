"""Cached attention with normed heads and a gate on each. With few rows, several programs share one sequence."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from vox8.ops.mixture import HeadNorm
from vox8.ops.operands import CacheRows, Heads
from vox8.ops.triton.cached_attention import head_sizes, passes
from vox8.ops.triton.launch import Launcher
from vox8.ops.triton.ordering import admit_next, await_inputs
from vox8.ops.triton.rows import sum_parts

_SPAN = 64  # positions at a time
_MOST_SPLITS = 32


@triton.jit
def _head(
    at: tl.tensor,
    mask: tl.tensor,
    cos: tl.tensor,
    sin: tl.tensor,
    eps: tl.tensor,
    part_stride: tl.tensor,
    DIM: tl.constexpr,
    PARTS: tl.constexpr,
) -> tl.tensor:
    """The heads that start at `at`, normed and rotated. `sin` is negated over the first half."""
    d = tl.arange(0, DIM)[None, :]
    x = sum_parts(at + d, mask, part_stride, PARTS)
    opposite = sum_parts(at + (d + DIM // 2) % DIM, mask, part_stride, PARTS)
    return (x * cos + opposite * sin) * tl.rsqrt(tl.sum(x * x, 1) / DIM + eps)[:, None]


@triton.jit(do_not_specialize=["starts", "positions"])
def _attend(
    qkvg: tl.tensor,
    rope: tl.tensor,
    temperatures: tl.tensor,
    cache: tl.tensor,
    starts: tl.tensor,
    positions: tl.tensor,
    out: tl.tensor,
    tallies: tl.tensor,
    width: tl.tensor,
    part_stride: tl.tensor,
    eps: tl.tensor,
    QUERIES: tl.constexpr,
    KEYS: tl.constexpr,
    DIM: tl.constexpr,
    HEADS: tl.constexpr,
    SPAN: tl.constexpr,
    SPLITS: tl.constexpr,
    PARTS: tl.constexpr,
    STORE: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """One program takes one key head of one row, and every `SPLITS`th span of its earlier positions."""
    admit_next(OVERLAP)
    GROUP: tl.constexpr = QUERIES // KEYS
    CELL: tl.constexpr = 2 * KEYS * DIM
    DTYPE: tl.constexpr = cache.dtype.element_ty
    row, key_head, split = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    g, d, t = tl.arange(0, HEADS), tl.arange(0, DIM)[None, :], split * SPAN + tl.arange(0, SPAN)
    head, is_head = key_head * GROUP + g, g < GROUP
    # Uploads, which end before any kernel after them starts, are all that writes these two.
    position, sequence = tl.load(positions + row).to(tl.int32), cache + tl.load(starts + row) * CELL + key_head * DIM
    angles = rope + position * DIM + d % (DIM // 2)
    cos, sin = tl.load(angles), tl.load(angles + DIM // 2) * tl.where(d < DIM // 2, -1.0, 1.0)
    temperature = tl.load(temperatures + head, is_head, 0.0)[:, None]
    # A call that both stores and attends has one row for each sequence, so its earlier cells are an earlier step's.
    if not STORE:
        await_inputs(OVERLAP)
    if out is not None:
        cells, earlier = sequence + t[:, None] * CELL + d, t[:, None] < position
        keys, values = tl.load(cells, earlier, 0.0), tl.load(cells + KEYS * DIM, earlier, 0.0)
    if STORE:
        await_inputs(OVERLAP)
    mine = qkvg + row * width
    k = _head(mine + (QUERIES + key_head) * DIM, d < DIM, cos, sin, eps, part_stride, DIM, PARTS).to(DTYPE)
    v = sum_parts(mine + (QUERIES + KEYS + key_head) * DIM + d, d < DIM, part_stride, PARTS).to(DTYPE)
    if out is not None:
        q = _head(mine + head[:, None] * DIM, is_head[:, None], cos, sin, eps, part_stride, DIM, PARTS)
        q = (q * temperature).to(DTYPE)
        top, own = tl.sum(q.to(tl.float32) * k, 1) * DIM**-0.5, tl.where(split == 0, 1.0, 0.0)
        mass, attended = tl.zeros([HEADS], tl.float32) + own, tl.zeros([HEADS, DIM], tl.float32) + own * v
        for _ in range(split * SPAN, position, SPLITS * SPAN):
            scores = tl.where(t[None, :] < position, tl.dot(q, tl.trans(keys)) * DIM**-0.5, -float("inf"))
            new_top = tl.maximum(top, tl.max(scores, 1))
            weights, fade = tl.exp(scores - new_top[:, None]), tl.exp(top - new_top)
            attended = tl.dot(weights.to(DTYPE), values, attended * fade[:, None])
            mass, top = mass * fade + tl.sum(weights, 1), new_top
            t += SPLITS * SPAN
            cells, earlier = sequence + t[:, None] * CELL + d, t[:, None] < position
            keys, values = tl.load(cells, earlier, 0.0), tl.load(cells + KEYS * DIM, earlier, 0.0)
        place = (row * QUERIES + head) * SPLITS + split
        if SPLITS == 1:
            gate = sum_parts(mine + (QUERIES + 2 * KEYS) * DIM + head, is_head, part_stride, PARTS)
            attended *= (tl.sigmoid(gate) / mass)[:, None]
        else:
            tl.store(tallies + 2 * place, top, is_head)
            tl.store(tallies + 2 * place + 1, mass, is_head)
        tl.store(out + place[:, None] * DIM + d, attended, is_head[:, None])
    if STORE and split == 0:
        tl.store(sequence + position * CELL + d, k)
        tl.store(sequence + position * CELL + KEYS * DIM + d, v)


@triton.jit
def _join(
    pieces: tl.tensor,
    tallies: tl.tensor,
    qkvg: tl.tensor,
    out: tl.tensor,
    width: tl.tensor,
    first_gate: tl.tensor,
    part_stride: tl.tensor,
    DIM: tl.constexpr,
    SPLITS: tl.constexpr,
    PARTS: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """One program weighs the splits of one head, and gates it."""
    admit_next(OVERLAP)
    row, head, d, one = tl.program_id(0), tl.program_id(1), tl.arange(0, DIM), tl.arange(0, 1)
    index = row * tl.num_programs(1) + head
    places = index * SPLITS + tl.arange(0, SPLITS)[:, None]
    await_inputs(OVERLAP)
    top, mass = tl.load(tallies + 2 * places), tl.load(tallies + 2 * places + 1)
    attended = tl.load(pieces + places * DIM + d[None, :])
    gate = sum_parts(qkvg + row * width + first_gate + head + one, one == 0, part_stride, PARTS)
    fade = tl.exp(top - tl.max(top, 0)[None, :])
    tl.store(out + index * DIM + d, tl.sum(attended * fade, 0) * (tl.sigmoid(gate) / tl.sum(mass * fade, 0)))


def gated_attention(
    launch: Launcher, qkvg: Tensor, heads: Heads, norm: HeadNorm, cache: Tensor, rows: CacheRows
) -> Tensor:
    """[rows, queries x dim]."""
    parts, count, width = qkvg.shape
    out = cache.new_empty((count, heads.queries * heads.dim))
    wanted = triton.next_power_of_2(triton.cdiv(launch.card.processors, count * heads.keys))
    splits = min(_MOST_SPLITS, wanted) if rows.one_per_sequence else 1
    pieces, tallies = out, None
    if splits > 1:
        pieces = out.new_empty((count, heads.queries, splits, heads.dim), dtype=torch.float32)
        tallies = pieces.new_empty(count, heads.queries, splits, 2)
    for result, store in passes(rows, pieces):
        launch(
            _attend,
            (count, heads.keys, splits),
            *(qkvg, heads.rope, norm.temperatures, cache, rows.starts, rows.positions, result, tallies),
            *(width, count * width, norm.eps),
            **head_sizes(heads),
            SPAN=_SPAN,
            SPLITS=splits,
            PARTS=parts,
            STORE=store,
            num_warps=1 if result is None else 8 if count == 1 else 4,
            num_stages=1,
        )
    if splits > 1:
        launch(
            _join,
            (count, heads.queries),
            *(pieces, tallies, qkvg, out, width, (heads.queries + 2 * heads.keys) * heads.dim, count * width),
            DIM=heads.dim,
            SPLITS=splits,
            PARTS=parts,
            num_warps=1,
        )
    return out
