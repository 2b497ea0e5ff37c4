"""Inside a kernel: when it waits, when its loads start, and what the compiler may move."""

import triton
import triton.language as tl

# The interpreter runs no assembly.
ON_GPU = tl.constexpr(not triton.knobs.runtime.interpret)


# Written out, because Triton 3.4's own wrappers of these two instructions do not compile.
@triton.jit
def admit_next(OVERLAP: tl.constexpr) -> None:
    if OVERLAP:
        tl.inline_asm_elementwise("griddepcontrol.launch_dependents; // $0", "=r", [], tl.int32, False, 1)


@triton.jit
def keep_order() -> None:
    """The assembler moves nothing across this signal to a profiler. It would else put loads off to save registers."""
    if ON_GPU:
        tl.inline_asm_elementwise("pmevent 0; // $0", "=r", [], tl.int32, False, 1)


@triton.jit
def await_inputs(OVERLAP: tl.constexpr) -> None:
    if OVERLAP:
        keep_order()  # What can be done while waiting stays before the wait.
        tl.inline_asm_elementwise("griddepcontrol.wait; // $0", "=r", [], tl.int32, False, 1)


@triton.jit
def settled(x: tl.tensor) -> tl.tensor:
    """16-bit `x`, computed where it was loaded. Triton would else redo the work in each warp that multiplies it."""
    if ON_GPU:
        x = tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [x], x.dtype, is_pure=False, pack=2)
    return x


@triton.jit
def load(at: tl.tensor, mask: tl.tensor, MASKED: tl.constexpr, ONCE: tl.constexpr = False) -> tl.tensor:
    """`ONCE` is for weights, which would else push the activations out of the caches."""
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
