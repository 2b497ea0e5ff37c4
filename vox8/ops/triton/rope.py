"""Reading heads straight from QKV parts, with RoPE."""

import triton
import triton.language as tl

from vox8.ops.triton.rows import added, load_parts


@triton.jit
def angles(rope: tl.tensor, positions: tl.tensor, HALF: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    cos, sin = 1.0, 0.0
    if rope is not None:
        at = rope + positions * (2 * HALF) + tl.arange(0, HALF)[None, :]
        cos, sin = tl.load(at), tl.load(at + HALF)
    return cos, sin


@triton.jit
def load_halves(at: tl.tensor, mask: tl.tensor, part_stride: tl.tensor, PARTS: tl.constexpr) -> tl.tuple:
    """The parts of the heads whose first halves are at `at`."""
    return load_parts(at, mask, part_stride, PARTS), load_parts(at + at.shape[-1], mask, part_stride, PARTS)


@triton.jit
def rotated(halves: tl.tuple, cos: tl.tensor, sin: tl.tensor, DTYPE: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    low, high = added(halves[0]), added(halves[1])
    return (low * cos - high * sin).to(DTYPE), (high * cos + low * sin).to(DTYPE)
