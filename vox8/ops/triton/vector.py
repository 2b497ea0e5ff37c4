"""The product of one row at a time, without tensor cores, and with the row's norm."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from vox8.ops.operands import FP8, Linear, Norm, Residual
from vox8.ops.triton.arithmetic import swiglu, widen
from vox8.ops.triton.launch import Launcher
from vox8.ops.triton.ordering import admit_next, await_inputs, keep_order, load
from vox8.ops.triton.product import Tile
from vox8.ops.triton.rows import added, load_parts


@triton.jit(do_not_specialize=["late"])
def _vector(
    base: tl.tensor,
    update: tl.tensor,
    total: tl.tensor,
    gains: tl.tensor,
    w: tl.tensor,
    w_scales: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    eps: tl.tensor,
    late: tl.tensor,
    OUTPUTS: tl.constexpr,
    INPUTS: tl.constexpr,
    COLUMNS: tl.constexpr,
    DEPTH: tl.constexpr,
    RUN: tl.constexpr,
    PARTS: tl.constexpr,
    GATED: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    """One program takes `COLUMNS` outputs and `DEPTH` inputs. With `gains` that is the whole row, and each norms it."""
    if late == 0:
        admit_next(OVERLAP)
    RAGGED: tl.constexpr = OUTPUTS % COLUMNS != 0 or INPUTS % DEPTH != 0
    first, part, row = tl.program_id(0) * COLUMNS, tl.program_id(1), tl.program_id(2)
    i, k = tl.arange(0, COLUMNS << GATED), part * DEPTH + tl.arange(0, DEPTH)[None, :]
    n = first + (i >> GATED)
    channel = n + i % 2 * OUTPUTS if GATED else n
    # As many of each operand to a thread, so that none has to move.
    w_at, k = tl.max_contiguous(w + channel[:, None] * INPUTS + k, [1, RUN]), tl.max_contiguous(k, [1, RUN])
    weights = load(w_at, (n[:, None] < OUTPUTS) & (k < INPUTS), RAGGED, ONCE=True)
    if w_scales is not None:
        scale = load(w_scales + channel, n < OUTPUTS, RAGGED)
    if bias is not None:
        shift = load(bias + channel, n < OUTPUTS, RAGGED)
    if gains is not None:
        gain = load(gains + k, k < INPUTS, RAGGED)
    await_inputs(OVERLAP)
    admit_next(OVERLAP)
    x = load(base + row * INPUTS + k, k < INPUTS, RAGGED).to(tl.float32)
    if update is not None:
        parts = load_parts(update + k, k < INPUTS, INPUTS, PARTS)
        keep_order()
        x += added(parts)
        tl.store(total + k, x, (k < INPUTS) & (first == 0))
    if gains is not None:
        x, factor = x * gain, tl.rsqrt(tl.sum(x * x, 1) / INPUTS + eps)
    # Widened only now: as float32 they would crowd other programs off the processor.
    y = tl.sum(widen(weights, tl.float32, False) * x, 1)
    if gains is not None:
        y *= factor
    if w_scales is not None:
        y *= scale
    if bias is not None:
        y += shift
    if GATED:
        gate, up = tl.split(tl.reshape(y, [COLUMNS, 2]))
        y, n = swiglu(gate, up), first + tl.arange(0, COLUMNS)
    tl.store(out + (part * tl.num_programs(2) + row) * OUTPUTS + n, y, n < OUTPUTS)


def vector_product(
    launch: Launcher,
    x: Residual,
    norm: Norm | None,
    linear: Linear,
    tile: Tile,
    dtype: torch.dtype,
    gated: bool = False,
) -> tuple[Tensor, Tensor]:
    """The residual added up, and its product as parts. Only a lone row may have an update or a norm."""
    (base, update), weight = x, linear.weight
    _, rows, inputs = base.shape
    outputs, columns = len(weight) >> gated, tile.outputs >> gated
    total = None if update is None else base.new_empty(rows, inputs)
    out = weight.new_empty((tile.parts, rows, outputs), dtype=dtype)
    if weight.dtype == FP8 and not launch.card.has_fp8:
        weight = weight.view(torch.int8)
    gains, eps = norm or (None, 0.0)
    launch(
        _vector,
        (triton.cdiv(outputs, columns), tile.parts, rows),
        *(base, update, total, gains, weight, linear.scale, linear.bias, out, eps, int(tile.late)),
        OUTPUTS=outputs,
        INPUTS=inputs,
        COLUMNS=columns,
        DEPTH=tile.inputs,
        RUN=16 // base.element_size(),
        PARTS=0 if update is None else len(update),
        GATED=int(gated),
        num_warps=tile.warps,
        maxnreg=tile.registers,
        reserve=tile.reserve,
    )
    return base[0] if total is None else total, out
