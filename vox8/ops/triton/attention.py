"""Grouped-query attention over the KV cache. With few rows, each sequence is split among programs (split-KV)."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from vox8.ops.operands import CacheRows, HeadNorm, Heads
from vox8.ops.triton.arithmetic import LOG2_E, divide
from vox8.ops.triton.launch import GpuInfo, Launcher, max_registers
from vox8.ops.triton.norm import added, load_partials
from vox8.ops.triton.pdl import pdl_launch_dependents, pdl_wait, scheduling_fence, settled
from vox8.ops.triton.rope import angles, load_halves, rotated

_STATISTICS = tl.constexpr(
    16
)  # After a split's values come its top score and its mass, and padding to keep it aligned.


@triton.jit
def _load_kv(
    sequence: tl.tensor, t: tl.tensor, position: tl.tensor, KEYS: tl.constexpr, DIM: tl.constexpr
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Both halves of the keys, and the values, at those of `t` that come before `position`."""
    entries, earlier = sequence + t * (2 * KEYS * DIM), t < position
    keys = entries[None, :] + tl.arange(0, DIM // 2)[:, None]
    low, high = tl.load(keys, earlier[None, :], 0.0), tl.load(keys + DIM // 2, earlier[None, :], 0.0)
    return low, high, tl.load(entries[:, None] + KEYS * DIM + tl.arange(0, DIM)[None, :], earlier[:, None], 0.0)


@triton.jit
def _online_softmax(
    query: tl.tuple, entries: tl.tuple, earlier: tl.tensor, so_far: tl.tuple, SCALE: tl.constexpr
) -> tl.tuple:
    """One tile of an online softmax in base 2: the top score, its mass in every column, and the weighted values."""
    top, mass, attended = so_far
    scores = tl.dot(query[1], entries[1], tl.dot(query[0], entries[0]))
    scores = tl.where(earlier[None, :], scores * SCALE, -float("inf"))
    new_top = tl.maximum(top, tl.max(scores, 1))
    shares, fade = tl.exp2(scores - new_top[:, None]), tl.exp2(top - new_top)
    # As a product with ones, the mass needs no sum across warps.
    shares, values = shares.to(entries[2].dtype), entries[2]
    mass = tl.dot(shares, tl.full(values.shape, 1, values.dtype), mass * fade[:, None])
    return new_top, mass, tl.dot(shares, values, attended * fade[:, None])


@triton.jit
def _reduce_splits(
    split_results: tl.tensor,
    arrivals: tl.tensor,
    out: tl.tensor,
    so_far: tl.tuple,
    group: tl.tensor,
    split: tl.tensor,
    splits: tl.tensor,
    GROUP: tl.constexpr,
    SPLITS: tl.constexpr,
) -> None:
    """Stores this split's result. The last split to arrive adds them all up, always in the same order."""
    top, mass, attended = so_far
    DIM: tl.constexpr = attended.shape[1]
    STRIDE: tl.constexpr = DIM + _STATISTICS
    g, whole = tl.arange(0, attended.shape[0])[:, None], tl.arange(0, DIM)[None, :]
    split_results += group * SPLITS * GROUP * STRIDE
    mine = split_results + (split * GROUP + g) * STRIDE
    tl.store(mine + whole, attended, g < GROUP)
    tl.store(mine + DIM, top, g < GROUP)
    tl.store(mine + DIM + 1, mass, g < GROUP)
    tl.debug_barrier()
    if tl.atomic_add(arrivals + group, 1) == splits - 1:
        tl.store(arrivals + group, 0)
        h = tl.arange(0, triton.next_power_of_2(GROUP))[:, None]
        heads, present = split_results + h * STRIDE, h < GROUP
        best, total, sums = tl.full(h.shape, -float("inf"), tl.float32), 0.0, 0.0
        for other in tl.static_range(SPLITS):
            at, there = heads + other * GROUP * STRIDE, present & (other < splits)
            its_top = tl.load(at + DIM, there, -1e30, cache_modifier=".cg")
            new_best = tl.maximum(best, its_top)
            fade, share, best = tl.exp2(best - new_best), tl.exp2(its_top - new_best), new_best
            total = total * fade + tl.load(at + DIM + 1, there, 0.0, cache_modifier=".cg") * share
            sums = sums * fade + tl.load(at + whole, there, 0.0, cache_modifier=".cg") * share
        tl.store(out + (group * GROUP + h) * DIM + whole, sums * divide(1.0, total), present)


@triton.jit(do_not_specialize=["starts", "positions"])
def _attention(
    qkv: tl.tensor,
    rope: tl.tensor,
    cache: tl.tensor,
    starts: tl.tensor,
    positions: tl.tensor,
    out: tl.tensor,
    split_results: tl.tensor,
    arrivals: tl.tensor,
    temperatures: tl.tensor,
    partial_stride: tl.tensor,
    eps: tl.tensor,
    WIDTH: tl.constexpr,
    QUERIES: tl.constexpr,
    KEYS: tl.constexpr,
    DIM: tl.constexpr,
    HEADS: tl.constexpr,
    SPAN: tl.constexpr,
    PARTIALS: tl.constexpr,
    STORE: tl.constexpr,
    SPLITS: tl.constexpr,
    PDL: tl.constexpr,
) -> None:
    """One program takes one key head of one row, and every `SPLITS`th span of its earlier positions in the cache.

    The row's own key and value come from `qkv`, and fall to the first split. With `temperatures`, queries and
    keys are RMS-normed, and each head is gated.
    """
    pdl_launch_dependents(PDL)
    HALF: tl.constexpr = DIM // 2
    GROUP: tl.constexpr = QUERIES // KEYS
    ENTRY: tl.constexpr = 2 * KEYS * DIM
    SCALE: tl.constexpr = DIM**-0.5 * LOG2_E
    DTYPE: tl.constexpr = cache.dtype.element_ty
    row, head = tl.program_id(0), tl.program_id(1)
    g, half, whole = tl.arange(0, HEADS)[:, None], tl.arange(0, HALF)[None, :], tl.arange(0, DIM)[None, :]
    # Uploads, which end before any kernel after them starts, are all that writes these two.
    position, sequence = tl.load(positions + row).to(tl.int32), cache + tl.load(starts + row) * ENTRY + head * DIM
    cos, sin = angles(rope, position, HALF)
    split, splits = tl.program_id(2), tl.minimum(tl.cdiv(position, SPAN), SPLITS)
    if SPLITS > 1 and split > 0 and split >= splits:
        return
    t = split * SPAN + tl.arange(0, SPAN)
    if STORE and out is not None:  # Earlier steps stored these, and an upload lies between.
        first_kv = _load_kv(sequence, t, position, KEYS, DIM)
    mine = qkv + row * WIDTH
    key = mine + (QUERIES + head) * DIM
    q_gain, k_gain = None, None
    if temperatures is not None:
        q_gain, k_gain = tl.load(temperatures + head * GROUP + g, g < GROUP, 0.0), 1.0
    pdl_wait(PDL)
    k = load_halves(key + half, half < HALF, partial_stride, PARTIALS)
    v = load_partials(key + KEYS * DIM + whole, whole < DIM, partial_stride, PARTIALS)
    if out is not None:
        q = load_halves(mine + (head * GROUP + g) * DIM + half, g < GROUP, partial_stride, PARTIALS)
        if temperatures is not None:
            gates = load_partials(
                mine + (QUERIES + 2 * KEYS) * DIM + head * GROUP + g, g < GROUP, partial_stride, PARTIALS
            )
    if not STORE:
        first_kv = _load_kv(sequence, t, position, KEYS, DIM)
    scheduling_fence()
    k_low, k_high = rotated(k, cos, sin, DTYPE, k_gain, eps)
    v = added(v).to(DTYPE)
    if out is not None:
        query = rotated(q, cos, sin, DTYPE, q_gain, eps)
        query, own = (settled(query[0]), settled(query[1])), tl.where(split == 0, 1.0, 0.0)
        top = tl.sum(query[0].to(tl.float32) * k_low + query[1].to(tl.float32) * k_high, 1) * SCALE
        mass, attended = tl.zeros([HEADS, DIM], tl.float32) + own, tl.zeros([HEADS, DIM], tl.float32) + own * v
        top, mass, attended = _online_softmax(query, first_kv, t < position, (top, mass, attended), SCALE)
        for start in range(SPLITS * SPAN, position - split * SPAN, SPLITS * SPAN):
            entries = _load_kv(sequence, start + t, position, KEYS, DIM)
            top, mass, attended = _online_softmax(query, entries, start + t < position, (top, mass, attended), SCALE)
        if temperatures is not None:
            attended *= tl.sigmoid(added(gates))
        group = row * KEYS + head
        if SPLITS == 1 or splits <= 1:
            tl.store(out + (group * GROUP + g) * DIM + whole, attended * divide(1.0, mass), g < GROUP)
        else:
            so_far = top[:, None], tl.max(mass, 1)[:, None], attended
            _reduce_splits(split_results, arrivals, out, so_far, group, split, splits, GROUP, SPLITS)
    if STORE and split == 0:
        entry = sequence + position * ENTRY
        tl.store(entry + half, k_low)
        tl.store(entry + HALF + half, k_high)
        tl.store(entry + KEYS * DIM + whole, v)


def _launch_shape(gpu: GpuInfo, groups: int, may_split: bool, long: bool) -> tuple[int, int, int]:
    """For so many rows x KV heads: the KV splits, the positions in a tile, and the warps."""
    # Few rows wait on latency, which wide tiles shorten; many fill the GPU, and narrow ones waste less.
    if groups > 256:
        return 1, 64, 4
    if long and may_split and groups <= min(4, gpu.sms // 16):
        return 16, 64, 4
    splits = min(8, triton.next_power_of_2(gpu.sms // groups // 2 + 1)) if may_split else 1
    return splits, 128, 4 if splits == 8 else 8


def cached_attention(
    launch: Launcher,
    qkv: Tensor,
    heads: Heads,
    cache: Tensor,
    rows: CacheRows,
    norm: HeadNorm | None,
    arrivals: Tensor,
) -> Tensor:
    """[rows, queries x dim]. `arrivals` holds a zero for each SM, and is left so."""
    (partials, count, width), (temperatures, eps) = qkv.shape, norm or (None, None)
    out = cache.new_empty((count, heads.queries * heads.dim))
    long = norm is not None  # The model with gated heads spends 86 positions on a second of speech.
    splits, span, warps = _launch_shape(launch.gpu, count * heads.keys, rows.one_per_sequence, long)
    split_results = None
    if splits > 1:
        shape = count, splits, heads.queries, heads.dim + _STATISTICS.value
        split_results = out.new_empty(shape, dtype=torch.float32)
    # Rows that attend to each other are all stored by a first launch.
    for result, store in [(out, True)] if rows.one_per_sequence else [(None, True), (out, False)]:
        launch(
            _attention,
            (count, heads.keys, splits),
            *(qkv, heads.rope, cache, rows.starts, rows.positions, result, split_results, arrivals),
            *(temperatures, count * width, eps),
            WIDTH=width,
            QUERIES=heads.queries,
            KEYS=heads.keys,
            DIM=heads.dim,
            HEADS=max(16, triton.next_power_of_2(heads.queries // heads.keys)),  # the rows of a tensor-core tile
            SPAN=span,
            PARTIALS=partials,
            STORE=store,
            SPLITS=splits,
            num_warps=warps if result is not None else 1,
            num_stages=1,
            maxnreg=max_registers(warps) if span > 64 else None,
        )
    return out
