"""SwiGLU as a kernel of its own, for a gate-and-up GEMM that used split-K."""

import triton
import triton.language as tl
from torch import Tensor

from vox8.ops.triton.arithmetic import swiglu
from vox8.ops.triton.launch import Launcher
from vox8.ops.triton.norm import added, load_partials
from vox8.ops.triton.pdl import pdl_launch_dependents, pdl_wait, scheduling_fence

_COLUMNS = 1024


@triton.jit
def _split_k_swiglu(
    x: tl.tensor,
    out: tl.tensor,
    partial_stride: tl.tensor,
    WIDTH: tl.constexpr,
    COLUMNS: tl.constexpr,
    PARTIALS: tl.constexpr,
    PDL: tl.constexpr,
) -> None:
    pdl_launch_dependents(PDL)
    row, columns = tl.program_id(1), tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    at, inside = x + row * 2 * WIDTH + columns, columns < WIDTH
    pdl_wait(PDL)
    gates, ups = (
        load_partials(at, inside, partial_stride, PARTIALS),
        load_partials(at + WIDTH, inside, partial_stride, PARTIALS),
    )
    scheduling_fence()
    tl.store(out + row * WIDTH + columns, swiglu(added(gates), added(ups)), inside)


def split_k_swiglu(launch: Launcher, x: Tensor) -> Tensor:
    """Partials [split_k, rows, gates and then as many ups] -> [rows, gates]."""
    partials, rows, width = len(x), x.shape[1], x.shape[2] // 2
    out = x.new_empty(rows, width)
    launch(
        _split_k_swiglu,
        (triton.cdiv(width, _COLUMNS), rows),
        x,
        out,
        x.stride(0),
        WIDTH=width,
        COLUMNS=_COLUMNS,
        PARTIALS=partials,
    )
    return out
