"""The GEMV: one row at a time, without tensor cores, optionally with the residual add and RMS norm fused in."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from vox8.ops.operands import FP8, Linear, Norm, Residual
from vox8.ops.triton.arithmetic import swiglu, widen
from vox8.ops.triton.gemm import Tile
from vox8.ops.triton.launch import Launcher
from vox8.ops.triton.norm import added, load_partials
from vox8.ops.triton.pdl import load, pdl_launch_dependents, pdl_wait, scheduling_fence


@triton.jit(do_not_specialize=["late_pdl"])
def _gemv(
    base: tl.tensor,
    update: tl.tensor,
    total: tl.tensor,
    gains: tl.tensor,
    w: tl.tensor,
    w_scales: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    eps: tl.tensor,
    late_pdl: tl.tensor,
    OUTPUTS: tl.constexpr,
    INPUTS: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    RUN: tl.constexpr,
    PARTIALS: tl.constexpr,
    GATED: tl.constexpr,
    PDL: tl.constexpr,
) -> None:
    """One program takes `BLOCK_N` outputs and `BLOCK_K` inputs. With `gains` it takes all K, and norms the row."""
    if late_pdl == 0:
        pdl_launch_dependents(PDL)
    RAGGED: tl.constexpr = OUTPUTS % BLOCK_N != 0 or INPUTS % BLOCK_K != 0
    first, part, row = tl.program_id(0) * BLOCK_N, tl.program_id(1), tl.program_id(2)
    i, k = tl.arange(0, BLOCK_N << GATED), part * BLOCK_K + tl.arange(0, BLOCK_K)[None, :]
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
    pdl_wait(PDL)
    pdl_launch_dependents(PDL)
    x = load(base + row * INPUTS + k, k < INPUTS, RAGGED).to(tl.float32)
    if update is not None:
        partials = load_partials(update + k, k < INPUTS, INPUTS, PARTIALS)
        scheduling_fence()
        x += added(partials)
        tl.store(total + k, x, (k < INPUTS) & (first == 0))
    if gains is not None:
        x, factor = x * gain, tl.rsqrt(tl.sum(x * x, 1) / INPUTS + eps)
    # Widened only now: as float32 they would crowd other programs off the SM.
    y = tl.sum(widen(weights, tl.float32, False) * x, 1)
    if gains is not None:
        y *= factor
    if w_scales is not None:
        y *= scale
    if bias is not None:
        y += shift
    if GATED:
        gate, up = tl.split(tl.reshape(y, [BLOCK_N, 2]))
        y, n = swiglu(gate, up), first + tl.arange(0, BLOCK_N)
    tl.store(out + (part * tl.num_programs(2) + row) * OUTPUTS + n, y, n < OUTPUTS)


def gemv(
    launch: Launcher,
    x: Residual,
    norm: Norm | None,
    linear: Linear,
    tile: Tile,
    dtype: torch.dtype,
    gated: bool = False,
) -> tuple[Tensor, Tensor]:
    """The residual added up, and its split-K partials. Only a single row may have an update or a norm."""
    (base, update), weight = x, linear.weight
    _, rows, inputs = base.shape
    outputs, columns = len(weight) >> gated, tile.block_n >> gated
    total = None if update is None else base.new_empty(rows, inputs)
    out = weight.new_empty((tile.split_k, rows, outputs), dtype=dtype)
    if weight.dtype == FP8 and not launch.gpu.has_fp8:
        weight = weight.view(torch.int8)
    gains, eps = norm or (None, 0.0)
    launch(
        _gemv,
        (triton.cdiv(outputs, columns), tile.split_k, rows),
        *(base, update, total, gains, weight, linear.scale, linear.bias, out, eps, int(tile.late_pdl)),
        OUTPUTS=outputs,
        INPUTS=inputs,
        BLOCK_N=columns,
        BLOCK_K=tile.block_k,
        RUN=16 // base.element_size(),
        PARTIALS=0 if update is None else len(update),
        GATED=int(gated),
        num_warps=tile.num_warps,
        maxnreg=tile.maxnreg,
        smem_kib=tile.smem_kib,
    )
    return base[0] if total is None else total, out
