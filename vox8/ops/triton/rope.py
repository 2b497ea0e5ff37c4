"""Reading heads straight from the QKV partials, with RoPE."""

import triton
import triton.language as tl

from vox8.ops.triton.norm import added, load_partials


@triton.jit
def angles(rope: tl.tensor, positions: tl.tensor, HALF: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    cos, sin = 1.0, 0.0
    if rope is not None:
        at = rope + positions * (2 * HALF) + tl.arange(0, HALF)[None, :]
        cos, sin = tl.load(at), tl.load(at + HALF)
    return cos, sin


@triton.jit
def load_halves(at: tl.tensor, mask: tl.tensor, partial_stride: tl.tensor, PARTIALS: tl.constexpr) -> tl.tuple:
    """The partials of both halves of the heads at `at`."""
    return load_partials(at, mask, partial_stride, PARTIALS), load_partials(
        at + at.shape[-1], mask, partial_stride, PARTIALS
    )


@triton.jit
def rotated(
    halves: tl.tuple, cos: tl.tensor, sin: tl.tensor, DTYPE: tl.constexpr, gain: tl.tensor = None, eps: tl.tensor = None
) -> tuple[tl.tensor, tl.tensor]:
    """Both halves after RoPE. With `gain`, each head is RMS-normed and scaled first."""
    low, high = added(halves[0]), added(halves[1])
    if gain is not None:
        factor = gain * tl.rsqrt(tl.sum(low * low + high * high, 1) / (2 * low.shape[1]) + eps)[:, None]
        low, high = low * factor, high * factor
    return (low * cos - high * sin).to(DTYPE), (high * cos + low * sin).to(DTYPE)
