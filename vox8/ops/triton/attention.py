"""Grouped-query attention straight from QKV parts, with RoPE: within short sequences, or against a cache."""

import triton
import triton.language as tl
from torch import Tensor

from vox8.ops.operands import CacheRows, Heads
from vox8.ops.triton.launch import Launcher, admit_next, await_inputs, settled
from vox8.ops.triton.rows import sum_parts


@triton.jit
def _angles(rope: tl.tensor, positions: tl.tensor, HALF: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    cos, sin = 1.0, 0.0
    if rope is not None:
        at = rope + positions * (2 * HALF) + tl.arange(0, HALF)[None, :]
        cos, sin = tl.load(at), tl.load(at + HALF)
    return cos, sin


@triton.jit
def _rotated(
    at: tl.tensor,
    mask: tl.tensor,
    cos: tl.tensor,
    sin: tl.tensor,
    part_stride: tl.tensor,
    HALF: tl.constexpr,
    PARTS: tl.constexpr,
    DTYPE: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """The two halves of the heads that start at `at`."""
    low, high = sum_parts(at, mask, part_stride, PARTS), sum_parts(at + HALF, mask, part_stride, PARTS)
    return (low * cos - high * sin).to(DTYPE), (high * cos + low * sin).to(DTYPE)


@triton.jit(do_not_specialize=["length", "first", "kept"])
def _local(
    qkv: tl.tensor,
    rope: tl.tensor,
    out: tl.tensor,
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
    DTYPE: tl.constexpr = out.dtype.element_ty
    sequence, head = tl.program_id(1), tl.program_id(0) * HEADS
    t, half, whole = tl.arange(0, SPAN)[:, None], tl.arange(0, HALF)[None, :], tl.arange(0, DIM)[None, :]
    cos, sin = _angles(rope, t, HALF)
    await_inputs(OVERLAP)
    rows = qkv + (sequence * length + t) * ((QUERIES + 2 * KEYS) * DIM)
    key = rows + (QUERIES + head // (QUERIES // KEYS)) * DIM
    query = (rows + half)[None, :, :] + (head + tl.arange(0, HEADS))[:, None, None] * DIM
    wanted = ((t >= first) & (t < first + kept))[None, :, :]
    q_low, q_high = _rotated(query, wanted, cos, sin, part_stride, HALF, PARTS, DTYPE)
    k_low, k_high = _rotated(key + half, t < length, cos, sin, part_stride, HALF, PARTS, DTYPE)
    v = sum_parts(key + KEYS * DIM + whole, t < length, part_stride, PARTS).to(DTYPE)

    scores = tl.dot(tl.reshape(settled(q_low), [HEADS * SPAN, HALF]), tl.trans(settled(k_low)))
    scores = tl.dot(tl.reshape(settled(q_high), [HEADS * SPAN, HALF]), tl.trans(settled(k_high)), scores)
    scores = tl.where(tl.arange(0, SPAN)[None, :] < length, scores * DIM**-0.5, -float("inf"))
    shares = tl.exp(scores - tl.max(scores, 1)[:, None])
    attended = tl.dot((shares / tl.sum(shares, 1)[:, None]).to(DTYPE), settled(v))
    r = tl.arange(0, HEADS * SPAN)[:, None]
    row = r % SPAN - first
    at = ((sequence * kept + row) * QUERIES + head + r // SPAN) * DIM + whole
    tl.store(out + at, attended, (row >= 0) & (row < kept))


@triton.jit
def _read_cells(
    sequence: tl.tensor, t: tl.tensor, position: tl.tensor, KEYS: tl.constexpr, DIM: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Both halves of the keys, and the values, at those of `t` that come before `position`."""
    cells, earlier, half = sequence + t[:, None] * (2 * KEYS * DIM), t[:, None] < position, tl.arange(0, DIM // 2)
    low, high = tl.load(cells + half[None, :], earlier, 0.0), tl.load(cells + DIM // 2 + half[None, :], earlier, 0.0)
    return low, high, tl.load(cells + KEYS * DIM + tl.arange(0, DIM)[None, :], earlier, 0.0)


@triton.jit
def _absorb(query: tl.tuple, cells: tl.tuple, earlier: tl.tensor, so_far: tl.tuple, SCALE: tl.constexpr) -> tl.tuple:
    """One tile of an online softmax, whose state is the top score, the mass under it, and the weighted values."""
    top, mass, attended = so_far
    scores = tl.dot(query[1], tl.trans(cells[1]), tl.dot(query[0], tl.trans(cells[0])))
    scores = tl.where(earlier[None, :], scores * SCALE, -float("inf"))
    new_top = tl.maximum(top, tl.max(scores, 1))
    shares, fade = tl.exp(scores - new_top[:, None]), tl.exp(top - new_top)
    attended = tl.dot(shares.to(cells[2].dtype), cells[2], attended * fade[:, None])
    return new_top, mass * fade + tl.sum(shares, 1), attended


@triton.jit(do_not_specialize=["starts", "positions"])
def _cached(
    qkv: tl.tensor,
    rope: tl.tensor,
    cache: tl.tensor,
    starts: tl.tensor,
    positions: tl.tensor,
    out: tl.tensor,
    part_stride: tl.tensor,
    QUERIES: tl.constexpr,
    KEYS: tl.constexpr,
    DIM: tl.constexpr,
    HEADS: tl.constexpr,
    SPAN: tl.constexpr,
    PARTS: tl.constexpr,
    STORE: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """One program takes one key head of one row. Its own key and value come from `qkv`, earlier ones from the cache."""
    admit_next(OVERLAP)
    HALF: tl.constexpr = DIM // 2
    GROUP: tl.constexpr = QUERIES // KEYS
    CELL: tl.constexpr = 2 * KEYS * DIM
    DTYPE: tl.constexpr = cache.dtype.element_ty
    row, head = tl.program_id(0), tl.program_id(1)
    g, half, whole = tl.arange(0, HEADS)[:, None], tl.arange(0, HALF)[None, :], tl.arange(0, DIM)[None, :]
    # Uploads, which end before any kernel after them starts, are all that writes these two.
    position, sequence = tl.load(positions + row).to(tl.int32), cache + tl.load(starts + row) * CELL + head * DIM
    cos, sin = _angles(rope, position, HALF)
    t = tl.arange(0, SPAN)
    if STORE and out is not None:  # Earlier steps stored these, and an upload lies between.
        first_cells = _read_cells(sequence, t, position, KEYS, DIM)
    await_inputs(OVERLAP)
    if not STORE:
        first_cells = _read_cells(sequence, t, position, KEYS, DIM)
    mine = qkv + row * ((QUERIES + 2 * KEYS) * DIM)
    key = mine + (QUERIES + head) * DIM
    k_low, k_high = _rotated(key + half, half < HALF, cos, sin, part_stride, HALF, PARTS, DTYPE)
    v = sum_parts(key + KEYS * DIM + whole, whole < DIM, part_stride, PARTS).to(DTYPE)
    if out is not None:
        query = _rotated(mine + (head * GROUP + g) * DIM + half, g < GROUP, cos, sin, part_stride, HALF, PARTS, DTYPE)
        top = tl.sum(query[0].to(tl.float32) * k_low + query[1].to(tl.float32) * k_high, 1) * DIM**-0.5
        mass, attended = tl.full([HEADS], 1.0, tl.float32), tl.zeros([HEADS, DIM], tl.float32) + v
        top, mass, attended = _absorb(query, first_cells, t < position, (top, mass, attended), DIM**-0.5)
        for start in range(SPAN, position, SPAN):
            cells = _read_cells(sequence, start + t, position, KEYS, DIM)
            top, mass, attended = _absorb(query, cells, start + t < position, (top, mass, attended), DIM**-0.5)
        tl.store(out + (row * QUERIES + head * GROUP + g) * DIM + whole, attended / mass[:, None], g < GROUP)
    if STORE:
        cell = sequence + position * CELL
        tl.store(cell + half, k_low)
        tl.store(cell + HALF + half, k_high)
        tl.store(cell + KEYS * DIM + whole, v)


def local_attention(launch: Launcher, qkv: Tensor, heads: Heads, length: int, kept: slice) -> Tensor:
    parts, rows, width = qkv.shape
    sequences, count, group = rows // length, kept.stop - kept.start, heads.queries // heads.keys
    together = min(group & -group, 1 if sequences <= 16 else 8 if sequences <= 128 else 4)  # as measured on an H100
    out = qkv.new_empty(sequences * count, heads.queries * heads.dim)
    launch(
        _local,
        (heads.queries // together, sequences),
        *(qkv, heads.rope, out, rows * width, length, kept.start, count),
        QUERIES=heads.queries,
        KEYS=heads.keys,
        DIM=heads.dim,
        SPAN=max(16, triton.next_power_of_2(length)),
        HEADS=together,
        PARTS=parts,
        num_warps=max(4, together),
    )
    return out


def cached_attention(launch: Launcher, qkv: Tensor, heads: Heads, cache: Tensor, rows: CacheRows) -> Tensor:
    parts, count, width = qkv.shape
    out = cache.new_empty((count, heads.queries * heads.dim))
    # Few rows wait on latency, which wide tiles shorten; many fill the card, and narrow ones waste less.
    span, warps = (128, 8) if count <= 128 else (64, 4)
    # Rows that read each other are all stored first.
    for result, store in [(out, True)] if rows.one_per_sequence else [(None, True), (out, False)]:
        launch(
            _cached,
            (count, heads.keys),
            *(qkv, heads.rope, cache, rows.starts, rows.positions, result, count * width),
            QUERIES=heads.queries,
            KEYS=heads.keys,
            DIM=heads.dim,
            HEADS=max(16, triton.next_power_of_2(heads.queries // heads.keys)),
            SPAN=span,
            PARTS=parts,
            STORE=store,
            num_warps=warps if result is not None else 1,
            num_stages=1,
        )
    return out
