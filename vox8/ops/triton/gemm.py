"""The GEMM for FP8 or 16-bit weights, with split-K and an epilogue of scales, bias, SwiGLU and skip."""

from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from vox8.ops.operands import FP8, Linear
from vox8.ops.triton.arithmetic import swiglu, widen
from vox8.ops.triton.launch import TRITON_DTYPES, Launcher, TmaDescriptor
from vox8.ops.triton.norm import GemmInput, in_fp8_range
from vox8.ops.triton.pdl import ON_GPU, load, pdl_launch_dependents, pdl_wait, prefetch


class Tile(NamedTuple):
    """A GEMM's launch configuration: [block_m, block_k] of the input against [block_n, block_k] of the weights."""

    block_m: int  # 1 selects the GEMV kernel.
    block_n: int
    block_k: int  # If it covers a whole split, the weights are loaded before the PDL wait.
    split_k: int = 1  # programs that share K; the result is as many partials
    num_warps: int = 4
    num_stages: int = 3
    terms: int = 0  # FP8 rows that each input row becomes, which block_m counts; with 0, the weights are widened
    swap_ab: bool = True  # weights as the left operand, which tensor cores can take from registers
    late_pdl: bool = False  # launch dependents only after the wait, which keeps room on the SMs for this kernel
    prefetch_l2: bool = False  # all of the weights, at the kernel's start
    maxnreg: int | None = None  # see `max_registers`
    fuse_norm: bool = False  # GEMV only: each program norms the row itself, which spares a kernel
    w_in_registers: bool = False  # where preloaded weights wait, in place of shared memory
    tma: bool = False  # load the weights by TMA, so that other programs' loads need not queue behind them
    smem_kib: int = 0  # shared memory to reserve; see `Launcher`
    producer_smem_kib: int = 0  # the same, for the kernel that makes the input
    producer_prefetch_kib: int = 0  # of the weights, which that kernel pulls into L2: without PDL, DRAM idles under it
    tma_loop: bool = False  # selects `tma_gemm`, which alone reads the next two
    extra_m: int = 0  # rows beyond `block_m`, so that a height which is no power of two can fill the SMs evenly
    persistent: bool = False  # one program for each SM, which takes tile after tile

    @property
    def launch_options(self) -> dict[str, Any]:
        """The fields that `Launcher` and Triton take, under the same names."""
        return {name: getattr(self, name) for name in ("smem_kib", "maxnreg", "num_warps", "num_stages")}

    def loops(self, k: int) -> bool:
        return self.block_k * self.split_k < k


@triton.jit
def _dot(w: tl.tensor, x: tl.tensor, total: tl.tensor, SWAP_AB: tl.constexpr) -> tl.tensor:
    return tl.dot(w, tl.trans(x), total) if SWAP_AB else tl.dot(x, tl.trans(w), total)


@triton.jit
def _preloaded(w: tl.tensor, DTYPE: tl.constexpr, IN_REGISTERS: tl.constexpr) -> tl.tensor:
    """Weights that were loaded before the PDL wait. Triton keeps them in registers after pure arithmetic."""
    if IN_REGISTERS and w.dtype == tl.float8e4nv and ON_GPU:
        w = tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [w], w.dtype, is_pure=True, pack=4)
    return widen(w, DTYPE, not IN_REGISTERS)


@triton.jit
def _prefetch_together(w: tl.tensor, size: tl.tensor) -> None:
    """Prefetches `size` bytes into L2. The first 128 programs, which start at once, divide them."""
    program = tl.program_id(1) * tl.num_programs(0) + tl.program_id(0)
    share = tl.cdiv(size, tl.minimum(tl.num_programs(0) * tl.num_programs(1), 128) * 256) * 256
    start = tl.minimum(program, 128) * share
    prefetch(w.to(tl.pointer_type(tl.int8)) + start, tl.minimum(share, size - start))


@triton.jit(do_not_specialize=["rows", "late_pdl", "prefetched"])
def _gemm(
    x: tl.tensor,
    x_scales: tl.tensor,
    fixed_scale: tl.tensor,
    w: tl.tensor,
    w_tma: tl.tensor,
    w_scales: tl.tensor,
    bias: tl.tensor,
    skip: tl.tensor,
    out: tl.tensor,
    rows: tl.tensor,
    outputs: tl.tensor,
    inputs: tl.tensor,
    span: tl.tensor,
    late_pdl: tl.tensor,
    prefetched: tl.tensor,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    DTYPE: tl.constexpr,
    TERMS: tl.constexpr,
    LOOP: tl.constexpr,
    GATED: tl.constexpr,
    RAGGED: tl.constexpr,
    SWAP_AB: tl.constexpr,
    IN_REGISTERS: tl.constexpr,
    PDL: tl.constexpr,
) -> None:
    """One tile of one K split. `outputs` is N; gated weights have N gate rows and then N up rows."""
    if late_pdl == 0:
        pdl_launch_dependents(PDL)
    row_tiles = tl.cdiv(rows, BLOCK_M)
    row_tile, column_tile, part = tl.program_id(0) % row_tiles, tl.program_id(0) // row_tiles, tl.program_id(1)
    m, i, k = row_tile * BLOCK_M + tl.arange(0, BLOCK_M), tl.arange(0, BLOCK_N), part * span + tl.arange(0, BLOCK_K)
    COLUMNS: tl.constexpr = BLOCK_N // 2 if GATED else BLOCK_N
    # Gate and up rows alternate in runs that put each pair in one thread of a tensor-core tile.
    RUN: tl.constexpr = 8 if COLUMNS > 8 and SWAP_AB else COLUMNS
    if GATED:
        n = column_tile * COLUMNS + i // (2 * RUN) * RUN + i % RUN
        channel = n + i // RUN % 2 * outputs
    else:
        n = column_tile * COLUMNS + i
        channel = n
    w_at, x_at = w + channel[:, None] * inputs + k[None, :], x + m[:, None] * inputs + k[None, :]
    n_inside, m_inside = n[:, None] < outputs, m[:, None] < rows
    HEIGHT: tl.constexpr = BLOCK_M // 2 if TERMS == 2 else BLOCK_M
    results, r = rows // 2 if TERMS == 2 else rows, row_tile * HEIGHT + tl.arange(0, HEIGHT)[:, None]
    columns = column_tile * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    at = (part * results + r) * outputs + columns
    inside = (r < results) & (columns < outputs) if RAGGED else r < results
    if w_scales is not None:
        w_scale = load(w_scales + channel, n < outputs, RAGGED)
    SMALL: tl.constexpr = BLOCK_M * BLOCK_N <= 4096  # and so has the registers to load its bias and skip early
    if bias is not None and SMALL:
        shift = load(bias + channel, n < outputs, RAGGED)
    total = tl.zeros([BLOCK_N, BLOCK_M] if SWAP_AB else [BLOCK_M, BLOCK_N], tl.float32)

    if PDL:
        _prefetch_together(w, prefetched)
    if not LOOP:
        if w_tma is None:
            weights = load(w_at, n_inside & (k[None, :] < inputs), RAGGED, ONCE=True)
        else:
            weights = w_tma.load([column_tile * COLUMNS, part * span])
        weights = _preloaded(weights, DTYPE, IN_REGISTERS)
    pdl_wait(PDL)
    pdl_launch_dependents(PDL)
    if x_scales is not None:
        x_scale = tl.load(x_scales + m, m < rows, 0.0)
    if skip is not None and SMALL:
        skipped = tl.load(skip + at, inside, 0.0)

    if LOOP:
        for start in range(0, span, BLOCK_K):
            k_inside = k[None, :] + start < inputs
            weights = widen(load(w_at + start, n_inside & k_inside, RAGGED), DTYPE, False)
            values = load(x_at + start, m_inside & k_inside if RAGGED else m_inside, True)
            total = _dot(weights, values.to(DTYPE), total, SWAP_AB)
    else:
        values = load(x_at, m_inside & (k[None, :] < inputs) if RAGGED else m_inside, True)
        if TERMS > 0 and x_scales is None:
            values, x_scale = in_fp8_range(values, tl.max(tl.abs(values), 1), fixed_scale)
        total = _dot(weights, values.to(DTYPE), total, SWAP_AB)

    if SWAP_AB:
        total = tl.trans(total)
    if TERMS > 0:
        total *= x_scale[:, None]
    if TERMS == 2:
        total = tl.sum(tl.reshape(total, [HEIGHT, 2, BLOCK_N]), 1)
    if w_scales is not None:
        total *= w_scale[None, :]
    if bias is not None:
        total += (shift if SMALL else load(bias + channel, n < outputs, RAGGED))[None, :]
    if GATED:
        gate, up = tl.split(tl.permute(tl.reshape(total, [HEIGHT, COLUMNS // RUN, 2, RUN]), [0, 1, 3, 2]))
        total = tl.reshape(swiglu(gate, up), [HEIGHT, COLUMNS])
    if skip is not None:
        total += skipped if SMALL else tl.load(skip + at, inside, 0.0)
    tl.store(out + at, total, inside)


def gemm(
    launch: Launcher,
    x: GemmInput,
    linear: Linear,
    tile: Tile,
    dtypes: tuple[torch.dtype, torch.dtype],
    *,
    gated: bool = False,
    skip: Tensor | None = None,
) -> Tensor:
    """[M, K] -> split-K partials [split_k, M, N], with `dtypes` for the arithmetic and for the result."""
    (rows, inputs), weight = x.values.shape, linear.weight
    outputs = len(weight) // 2 if gated else len(weight)
    out = weight.new_empty((tile.split_k, rows // max(1, tile.terms), outputs), dtype=dtypes[1])
    if weight.dtype == FP8 and not tile.terms:
        weight = weight.view(torch.int8)
    span = triton.cdiv(inputs, tile.split_k * tile.block_k) * tile.block_k
    ragged = len(weight) % tile.block_n != 0 or span * tile.split_k != inputs
    use_tma = tile.tma and not gated and not ragged  # TMA takes whole, aligned blocks of adjacent rows.
    descriptor = TmaDescriptor.of(weight, [tile.block_n, tile.block_k]) if use_tma else None
    launch(
        _gemm,
        (triton.cdiv(rows, tile.block_m) * triton.cdiv(len(weight), tile.block_n), tile.split_k),
        *(*x, linear.input_scale if tile.terms and x.scales is None else None),
        *(weight, descriptor, linear.scale, linear.bias, skip, out, rows, outputs, inputs, span),
        *(int(tile.late_pdl), weight.nbytes // 16 * 16 if tile.prefetch_l2 else 0),
        BLOCK_M=tile.block_m,
        BLOCK_N=tile.block_n,
        BLOCK_K=tile.block_k,
        DTYPE=tl.float8e4nv if tile.terms else TRITON_DTYPES[dtypes[0]],
        TERMS=tile.terms,
        LOOP=tile.loops(inputs),
        GATED=gated,
        RAGGED=ragged,
        SWAP_AB=tile.swap_ab,
        IN_REGISTERS=tile.w_in_registers,
        **tile.launch_options,
    )
    return out
