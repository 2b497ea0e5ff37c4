"""Reading heads straight from QKV parts, with RoPE."""

import triton
import triton.language as tl

from vox8.ops.triton.rows import sum_parts


@triton.jit
def angles(rope: tl.tensor, positions: tl.tensor, HALF: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    cos, sin = 1.0, 0.0
    if rope is not None:
        at = rope + positions * (2 * HALF) + tl.arange(0, HALF)[None, :]
        cos, sin = tl.load(at), tl.load(at + HALF)
    return cos, sin


@triton.jit
def rotated(
    at: tl.tensor,
    mask: tl.tensor,
    cos: tl.tensor,
    sin: tl.tensor,
    part_stride: tl.tensor,
    HALF: tl.constexpr,
    PARTS: tl.constexpr,
    DTYPE: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """The two halves of the heads that start at `at`."""
    low, high = sum_parts(at, mask, part_stride, PARTS), sum_parts(at + HALF, mask, part_stride, PARTS)
    return (low * cos - high * sin).to(DTYPE), (high * cos + low * sin).to(DTYPE)
