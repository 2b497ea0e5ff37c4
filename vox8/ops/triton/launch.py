"""Launching Triton kernels with PDL and reserved shared memory, and compiling them ahead of time."""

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
class GpuInfo:
    """What kernel selection needs to know of a GPU."""

    capability: int  # such as 86 for an RTX 3060
    sms: int
    has_fp8: bool
    has_pdl: bool

    @classmethod
    def named(cls, capability: int, sms: int) -> "GpuInfo":
        # Triton 3.4 has no FP8 dot for sm_120: it widens both operands, so rounding the activations would only lose.
        lacks_fp8_dot = capability // 10 == 12 and triton.__version__.startswith("3.4.")
        return cls(capability, sms, has_fp8=capability >= 89 and not lacks_fp8_dot, has_pdl=capability >= 90)

    @classmethod
    def of(cls, device: torch.device) -> "GpuInfo":
        gpu = torch.cuda.get_device_properties(device)
        return cls.named(10 * gpu.major + gpu.minor, gpu.multi_processor_count)


def max_registers(warps: int) -> int:
    """The `maxnreg` for a latency-bound kernel.

    Given no limit, ptxas saves registers by making loads wait for each other, which takes several round trips to memory
    where one would do. Given one, it takes as many as it needs.
    """
    return min(255, 2048 // warps)


class TmaDescriptor(TensorDescriptor):
    """A TMA tensor descriptor. Two are equal if one compiled kernel serves both."""

    @classmethod
    def of(cls, tensor: torch.Tensor, block_shape: list[int]) -> "TmaDescriptor":
        return cls(tensor, list(tensor.shape), list(tensor.stride()), block_shape)

    def __hash__(self) -> int:
        return hash(self._kind())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TmaDescriptor) and self._kind() == other._kind()

    def _kind(self) -> tuple[object, ...]:
        return self.base.dtype, *self.block_shape


class KernelVariant(NamedTuple):
    """A kernel with everything that its compiled form depends on."""

    kernel: Any
    arguments: tuple[object, ...]  # tensors as their dtypes
    constants: tuple[tuple[str, object], ...]

    def compile(self) -> Any:
        return self.kernel.warmup(*self.arguments, grid=(1,), **dict(self.constants))


class Launcher:
    """Launches kernels on one GPU. With `reserves_smem`, it steers which SMs their programs land on.

    The GPU gives each program to the SM with the most room, so two often share one while other SMs only hold a kernel
    in its PDL wait. Reserving more shared memory than a program needs spreads them out. An SM cannot change its
    carveout between shared memory and L1 while it holds a program, so every kernel then asks for the same carveout.
    """

    def __init__(self, gpu: GpuInfo, reserves_smem: bool = False) -> None:
        self.gpu, self._reserves_smem = gpu, reserves_smem
        self._recorded: dict[KernelVariant, None] | None = None

    def __call__(
        self, kernel: Any, grid: tuple[int, ...], *arguments: object, smem_kib: int = 0, **constants: object
    ) -> None:
        constants |= {"PDL": self.gpu.has_pdl, "launch_pdl": self.gpu.has_pdl}
        if self._recorded is not None:
            kinds = (
                2 if name in kernel.do_not_specialize and isinstance(value, int) else _kind(value)
                for name, value in zip(kernel.arg_names, arguments, strict=False)
            )
            self._recorded[KernelVariant(kernel, tuple(kinds), tuple(constants.items()))] = None
        elif self._reserves_smem:
            values = *arguments, *(constants[name] for name in kernel.arg_names[len(arguments) :])
            _launch_with_smem(kernel.warmup(*arguments, grid=grid, **constants), grid, values, smem_kib)
        else:
            kernel[grid](*arguments, **constants)

    @contextlib.contextmanager
    def recording(self) -> Iterator[dict[KernelVariant, None]]:
        """A context in which launches are recorded and not run, so their outputs hold anything."""
        self._recorded = {}
        try:
            yield self._recorded
        finally:
            self._recorded = None


def compile_all(variants: list[KernelVariant], device: torch.device) -> None:
    for error in compile_errors(variants, device).values():
        raise error


def compile_errors(variants: list[KernelVariant], device: torch.device) -> dict[KernelVariant, BaseException]:
    """Compiles and loads kernels side by side, and returns the failures."""

    def build(variant: KernelVariant) -> None:
        with torch.cuda.device(device):
            variant.compile()[1, 1, 1]  # Asking for its launcher builds that too, and loads the kernel.

    with ThreadPoolExecutor(min(16, os.cpu_count() or 1)) as pool:
        builds = {variants[0]: pool.submit(build, variants[0])}
        # Triton sets up its driver on first use, with no lock. With no compiler, all would fail as that one has.
        if builds[variants[0]].exception() is None:
            builds |= {variant: pool.submit(build, variant) for variant in variants[1:]}
    return {variant: error for variant, future in builds.items() if (error := future.exception())}


@functools.cache
def _cuda() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


@functools.cache
def _allow_all_shared_memory(compiled: Any) -> None:
    """Raises a kernel's shared memory limit and carveout, which the driver then keeps."""
    function = ctypes.c_void_p(compiled.function)
    for attribute, value in ((_MOST_SHARED_BYTES, _HOPPER_SHARED_BYTES), (_SHARED_PERCENT, 100)):
        if error := _cuda().cuFuncSetAttribute(function, attribute, value):
            raise RuntimeError(f"the driver refused {compiled.name}'s shared memory with error {error}")


def _launch_with_smem(compiled: Any, grid: tuple[int, ...], values: tuple[object, ...], smem_kib: int) -> None:
    """Launches as `kernel[grid]` does, which has no argument for extra shared memory."""
    run, (warps, clusters, needed, *rest) = compiled.run, compiled.packed_metadata  # Asking for `run` loads it.
    _allow_all_shared_memory(compiled)
    stream = driver.active.get_current_stream(driver.active.get_current_device())
    metadata = warps, clusters, max(needed, 1024 * smem_kib), *rest
    run(*(*grid, 1, 1)[:3], stream, compiled.function, metadata, None, None, None, *values)


def _kind(argument: object) -> object:
    """An argument as Triton specialises on it: a dtype, or whether an integer is 1 or a multiple of 16."""
    if isinstance(argument, torch.Tensor):
        return argument.dtype
    if isinstance(argument, int) and argument != 1:
        return 2 if argument % 16 else 16
    return argument
