"""The matrix product, for FP8 or 16-bit weights, with its scales, bias, SwiGLU gate and skip."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from vox8.ops.operands import FP8, Linear
from vox8.ops.triton.arithmetic import swiglu, widen
from vox8.ops.triton.launch import TRITON_DTYPES, Blocks, Launcher
from vox8.ops.triton.ordering import ON_GPU, admit_next, await_inputs, load, prefetch
from vox8.ops.triton.rows import Rows, in_fp8_range


class Tile(NamedTuple):
    """One program's share of a product."""

    rows: int  # With one, it is a product of `vector.py`.
    outputs: int
    inputs: int  # at a time. If that is all of its part, the weights are loaded before the input is ready.
    parts: int = 1  # programs that share the inputs; the result is then in as many parts
    warps: int = 4
    stages: int = 3
    terms: int = 0  # of FP8 that each input row becomes, and that `rows` counts; with none, the weights are widened
    weights_first: bool = True  # as the left operand, which tensor cores take from registers
    late: bool = False  # admit the next kernel only after the wait, which keeps room on the processors for this one
    prefetch: bool = False  # pull all of the weights into L2 at its start
    registers: int | None = None  # the most for each thread; see `most_registers`
    norms: bool = False  # each program norms a lone row for itself, which spares a kernel
    in_registers: bool = False  # where weights that are loaded early wait, in place of shared memory
    bulk: bool = False  # load them with the copy engine, so that other programs' loads need not queue behind them
    reserve: int = 0  # KiB of shared memory; see `Launcher`
    reserve_ahead: int = 0  # the same for the kernel that makes its input

    def loops(self, inputs: int) -> bool:
        return self.inputs * self.parts < inputs


@triton.jit
def _multiply(w: tl.tensor, x: tl.tensor, total: tl.tensor, WEIGHTS_FIRST: tl.constexpr) -> tl.tensor:
    return tl.dot(w, tl.trans(x), total) if WEIGHTS_FIRST else tl.dot(x, tl.trans(w), total)


@triton.jit
def _held(w: tl.tensor, DTYPE: tl.constexpr, IN_REGISTERS: tl.constexpr) -> tl.tensor:
    """Triton keeps a left operand in registers if pure arithmetic is the last thing done to it."""
    if IN_REGISTERS and w.dtype == tl.float8e4nv and ON_GPU:
        w = tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [w], w.dtype, is_pure=True, pack=4)
    return widen(w, DTYPE, not IN_REGISTERS)


@triton.jit
def _prefetch_together(w: tl.tensor, size: tl.tensor) -> None:
    """The first programs, which start at once, divide `size` bytes among them."""
    program = tl.program_id(1) * tl.num_programs(0) + tl.program_id(0)
    share = tl.cdiv(size, tl.minimum(tl.num_programs(0) * tl.num_programs(1), 128) * 256) * 256
    start = tl.minimum(program, 128) * share
    prefetch(w.to(tl.pointer_type(tl.int8)) + start, tl.minimum(share, size - start))


@triton.jit(do_not_specialize=["rows", "late", "prefetched"])
def _product(
    x: tl.tensor,
    x_scales: tl.tensor,
    fixed_scale: tl.tensor,
    w: tl.tensor,
    w_blocks: tl.tensor,
    w_scales: tl.tensor,
    bias: tl.tensor,
    skip: tl.tensor,
    out: tl.tensor,
    rows: tl.tensor,
    outputs: tl.tensor,
    inputs: tl.tensor,
    span: tl.tensor,
    late: tl.tensor,
    prefetched: tl.tensor,
    ROWS: tl.constexpr,
    OUTPUTS: tl.constexpr,
    INPUTS: tl.constexpr,
    DTYPE: tl.constexpr,
    TERMS: tl.constexpr,
    LOOP: tl.constexpr,
    GATED: tl.constexpr,
    RAGGED: tl.constexpr,
    WEIGHTS_FIRST: tl.constexpr,
    IN_REGISTERS: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """`outputs` counts the result's columns. Gated weights have as many gate rows, and then as many up rows."""
    if late == 0:
        admit_next(OVERLAP)
    row_tiles = tl.cdiv(rows, ROWS)
    row_tile, column_tile, part = tl.program_id(0) % row_tiles, tl.program_id(0) // row_tiles, tl.program_id(1)
    m, i, k = row_tile * ROWS + tl.arange(0, ROWS), tl.arange(0, OUTPUTS), part * span + tl.arange(0, INPUTS)
    COLUMNS: tl.constexpr = OUTPUTS // 2 if GATED else OUTPUTS
    # Gate and up rows alternate in runs that put each pair in one thread of a tensor-core tile.
    RUN: tl.constexpr = 8 if COLUMNS > 8 and WEIGHTS_FIRST else COLUMNS
    if GATED:
        n = column_tile * COLUMNS + i // (2 * RUN) * RUN + i % RUN
        channel = n + i // RUN % 2 * outputs
    else:
        n = column_tile * COLUMNS + i
        channel = n
    w_at, x_at = w + channel[:, None] * inputs + k[None, :], x + m[:, None] * inputs + k[None, :]
    n_inside, m_inside = n[:, None] < outputs, m[:, None] < rows
    HEIGHT: tl.constexpr = ROWS // 2 if TERMS == 2 else ROWS
    results, r = rows // 2 if TERMS == 2 else rows, row_tile * HEIGHT + tl.arange(0, HEIGHT)[:, None]
    columns = column_tile * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    at = (part * results + r) * outputs + columns
    inside = (r < results) & (columns < outputs) if RAGGED else r < results
    if w_scales is not None:
        w_scale = load(w_scales + channel, n < outputs, RAGGED)
    SMALL: tl.constexpr = ROWS * OUTPUTS <= 4096  # and so has the registers to load its bias and skip early
    if bias is not None and SMALL:
        shift = load(bias + channel, n < outputs, RAGGED)
    total = tl.zeros([OUTPUTS, ROWS] if WEIGHTS_FIRST else [ROWS, OUTPUTS], tl.float32)

    if OVERLAP:
        _prefetch_together(w, prefetched)
    if not LOOP:
        if w_blocks is None:
            weights = load(w_at, n_inside & (k[None, :] < inputs), RAGGED, ONCE=True)
        else:
            weights = w_blocks.load([column_tile * COLUMNS, part * span])
        weights = _held(weights, DTYPE, IN_REGISTERS)
    await_inputs(OVERLAP)
    admit_next(OVERLAP)
    if x_scales is not None:
        x_scale = tl.load(x_scales + m, m < rows, 0.0)
    if skip is not None and SMALL:
        skipped = tl.load(skip + at, inside, 0.0)

    if LOOP:
        for start in range(0, span, INPUTS):
            k_inside = k[None, :] + start < inputs
            weights = widen(load(w_at + start, n_inside & k_inside, RAGGED), DTYPE, False)
            values = load(x_at + start, m_inside & k_inside if RAGGED else m_inside, True)
            total = _multiply(weights, values.to(DTYPE), total, WEIGHTS_FIRST)
    else:
        values = load(x_at, m_inside & (k[None, :] < inputs) if RAGGED else m_inside, True)
        if TERMS > 0 and x_scales is None:
            values, x_scale = in_fp8_range(values, tl.max(tl.abs(values), 1), fixed_scale)
        total = _multiply(weights, values.to(DTYPE), total, WEIGHTS_FIRST)

    if WEIGHTS_FIRST:
        total = tl.trans(total)
    if TERMS > 0:
        total *= x_scale[:, None]
    if TERMS == 2:
        total = tl.sum(tl.reshape(total, [HEIGHT, 2, OUTPUTS]), 1)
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


def product(
    launch: Launcher,
    x: Rows,
    linear: Linear,
    tile: Tile,
    dtypes: tuple[torch.dtype, torch.dtype],
    *,
    gated: bool = False,
    skip: Tensor | None = None,
) -> Tensor:
    """[rows, in] -> [parts, rows, out], with `dtypes` for the arithmetic and for the result."""
    (rows, inputs), weight = x.values.shape, linear.weight
    outputs = len(weight) // 2 if gated else len(weight)
    out = weight.new_empty((tile.parts, rows // max(1, tile.terms), outputs), dtype=dtypes[1])
    if weight.dtype == FP8 and not tile.terms:
        weight = weight.view(torch.int8)
    span = triton.cdiv(inputs, tile.parts * tile.inputs) * tile.inputs
    ragged = len(weight) % tile.outputs != 0 or span * tile.parts != inputs
    bulk = tile.bulk and not gated and not ragged  # The engine takes whole, aligned blocks of adjacent rows.
    blocks = Blocks(weight, [outputs, inputs], [inputs, 1], [tile.outputs, tile.inputs]) if bulk else None
    launch(
        _product,
        (triton.cdiv(rows, tile.rows) * triton.cdiv(len(weight), tile.outputs), tile.parts),
        *(*x, linear.input_scale if tile.terms and x.scales is None else None),
        *(weight, blocks, linear.scale, linear.bias, skip, out, rows, outputs, inputs, span),
        *(int(tile.late), weight.nbytes // 16 * 16 if tile.prefetch else 0),
        ROWS=tile.rows,
        OUTPUTS=tile.outputs,
        INPUTS=tile.inputs,
        DTYPE=tl.float8e4nv if tile.terms else TRITON_DTYPES[dtypes[0]],
        TERMS=tile.terms,
        LOOP=tile.loops(inputs),
        GATED=gated,
        RAGGED=ragged,
        WEIGHTS_FIRST=tile.weights_first,
        IN_REGISTERS=tile.in_registers,
        reserve=tile.reserve,
        maxnreg=tile.registers,
        num_warps=tile.warps,
        num_stages=tile.stages,
    )
    return out
