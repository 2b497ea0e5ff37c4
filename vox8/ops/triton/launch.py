"""Launching kernels on a card, and compiling ahead all that a piece of work will launch."""

import contextlib
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl

TRITON_DTYPES = {torch.float32: tl.float32, torch.bfloat16: tl.bfloat16, torch.float16: tl.float16}
# The interpreter runs no assembly.
ON_GPU = tl.constexpr(not triton.knobs.runtime.interpret)


@dataclass(frozen=True)
class Card:
    capability: int  # such as 86 for an RTX 3060
    processors: int
    has_fp8: bool
    overlaps: bool  # has dependent launch

    @classmethod
    def named(cls, capability: int, processors: int) -> "Card":
        return cls(capability, processors, has_fp8=capability >= 89, overlaps=capability >= 90)

    @classmethod
    def of(cls, device: torch.device) -> "Card":
        card = torch.cuda.get_device_properties(device)
        return cls.named(10 * card.major + card.minor, card.multi_processor_count)


# Written out, because Triton 3.4's own wrappers of these two instructions do not compile.
@triton.jit
def admit_next(OVERLAP: tl.constexpr) -> None:
    if OVERLAP:
        tl.inline_asm_elementwise("griddepcontrol.launch_dependents; // $0", "=r", [], tl.int32, False, 1)


@triton.jit
def await_inputs(OVERLAP: tl.constexpr) -> None:
    if OVERLAP:
        tl.inline_asm_elementwise("griddepcontrol.wait; // $0", "=r", [], tl.int32, False, 1)


@triton.jit
def settled(x: tl.tensor) -> tl.tensor:
    """16-bit `x`, computed where it was loaded. Triton would else redo the work in each warp that multiplies it."""
    if ON_GPU:
        x = tl.inline_asm_elementwise("mov.b32 $0, $1;", "=r,r", [x], x.dtype, is_pure=False, pack=2)
    return x


@triton.jit
def load(at: tl.tensor, mask: tl.tensor, MASKED: tl.constexpr) -> tl.tensor:
    return tl.load(at, mask, tl.zeros(at.shape, at.dtype.element_ty)) if MASKED else tl.load(at)


@triton.jit
def load_once(at: tl.tensor, mask: tl.tensor, MASKED: tl.constexpr) -> tl.tensor:
    """For weights, which would else push the activations out of the caches."""
    zeros = tl.zeros(at.shape, at.dtype.element_ty)
    return tl.load(at, mask if MASKED else None, zeros if MASKED else None, eviction_policy="evict_first")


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


def most_registers(warps: int) -> int:
    """As `maxnreg`, for a kernel that is bound by latency.

    Given no limit, the assembler saves registers by making loads wait for each other, which takes several round trips
    to memory where one would do. Given one, it takes as many as it needs.
    """
    return min(255, 2048 // warps)


class Variant(NamedTuple):
    """A kernel with everything that its compiled form depends on."""

    kernel: Any
    arguments: tuple[object, ...]  # tensors as their dtypes
    constants: tuple[tuple[str, object], ...]

    def compile(self) -> Any:
        return self.kernel.warmup(*self.arguments, grid=(1,), **dict(self.constants))


class Launcher:
    def __init__(self, card: Card) -> None:
        self.card = card
        self._noted: dict[Variant, None] | None = None

    def __call__(self, kernel: Any, grid: tuple[int, ...], *arguments: object, **constants: object) -> None:
        constants |= {"OVERLAP": self.card.overlaps, "launch_pdl": self.card.overlaps}
        if self._noted is None:
            kernel[grid](*arguments, **constants)
        else:
            kinds = (
                2 if name in kernel.do_not_specialize and isinstance(value, int) else _kind(value)
                for name, value in zip(kernel.arg_names, arguments, strict=False)
            )
            self._noted[Variant(kernel, tuple(kinds), tuple(constants.items()))] = None

    @contextlib.contextmanager
    def noting(self) -> Iterator[dict[Variant, None]]:
        """Inside, kernels are listed and not run, so their outputs hold anything."""
        self._noted = {}
        try:
            yield self._noted
        finally:
            self._noted = None


def compile_all(variants: list[Variant], device: torch.device) -> None:
    def build(variant: Variant) -> None:
        with torch.cuda.device(device):
            variant.compile()[1, 1, 1]  # Asking for its launcher builds that too, and loads the kernel.

    build(variants[0])  # Triton sets up its driver on first use, with no lock.
    with ThreadPoolExecutor(min(16, os.cpu_count() or 1)) as pool:
        list(pool.map(build, variants[1:]))


def _kind(argument: object) -> object:
    """Triton tells integers apart only by whether they are 1 or a multiple of 16."""
    if isinstance(argument, torch.Tensor):
        return argument.dtype
    if isinstance(argument, int) and argument != 1:
        return 2 if argument % 16 else 16
    return argument
