"""Work on whole rows: summing a stream's parts, RMS norm, and rounding to FP8."""

from typing import NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

from vox8.ops.operands import FP8, FP8_MAX, Norm
from vox8.ops.triton.launch import Launcher, admit_next, await_inputs

_FP8_MAX = tl.constexpr(FP8_MAX)


class Rows(NamedTuple):
    values: Tensor  # [rows, width]
    scales: Tensor | None = None  # [rows], with FP8 values


@triton.jit
def sum_parts(at: tl.tensor, mask: tl.tensor, part_stride: tl.tensor, PARTS: tl.constexpr) -> tl.tensor:
    total = tl.load(at, mask, 0.0).to(tl.float32)
    for part in tl.static_range(1, PARTS):
        total += tl.load(at + part * part_stride, mask, 0.0)
    return total


@triton.jit
def round_to_fp8(x: tl.tensor, fixed_scale: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """[rows, width] -> FP8 values and [rows] scales: the calibrated one, or what each row needs."""
    if fixed_scale is None:
        scales = tl.maximum(tl.max(tl.abs(x), 1).to(tl.float32), 1e-20) / _FP8_MAX
    else:
        scales = tl.load(fixed_scale) + tl.zeros([x.shape[0]], tl.float32)
    # The cast saturates.
    return (x.to(tl.float32) * (1 / scales)[:, None]).to(tl.float8e4nv), scales


@triton.jit
def _rows(
    stream: tl.tensor,
    total: tl.tensor,
    gains: tl.tensor,
    out: tl.tensor,
    out_scales: tl.tensor,
    fixed_scale: tl.tensor,
    part_stride: tl.tensor,
    eps: tl.tensor,
    WIDTH: tl.constexpr,
    BLOCK: tl.constexpr,
    PARTS: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    admit_next(OVERLAP)
    row, columns = tl.program_id(0), tl.arange(0, BLOCK)[None, :]
    at, inside = row * WIDTH + columns, columns < WIDTH
    if gains is not None:
        gain = tl.load(gains + columns, inside)
    await_inputs(OVERLAP)
    x = sum_parts(stream + at, inside, part_stride, PARTS)
    if total is not None:
        tl.store(total + at, x, inside)
    if gains is not None:
        x = tl.where(inside, x * gain, 0.0) * tl.rsqrt(tl.sum(x * x, 1) / WIDTH + eps)[:, None]
    if out_scales is not None:
        x, scales = round_to_fp8(x, fixed_scale)
        tl.store(out_scales + row + tl.arange(0, 1), scales)
    tl.store(out + at, x, inside)


def prepare_rows(
    launch: Launcher, stream: Tensor, norm: Norm | None, dtype: torch.dtype, fixed_scale: Tensor | None = None
) -> tuple[Tensor, Rows]:
    """A stream's total, and that total normed (if `norm` is given) and rounded to `dtype`."""
    parts, rows, width = stream.shape
    total = torch.empty_like(stream[0]) if parts > 1 else None
    out = Rows(stream.new_empty((rows, width), dtype=dtype))
    if dtype == FP8:
        out = Rows(out.values, stream.new_empty(rows, dtype=torch.float32))
    gains, eps = norm or (None, 0.0)
    block = triton.next_power_of_2(width)
    # Few rows wait on latency, which more threads hide; many rows wait on the reductions, which fewer shorten.
    warps = max(1, min(8, block // (128 if rows <= 256 else 512)))
    arguments = stream, total, gains, *out, fixed_scale if dtype == FP8 else None, rows * width, eps
    launch(_rows, (rows,), *arguments, WIDTH=width, BLOCK=block, PARTS=parts, num_warps=warps)
    return stream[0] if total is None else total, out
