"""The kernel before a GEMM: adds split-K partials to the residual, applies RMS norm, and quantises to FP8."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from vox8.ops.operands import FP8, FP8_MAX, Norm, Residual
from vox8.ops.triton.arithmetic import divide
from vox8.ops.triton.launch import Launcher, max_registers
from vox8.ops.triton.pdl import pdl_launch_dependents, pdl_wait, prefetch_in_spare_programs

_FP8_MAX = tl.constexpr(FP8_MAX)
_MANY_ROWS = 256


class GemmInput(NamedTuple):
    """A GEMM's activations. As FP8, a row may be two adjacent terms: the second is the first's rounding error."""

    values: Tensor  # [rows x terms, width]
    scales: Tensor | None = None  # [rows x terms], with FP8 values


class NextGemm(NamedTuple):
    """What the kernel that makes a GEMM's input does for that GEMM's sake."""

    smem_kib: int = 0  # to reserve; see `Launcher`
    prefetched: Tensor | None = None  # bytes of its weights, to pull into L2

    def grid(self, launch: Launcher, x: int, y: int) -> tuple[int, int, int]:
        """The kernel's own programs, and then planes of spare ones that prefetch."""
        return x, y, 1 if self.prefetched is None else 1 + triton.cdiv(launch.gpu.sms, x * y)

    @property
    def arguments(self) -> tuple[Tensor | None, int | None]:
        return self.prefetched, None if self.prefetched is None else len(self.prefetched)


NO_NEXT_GEMM = NextGemm()


@triton.jit
def load_partials(at: tl.tensor, mask: tl.tensor, partial_stride: tl.tensor, PARTIALS: tl.constexpr) -> tl.tuple:
    partials: tl.tuple = ()
    for part in tl.static_range(PARTIALS):
        partials += (tl.load(at + part * partial_stride, mask, 0.0),)
    return partials


@triton.jit
def added(partials: tl.tuple) -> tl.tensor:
    total = partials[0].to(tl.float32)
    for part in tl.static_range(1, len(partials)):
        total += partials[part]
    return total


@triton.jit
def sum_partials(at: tl.tensor, mask: tl.tensor, partial_stride: tl.tensor, PARTIALS: tl.constexpr) -> tl.tensor:
    return added(load_partials(at, mask, partial_stride, PARTIALS))


@triton.jit
def in_fp8_range(x: tl.tensor, peaks: tl.tensor, fixed_scale: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """[rows, width] over its [rows] scales, and those: the calibrated one, or what each row's peak needs."""
    if fixed_scale is None:
        scales = tl.maximum(peaks.to(tl.float32), 1e-20) / _FP8_MAX
    else:
        scales = tl.load(fixed_scale) + tl.zeros([x.shape[0]], tl.float32)
    return x.to(tl.float32) * divide(1.0, scales)[:, None], scales


@triton.jit
def _sum_and_peak(sum_a: tl.tensor, peak_a: tl.tensor, sum_b: tl.tensor, peak_b: tl.tensor) -> tl.tuple:
    return sum_a + sum_b, tl.maximum(peak_a, peak_b)


@triton.jit
def _add_norm_quantize(
    base: tl.tensor,
    update: tl.tensor,
    total: tl.tensor,
    gains: tl.tensor,
    out: tl.tensor,
    out_scales: tl.tensor,
    fixed_scale: tl.tensor,
    group_stride: tl.tensor,
    partial_stride: tl.tensor,
    eps: tl.tensor,
    prefetched: tl.tensor,
    prefetched_bytes: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    PARTIALS: tl.constexpr,
    TERMS: tl.constexpr,
    PDL: tl.constexpr,
) -> None:
    pdl_launch_dependents(PDL)
    if prefetched is not None:  # noqa: SIM102 - The outer test is made while compiling.
        if tl.program_id(2) > 0:
            prefetch_in_spare_programs(prefetched, prefetched_bytes)
            return
    row, columns = tl.program_id(1) * tl.num_programs(0) + tl.program_id(0), tl.arange(0, BLOCK)[None, :]
    if base.dtype.element_ty == tl.float32:  # As many of each part to a thread, so that none has to move.
        columns = tl.max_contiguous(columns, [1, 4])
    at, inside = row * WIDTH + columns, columns < WIDTH
    base += tl.program_id(1) * group_stride + tl.program_id(0) * WIDTH
    if gains is not None:
        gain = tl.load(gains + columns, inside, 0.0)
    pdl_wait(PDL)
    x = tl.load(base + columns, inside, 0.0).to(tl.float32)
    if update is not None:
        x += sum_partials(update + at, inside, partial_stride, PARTIALS)
        tl.store(total + at, x, inside)
    factor = 1.0
    if gains is None:
        peak = tl.max(tl.abs(x), 1)
    else:
        # One reduction gives both, and the norm's factor then goes into the scale.
        squares, peak = tl.reduce((x * x, tl.abs(x * gain)), 1, _sum_and_peak)
        x, factor = x * gain, tl.rsqrt(squares / WIDTH + eps)
        if TERMS == 0 or fixed_scale is not None:
            x, factor = x * factor[:, None], 1.0
    if TERMS == 0:
        tl.store(out + at, x, inside)
    else:
        x, scales = in_fp8_range(x, peak, fixed_scale)
        rounded, first = x.to(tl.float8e4nv), row * TERMS + tl.arange(0, 1)  # The cast saturates.
        tl.store(out + first[:, None] * WIDTH + columns, rounded, inside)
        tl.store(out_scales + first, scales * factor)
        if TERMS == 2:
            rest = (x - rounded.to(tl.float32)) * 16
            tl.store(out + (first[:, None] + 1) * WIDTH + columns, rest.to(tl.float8e4nv), inside)
            tl.store(out_scales + first + 1, scales * factor / 16)


def add_norm_quantize(
    launch: Launcher,
    residual: Residual,
    norm: Norm | None,
    dtype: torch.dtype,
    terms: int = 0,
    fixed_scale: Tensor | None = None,
    next_gemm: NextGemm = NO_NEXT_GEMM,
    max_warps: int = 8,
) -> tuple[Tensor, GemmInput]:
    """The residual added up, and that normed (if `norm` is given) as so many FP8 `terms`, or with none as `dtype`."""
    base, update = residual
    rows, width = base.shape[0] * base.shape[1], base.shape[2]
    # With many rows, the residual's bytes are the cost. Beside FP8 inputs, rounding it to BF16 adds no error of note.
    narrow = terms == 1 and rows > _MANY_ROWS
    total = None if update is None else base.new_empty((rows, width), dtype=dtype if narrow else torch.float32)
    if terms:
        out = GemmInput(
            base.new_empty((rows * terms, width), dtype=FP8), base.new_empty(rows * terms, dtype=torch.float32)
        )
    else:
        out, fixed_scale = GemmInput(base.new_empty((rows, width), dtype=dtype)), None
    gains, eps = norm or (None, 0.0)
    block = triton.next_power_of_2(width)
    warps = max(1, min(max_warps, block // (128 if rows <= _MANY_ROWS else 256)))
    launch(
        _add_norm_quantize,
        next_gemm.grid(launch, base.shape[1], base.shape[0]),
        *(base, update, total, gains, *out, fixed_scale, base.stride(0), rows * width, eps),
        *next_gemm.arguments,
        WIDTH=width,
        BLOCK=block,
        PARTIALS=0 if update is None else len(update),
        TERMS=terms,
        smem_kib=next_gemm.smem_kib,
        num_warps=warps,
        maxnreg=max_registers(warps),
    )
    return base.flatten(0, 1) if total is None else total, out
