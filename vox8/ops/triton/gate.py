"""SwiGLU as a kernel of its own, after a product that was split along its input."""

import triton
import triton.language as tl
from torch import Tensor

from vox8.ops.triton.arithmetic import swiglu
from vox8.ops.triton.launch import Launcher
from vox8.ops.triton.ordering import admit_next, await_inputs, keep_order
from vox8.ops.triton.rows import added, load_parts

_COLUMNS = 1024


@triton.jit
def _gate(
    x: tl.tensor,
    out: tl.tensor,
    part_stride: tl.tensor,
    WIDTH: tl.constexpr,
    COLUMNS: tl.constexpr,
    PARTS: tl.constexpr,
    OVERLAP: tl.constexpr,
) -> None:
    admit_next(OVERLAP)
    row, columns = tl.program_id(1), tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    at, inside = x + row * 2 * WIDTH + columns, columns < WIDTH
    await_inputs(OVERLAP)
    gates, ups = load_parts(at, inside, part_stride, PARTS), load_parts(at + WIDTH, inside, part_stride, PARTS)
    keep_order()
    tl.store(out + row * WIDTH + columns, swiglu(added(gates), added(ups)), inside)


def gate(launch: Launcher, x: Tensor) -> Tensor:
    """Parts [parts, rows, gates and then as many ups] -> [rows, gates]."""
    parts, rows, width = len(x), x.shape[1], x.shape[2] // 2
    out = x.new_empty(rows, width)
    launch(_gate, (triton.cdiv(width, _COLUMNS), rows), x, out, x.stride(0), WIDTH=width, COLUMNS=_COLUMNS, PARTS=parts)
    return out
