"""Launching kernels on a card, and compiling ahead all that a piece of work will launch."""

import contextlib
import ctypes
import functools
import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from triton.runtime import driver
from triton.tools.tensor_descriptor import TensorDescriptor

TRITON_DTYPES = {torch.float32: tl.float32, torch.bfloat16: tl.bfloat16, torch.float16: tl.float16}

_MOST_SHARED_BYTES, _SHARED_PERCENT = 8, 9  # of the driver's CUfunction_attribute
_HOPPER_SHARED_BYTES = 227 * 1024  # for one program


@dataclass(frozen=True)
class Card:
    capability: int  # such as 86 for an RTX 3060
    processors: int
    has_fp8: bool
    overlaps: bool  # has dependent launch

    @classmethod
    def named(cls, capability: int, processors: int) -> "Card":
        # Triton 3.4 has no FP8 dot for sm_120: it widens both operands, so rounding the activations would only lose.
        lacks_fp8_dot = capability // 10 == 12 and triton.__version__.startswith("3.4.")
        return cls(capability, processors, has_fp8=capability >= 89 and not lacks_fp8_dot, overlaps=capability >= 90)

    @classmethod
    def of(cls, device: torch.device) -> "Card":
        card = torch.cuda.get_device_properties(device)
        return cls.named(10 * card.major + card.minor, card.multi_processor_count)


def most_registers(warps: int) -> int:
    """As `maxnreg`, for a kernel that is bound by latency.

    Given no limit, the assembler saves registers by making loads wait for each other, which takes several round trips
    to memory where one would do. Given one, it takes as many as it needs.
    """
    return min(255, 2048 // warps)


class Blocks(TensorDescriptor):
    """A matrix that a kernel reads through the card's copy engine. Two are equal if one kernel serves both."""

    def __hash__(self) -> int:
        return hash(self._kind())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Blocks) and self._kind() == other._kind()

    def _kind(self) -> tuple[object, ...]:
        return self.base.dtype, *self.block_shape


class Variant(NamedTuple):
    """A kernel with everything that its compiled form depends on."""

    kernel: Any
    arguments: tuple[object, ...]  # tensors as their dtypes
    constants: tuple[tuple[str, object], ...]

    def compile(self) -> Any:
        return self.kernel.warmup(*self.arguments, grid=(1,), **dict(self.constants))


class Launcher:
    """With `places`, it steers which processors the programs land on.

    The card gives each program to the processor with the most room, so two often share one while others only hold a
    kernel that waits. Reserving more shared memory than a program needs spreads them out. A processor cannot change its
    split between shared memory and L1 while it holds a program, so every kernel then asks for the same split.
    """

    def __init__(self, card: Card, places: bool = False) -> None:
        self.card, self._places = card, places
        self._noted: dict[Variant, None] | None = None

    def __call__(
        self, kernel: Any, grid: tuple[int, ...], *arguments: object, reserve: int = 0, **constants: object
    ) -> None:
        """`reserve` is the least shared memory that each program holds, in KiB."""
        constants |= {"OVERLAP": self.card.overlaps, "launch_pdl": self.card.overlaps}
        if self._noted is not None:
            kinds = (
                2 if name in kernel.do_not_specialize and isinstance(value, int) else _kind(value)
                for name, value in zip(kernel.arg_names, arguments, strict=False)
            )
            self._noted[Variant(kernel, tuple(kinds), tuple(constants.items()))] = None
        elif self._places:
            values = *arguments, *(constants[name] for name in kernel.arg_names[len(arguments) :])
            _launch_placed(kernel.warmup(*arguments, grid=grid, **constants), grid, values, reserve)
        else:
            kernel[grid](*arguments, **constants)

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


@functools.cache
def _cuda() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


@functools.cache
def _allow_all_shared_memory(compiled: Any) -> None:
    """The driver keeps both settings with the loaded kernel."""
    function = ctypes.c_void_p(compiled.function)
    for attribute, value in ((_MOST_SHARED_BYTES, _HOPPER_SHARED_BYTES), (_SHARED_PERCENT, 100)):
        if error := _cuda().cuFuncSetAttribute(function, attribute, value):
            raise RuntimeError(f"the driver refused {compiled.name}'s shared memory with error {error}")


def _launch_placed(compiled: Any, grid: tuple[int, ...], values: tuple[object, ...], reserve: int) -> None:
    """As `kernel[grid]` does, which has no word for shared memory."""
    run, (warps, clusters, needed, *rest) = compiled.run, compiled.packed_metadata  # Asking for `run` loads it.
    _allow_all_shared_memory(compiled)
    stream = driver.active.get_current_stream(driver.active.get_current_device())
    metadata = warps, clusters, max(needed, 1024 * reserve), *rest
    run(*(*grid, 1, 1)[:3], stream, compiled.function, metadata, None, None, None, *values)


def _kind(argument: object) -> object:
    """Triton tells integers apart only by whether they are 1 or a multiple of 16."""
    if isinstance(argument, torch.Tensor):
        return argument.dtype
    if isinstance(argument, int) and argument != 1:
        return 2 if argument % 16 else 16
    return argument
