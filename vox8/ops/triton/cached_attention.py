"""Grouped-query attention against a cache. With few rows, several programs share one sequence."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from vox8.ops.operands import CacheRows, Heads
from vox8.ops.triton.arithmetic import LOG2_E, divide
from vox8.ops.triton.launch import Card, Launcher, most_registers
from vox8.ops.triton.ordering import admit_next, await_inputs, keep_order, settled
from vox8.ops.triton.rope import angles, load_halves, rotated
from vox8.ops.triton.rows import added, load_parts

_TALLIES = tl.constexpr(16)  # After a piece's values come its top score and its mass, and padding to keep it aligned.


@triton.jit
def _read_cells(
    sequence: tl.tensor, t: tl.tensor, position: tl.tensor, KEYS: tl.constexpr, DIM: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Both halves of the keys, and the values, at those of `t` that come before `position`."""
    cells, earlier = sequence + t * (2 * KEYS * DIM), t < position
    keys = cells[None, :] + tl.arange(0, DIM // 2)[:, None]
    low, high = tl.load(keys, earlier[None, :], 0.0), tl.load(keys + DIM // 2, earlier[None, :], 0.0)
    return low, high, tl.load(cells[:, None] + KEYS * DIM + tl.arange(0, DIM)[None, :], earlier[:, None], 0.0)


@triton.jit
def _absorb(query: tl.tuple, cells: tl.tuple, earlier: tl.tensor, so_far: tl.tuple, SCALE: tl.constexpr) -> tl.tuple:
    """One tile of an online softmax, in base 2: the top score, its mass in every column, and the weighted values."""
    top, mass, attended = so_far
    scores = tl.dot(query[1], cells[1], tl.dot(query[0], cells[0]))
    scores = tl.where(earlier[None, :], scores * SCALE, -float("inf"))
    new_top = tl.maximum(top, tl.max(scores, 1))
    shares, fade = tl.exp2(scores - new_top[:, None]), tl.exp2(top - new_top)
    # As a product with ones, the mass needs no sum across warps.
    shares, values = shares.to(cells[2].dtype), cells[2]
    mass = tl.dot(shares, tl.full(values.shape, 1, values.dtype), mass * fade[:, None])
    return new_top, mass, tl.dot(shares, values, attended * fade[:, None])


@triton.jit
def _join(
    pieces: tl.tensor,
    arrivals: tl.tensor,
    out: tl.tensor,
    so_far: tl.tuple,
    group: tl.tensor,
    split: tl.tensor,
    splits: tl.tensor,
    GROUP: tl.constexpr,
    SPLITS: tl.constexpr,
) -> None:
    """Each split leaves its piece. The last to arrive adds them up, in an order that does not depend on which it is."""
    top, mass, attended = so_far
    DIM: tl.constexpr = attended.shape[1]
    PIECE: tl.constexpr = DIM + _TALLIES
    g, whole = tl.arange(0, attended.shape[0])[:, None], tl.arange(0, DIM)[None, :]
    pieces += group * SPLITS * GROUP * PIECE
    mine = pieces + (split * GROUP + g) * PIECE
    tl.store(mine + whole, attended, g < GROUP)
    tl.store(mine + DIM, top, g < GROUP)
    tl.store(mine + DIM + 1, mass, g < GROUP)
    tl.debug_barrier()
    if tl.atomic_add(arrivals + group, 1) == splits - 1:
        tl.store(arrivals + group, 0)
        h = tl.arange(0, triton.next_power_of_2(GROUP))[:, None]
        heads, present = pieces + h * PIECE, h < GROUP
        best, total, sums = tl.full(h.shape, -float("inf"), tl.float32), 0.0, 0.0
        for other in tl.static_range(SPLITS):
            at, there = heads + other * GROUP * PIECE, present & (other < splits)
            its_top = tl.load(at + DIM, there, -1e30, cache_modifier=".cg")
            new_best = tl.maximum(best, its_top)
            fade, share, best = tl.exp2(best - new_best), tl.exp2(its_top - new_best), new_best
            total = total * fade + tl.load(at + DIM + 1, there, 0.0, cache_modifier=".cg") * share
            sums = sums * fade + tl.load(at + whole, there, 0.0, cache_modifier=".cg") * share
        tl.store(out + (group * GROUP + h) * DIM + whole, sums * divide(1.0, total), present)


@triton.jit(do_not_specialize=["starts", "positions"])
def _cached(
    qkv: tl.tensor,
    rope: tl.tensor,
    cache: tl.tensor,
    starts: tl.tensor,
    positions: tl.tensor,
    out: tl.tensor,
    pieces: tl.tensor,
    arrivals: tl.tensor,
    part_stride: tl.tensor,
    QUERIES: tl.constexpr,
    KEYS: tl.constexpr,
    DIM: tl.constexpr,
    HEADS: tl.constexpr,
    SPAN: tl.constexpr,
    PARTS: tl.constexpr,
    STORE: tl.constexpr,
    SPLITS: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """One program takes one key head of one row, and every `SPLITS`th span of its earlier positions in the cache.

    The row's own key and value come from `qkv`, and fall to the first split.
    """
    admit_next(OVERLAP)
    HALF: tl.constexpr = DIM // 2
    GROUP: tl.constexpr = QUERIES // KEYS
    CELL: tl.constexpr = 2 * KEYS * DIM
    SCALE: tl.constexpr = DIM**-0.5 * LOG2_E
    DTYPE: tl.constexpr = cache.dtype.element_ty
    row, head = tl.program_id(0), tl.program_id(1)
    g, half, whole = tl.arange(0, HEADS)[:, None], tl.arange(0, HALF)[None, :], tl.arange(0, DIM)[None, :]
    # Uploads, which end before any kernel after them starts, are all that writes these two.
    position, sequence = tl.load(positions + row).to(tl.int32), cache + tl.load(starts + row) * CELL + head * DIM
    cos, sin = angles(rope, position, HALF)
    split, splits = tl.program_id(2), tl.minimum(tl.cdiv(position, SPAN), SPLITS)
    if SPLITS > 1 and split > 0 and split >= splits:
        return
    t = split * SPAN + tl.arange(0, SPAN)
    if STORE and out is not None:  # Earlier steps stored these, and an upload lies between.
        first_cells = _read_cells(sequence, t, position, KEYS, DIM)
    mine = qkv + row * ((QUERIES + 2 * KEYS) * DIM)
    key = mine + (QUERIES + head) * DIM
    await_inputs(OVERLAP)
    k = load_halves(key + half, half < HALF, part_stride, PARTS)
    v = load_parts(key + KEYS * DIM + whole, whole < DIM, part_stride, PARTS)
    if out is not None:
        q = load_halves(mine + (head * GROUP + g) * DIM + half, g < GROUP, part_stride, PARTS)
    if not STORE:
        first_cells = _read_cells(sequence, t, position, KEYS, DIM)
    keep_order()
    k_low, k_high = rotated(k, cos, sin, DTYPE)
    v = added(v).to(DTYPE)
    if out is not None:
        query = rotated(q, cos, sin, DTYPE)
        query, own = (settled(query[0]), settled(query[1])), tl.where(split == 0, 1.0, 0.0)
        top = tl.sum(query[0].to(tl.float32) * k_low + query[1].to(tl.float32) * k_high, 1) * SCALE
        mass, attended = tl.zeros([HEADS, DIM], tl.float32) + own, tl.zeros([HEADS, DIM], tl.float32) + own * v
        top, mass, attended = _absorb(query, first_cells, t < position, (top, mass, attended), SCALE)
        for start in range(SPLITS * SPAN, position - split * SPAN, SPLITS * SPAN):
            cells = _read_cells(sequence, start + t, position, KEYS, DIM)
            top, mass, attended = _absorb(query, cells, start + t < position, (top, mass, attended), SCALE)
        group = row * KEYS + head
        if SPLITS == 1 or splits <= 1:
            tl.store(out + (group * GROUP + g) * DIM + whole, attended * divide(1.0, mass), g < GROUP)
        else:
            so_far = top[:, None], tl.max(mass, 1)[:, None], attended
            _join(pieces, arrivals, out, so_far, group, split, splits, GROUP, SPLITS)
    if STORE and split == 0:
        cell = sequence + position * CELL
        tl.store(cell + half, k_low)
        tl.store(cell + HALF + half, k_high)
        tl.store(cell + KEYS * DIM + whole, v)


def passes(rows: CacheRows, out: Tensor) -> list[tuple[Tensor | None, bool]]:
    """Each launch's result, and whether it stores to the cache. Rows that read each other are all stored first."""
    return [(out, True)] if rows.one_per_sequence else [(None, True), (out, False)]


def head_sizes(heads: Heads) -> dict[str, int]:
    """A kernel's constants. `HEADS` is the queries of one key head, padded to the rows of a tensor-core tile."""
    padded = max(16, triton.next_power_of_2(heads.queries // heads.keys))
    return {"QUERIES": heads.queries, "KEYS": heads.keys, "DIM": heads.dim, "HEADS": padded}


def _cut(card: Card, groups: int, may_split: bool) -> tuple[int, int, int]:
    """For so many rows x key heads: the programs that share each, their positions at a time, and their warps."""
    # Few rows wait on latency, which wide tiles shorten; many fill the card, and narrow ones waste less.
    if groups > 256:
        return 1, 64, 4
    splits = min(8, triton.next_power_of_2(card.processors // groups // 2 + 1)) if may_split else 1
    return splits, 128, 4 if splits == 8 else 8


def cached_attention(
    launch: Launcher, qkv: Tensor, heads: Heads, cache: Tensor, rows: CacheRows, arrivals: Tensor
) -> Tensor:
    """`arrivals` is a zero for each processor, and is left so."""
    parts, count, width = qkv.shape
    out = cache.new_empty((count, heads.queries * heads.dim))
    splits, span, warps = _cut(launch.card, count * heads.keys, rows.one_per_sequence)
    pieces = None
    if splits > 1:
        pieces = out.new_empty((count, splits, heads.queries, heads.dim + _TALLIES.value), dtype=torch.float32)
    for result, store in passes(rows, out):
        launch(
            _cached,
            (count, heads.keys, splits),
            *(qkv, heads.rope, cache, rows.starts, rows.positions, result, pieces, arrivals, count * width),
            **head_sizes(heads),
            SPAN=span,
            PARTS=parts,
            STORE=store,
            SPLITS=splits,
            num_warps=warps if result is not None else 1,
            num_stages=1,
            maxnreg=most_registers(warps) if span > 64 else None,
        )
    return out
