"""Programmatic dependent launch (PDL), and the other primitives that order a kernel's loads."""

import triton
import triton.language as tl

# The interpreter runs no assembly.
ON_GPU = tl.constexpr(not triton.knobs.runtime.interpret)
_PREFETCH_STRIDE = tl.constexpr(64)  # bytes


# Written out, because Triton 3.4's own wrappers of these two instructions do not compile.
@triton.jit
def pdl_launch_dependents(PDL: tl.constexpr) -> None:
    if PDL:
        tl.inline_asm_elementwise("griddepcontrol.launch_dependents; // $0", "=r", [], tl.int32, False, 1)


@triton.jit
def scheduling_fence() -> None:
    """A point that ptxas moves no instruction across. It would else delay loads to save registers."""
    if ON_GPU:
        tl.inline_asm_elementwise("pmevent 0; // $0", "=r", [], tl.int32, False, 1)


@triton.jit
def pdl_wait(PDL: tl.constexpr) -> None:
    if PDL:
        scheduling_fence()  # What can be done while waiting stays before the wait.
        tl.inline_asm_elementwise("griddepcontrol.wait; // $0", "=r", [], tl.int32, False, 1)


@triton.jit
def settled(x: tl.tensor) -> tl.tensor:
    """An identity that pins 16-bit `x` to its layout. Triton would else recompute it in each warp of a dot."""
    if ON_GPU:
        x = tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [x], x.dtype, is_pure=False, pack=2)
    return x


@triton.jit
def load(at: tl.tensor, mask: tl.tensor, MASKED: tl.constexpr, ONCE: tl.constexpr = False) -> tl.tensor:
    """A load, masked only if `MASKED`. `ONCE` evicts it first, so that weights do not push activations out of L2."""
    zeros = tl.zeros(at.shape, at.dtype.element_ty) if MASKED else None
    return tl.load(at, mask if MASKED else None, zeros, eviction_policy="evict_first" if ONCE else "")


@triton.jit
def prefetch(at: tl.tensor, size: tl.tensor) -> None:
    """Starts to pull `size` bytes, a multiple of 16, into L2. It changes no value, so it may come before the wait."""
    tl.inline_asm_elementwise(
        """{ .reg .pred first; mov.u32 $0, %tid.x; setp.eq.u32 first, $0, 0; setp.gt.and.s32 first, $2, 0, first;
        @first cp.async.bulk.prefetch.L2.global [$1], $2; }""",
        "=&r,l,r",
        [at, size],
        tl.int32,
        is_pure=False,
        pack=1,
    )


@triton.jit
def prefetch_in_spare_programs(at: tl.tensor, size: tl.tensor) -> None:
    """Pulls `size` bytes into L2, on any GPU. The programs past the grid's first plane divide them."""
    plane = tl.num_programs(0) * tl.num_programs(1)
    program = (tl.program_id(2) - 1) * plane + tl.program_id(1) * tl.num_programs(0) + tl.program_id(0)
    SHARE: tl.constexpr = 256 * _PREFETCH_STRIDE
    for start in range(program * SHARE, size, (tl.num_programs(2) - 1) * plane * SHARE):
        lines = at + tl.minimum(start + tl.arange(0, 256) * _PREFETCH_STRIDE, size - 1)
        if ON_GPU:
            tl.inline_asm_elementwise("prefetch.global.L2 [$1]; // $0", "=r,l", [lines], tl.int32, False, 1)
