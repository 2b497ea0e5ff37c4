"""Elementwise arithmetic that kernels share, in as few instructions as the GPU allows."""

import triton
import triton.language as tl
from triton.language.extra import libdevice

from vox8.ops.triton.pdl import ON_GPU

LOG2_E = tl.constexpr(1.4426950408889634)  # `exp2` is one instruction, and `exp` five.


@triton.jit
def divide(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """Within two units of the last place. It gives zero once `b` passes 2^126."""
    return libdevice.fast_dividef(a, b) if ON_GPU else a / b


@triton.jit
def swiglu(gate: tl.tensor, up: tl.tensor) -> tl.tensor:
    return divide(gate * up, 1 + tl.exp2(gate * -LOG2_E))


@triton.jit
def widen(w: tl.tensor, DTYPE: tl.constexpr, NOW: tl.constexpr) -> tl.tensor:
    """FP8 weights as `DTYPE`. As bytes they are unpacked by shifts, which need no FP8 type and outrun its casts.

    A byte's fields go where the wider type has them, and a factor of 2^120 mends the exponent's bias. `NOW` keeps the
    compiler from putting the work off until the multiplication.
    """
    if w.dtype == tl.int8 and tl.bfloat16 == DTYPE:
        w = tl.inline_asm_elementwise(
            """{ .reg .b32 a, b, gain, zero;
            mov.b32 gain, 0x7b807b80; mov.b32 zero, 0x80008000;
            prmt.b32 a, $2, 0, 0x9180; prmt.b32 b, $2, 0, 0xb3a2;
            shl.b32 a, a, 4; shl.b32 b, b, 4;
            and.b32 a, a, 0x87f087f0; and.b32 b, b, 0x87f087f0;
            fma.rn.bf16x2 $0, a, gain, zero; fma.rn.bf16x2 $1, b, gain, zero; }""",
            "=r,=r,r",
            [w],
            tl.bfloat16,
            not NOW,
            4,
        )
    elif w.dtype == tl.int8:
        bits = (w.to(tl.int32) << 20) & -0x78100000  # 0x87F00000
        w = bits.to(tl.float32, bitcast=True) * 2.0**120
    return w.to(DTYPE)
