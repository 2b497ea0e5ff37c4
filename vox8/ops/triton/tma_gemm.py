"""The FP8 GEMM for many rows on Hopper: TMA moves every tile, and a program may be persistent.

At these sizes the card runs at its power limit, so what pays is moving fewer bytes and issuing fewer instructions.
"""

import torch
import triton
import triton.language as tl

from vox8.ops.operands import FP8, FP8_MAX, Linear
from vox8.ops.triton.arithmetic import swiglu
from vox8.ops.triton.gemm import Tile
from vox8.ops.triton.launch import Launcher, TmaDescriptor
from vox8.ops.triton.norm import GemmInput
from vox8.ops.triton.pdl import load, pdl_launch_dependents, pdl_wait

_FP8_MAX = tl.constexpr(FP8_MAX)


@triton.jit
def _store(
    out: tl.tensor,
    out_scales: tl.tensor,
    total: tl.tensor,
    scales: tl.tuple,
    row: tl.tensor,
    column: tl.tensor,
    GATED: tl.constexpr,
) -> None:
    x_scales, rows, w_scale = scales
    m = row + tl.arange(0, total.shape[0])
    total = total * tl.load(x_scales + m, m < rows, 0.0)[:, None] * w_scale[None, :]
    if GATED:
        gate, up = tl.split(tl.permute(tl.reshape(total, [total.shape[0], 2, total.shape[1] // 2]), [0, 2, 1]))
        total = swiglu(gate, up)
    if out_scales is not None:  # Powers of two, so that `_share_scale` rounds nothing again.
        needed = tl.maximum(tl.max(tl.abs(total), 1), 1e-20) * (1 / _FP8_MAX)
        exponent = (needed.to(tl.int32, bitcast=True) + 0x7FFFFF) & 0x7F800000
        total *= (0x7F000000 - exponent).to(tl.float32, bitcast=True)[:, None]
        tl.store(out_scales + column // total.shape[1] * rows + m, exponent.to(tl.float32, bitcast=True), m < rows)
    out.store([row, column], total.to(out.dtype))


@triton.jit
def _one_tile(
    tile: tl.tensor, blocks: tl.tuple, operands: tl.tuple, out_scales: tl.tensor, EXTRA_M: tl.constexpr
) -> None:
    """The `EXTRA_M` rows have an accumulator of their own, as Triton's tensors come in powers of two."""
    x_scales, w, w_scales, rows, outputs, inputs = operands
    BLOCK_M: tl.constexpr = blocks[0].block_shape[0]
    GATED: tl.constexpr = w.block_shape[0] == 2
    COLUMNS: tl.constexpr = w.block_shape[1]
    BLOCK_N: tl.constexpr = w.block_shape[0] * COLUMNS
    BLOCK_K: tl.constexpr = w.block_shape[2]
    row_tiles = tl.cdiv(rows, BLOCK_M + EXTRA_M)
    row, column = tile % row_tiles * (BLOCK_M + EXTRA_M), tile // row_tiles * COLUMNS
    total = tl.zeros([BLOCK_M, BLOCK_N], tl.float32)
    if EXTRA_M > 0:
        extra = tl.zeros([EXTRA_M, BLOCK_N], tl.float32)
    for k in range(tl.cdiv(inputs, BLOCK_K)):
        weights = tl.trans(w.load([0, column, k * BLOCK_K]).reshape(BLOCK_N, BLOCK_K))
        total = tl.dot(blocks[0].load([row, k * BLOCK_K]), weights, total)
        if EXTRA_M > 0:
            extra = tl.dot(blocks[2].load([row + BLOCK_M, k * BLOCK_K]), weights, extra)
    i = tl.arange(0, BLOCK_N)
    n = column + i % COLUMNS
    scales = x_scales, rows, tl.load(w_scales + i // COLUMNS * outputs + n, n < outputs, 0.0)
    _store(blocks[1], out_scales, total, scales, row, column, GATED)
    if EXTRA_M > 0:
        _store(blocks[3], out_scales, extra, scales, row + BLOCK_M, column, GATED)


@triton.jit(do_not_specialize=["rows", "tiles"])
def _tma_gemm(
    x: tl.tensor,
    out: tl.tensor,
    extra_x: tl.tensor,
    extra_out: tl.tensor,
    x_scales: tl.tensor,
    w: tl.tensor,
    w_scales: tl.tensor,
    out_scales: tl.tensor,
    rows: tl.tensor,
    outputs: tl.tensor,
    inputs: tl.tensor,
    tiles: tl.tensor,
    EXTRA_M: tl.constexpr,
    PERSISTENT: tl.constexpr,
    PDL: tl.constexpr,
) -> None:
    """`w` is [1, N, K], or gates and ups as [2, N, K]. The descriptors' blocks give the tile's shape."""
    blocks = (x, out, extra_x, extra_out) if EXTRA_M > 0 else (x, out)
    operands = x_scales, w, w_scales, rows, outputs, inputs
    pdl_wait(PDL)
    pdl_launch_dependents(PDL)
    if PERSISTENT:  # Flattened, so that the next tile's loads overlap this one's epilogue.
        for tile in tl.range(tl.program_id(0), tiles, tl.num_programs(0), flatten=True):
            _one_tile(tile, blocks, operands, out_scales, EXTRA_M)
    else:
        _one_tile(tl.program_id(0), blocks, operands, out_scales, EXTRA_M)


@triton.jit
def _share_scale(
    x: tl.tensor,
    block_scales: tl.tensor,
    row_scales: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCKS: tl.constexpr,
    COLUMNS: tl.constexpr,
    PDL: tl.constexpr,
) -> None:
    """Brings a row's FP8 blocks, in place, to the largest of their scales."""
    pdl_launch_dependents(PDL)
    row, block = tl.program_id(0), tl.arange(0, BLOCKS)
    columns = block[:, None] * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    at, inside = x + row * WIDTH + columns, columns < WIDTH
    pdl_wait(PDL)
    scales = tl.load(block_scales + block * tl.num_programs(0) + row, block * COLUMNS < WIDTH, 0.0)
    values, largest = load(at, inside, WIDTH < BLOCKS * COLUMNS), tl.max(scales)
    tl.store(at, (values.to(tl.float16) * (scales / largest).to(tl.float16)[:, None]).to(tl.float8e4nv), inside)
    tl.store(row_scales + row, largest)


def tma_gemm(launch: Launcher, x: GemmInput, linear: Linear, tile: Tile, dtype: torch.dtype, gated: bool) -> GemmInput:
    """One FP8 term of [M, K] -> [M, N], for a linear with no bias. As FP8, the result is the next GEMM's input."""
    (rows, inputs), weight = x.values.shape, linear.weight.unflatten(0, (1 + gated, -1))
    outputs, columns = weight.shape[1], tile.block_n >> gated
    out = weight.new_empty((rows, outputs), dtype=dtype)
    blocks = triton.cdiv(outputs, columns)
    block_scales = weight.new_empty((blocks, rows), dtype=torch.float32) if dtype == FP8 else None
    tiles = triton.cdiv(rows, tile.block_m + tile.extra_m) * blocks
    launch(
        _tma_gemm,
        (min(tiles, launch.gpu.sms) if tile.persistent else tiles,),
        *(
            TmaDescriptor.of(tensor, [height, width]) if height else None
            for height in (tile.block_m, tile.extra_m)
            for tensor, width in ((x.values, tile.block_k), (out, columns))
        ),
        *(x.scales, TmaDescriptor.of(weight, [len(weight), columns, tile.block_k]), linear.scale),
        *(block_scales, rows, outputs, inputs, tiles),
        EXTRA_M=tile.extra_m,
        PERSISTENT=tile.persistent,
        **tile.launch_options,
    )
    if block_scales is None:
        return GemmInput(out)
    scales, most = block_scales.new_empty(rows), triton.next_power_of_2(blocks)
    launch(_share_scale, (rows,), out, block_scales, scales, WIDTH=outputs, BLOCKS=most, COLUMNS=columns)
    return GemmInput(out, scales)
