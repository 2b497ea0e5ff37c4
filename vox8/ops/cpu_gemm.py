"""Linears with integer weights, packed for the CPU libraries that PyTorch carries: oneDNN, FBGEMM and its own int4.

Integer sums are exact and each input row has its own scale, so a row's result never depends on its batch.
"""

import math
import platform
import timeit
import warnings
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar

import torch
from torch import Tensor

from vox8.ops.operands import Linear

INT4_GROUP = 64  # inputs that share a scale and an offset
_ROTATION_BLOCKS = (64, 16, 4, 1)  # powers of four, so that the matrix holds powers of two


def float_gemm(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """A float32 linear on oneDNN. PyTorch's default, MKL, is half as fast on AMD CPUs."""
    result: Tensor = torch.ops.mkldnn._linear_pointwise.default(x, weight, bias, "none", [], "")
    return result


def rotate(x: Tensor) -> Tensor:
    """A Hadamard transform of each block of a row. It is its own inverse, and spreads an outlier over its block."""
    block = next(size for size in _ROTATION_BLOCKS if x.shape[-1] % size == 0)
    return float_gemm(x.reshape(-1, block), _hadamard(block)).view(x.shape)


@cache
def _hadamard(size: int) -> Tensor:
    matrix = torch.ones(1, 1)
    while len(matrix) < size:
        matrix = torch.kron(torch.tensor([[1.0, 1.0], [1.0, -1.0]]), matrix)
    packed: Tensor = torch.ops.mkldnn._reorder_linear_weight(matrix / math.sqrt(size), 16)
    return packed


@dataclass(frozen=True, kw_only=True)
class IntegerLinear(Linear):
    """A linear whose `weight` multiplies `rotate(x * input_gain)`, in a layout that only its library reads."""

    input_gain: Tensor  # [in]

    def __call__(self, x: Tensor) -> Tensor:
        """[rows, in] -> [rows, out]."""
        x = x * self.input_gain
        # A float GEMM orders its sums by its shape and its threads. Adding 64 times a row's norm and taking it away
        # leaves the row on a grid where the rotation's sums are exact in any order.
        norms = torch.linalg.vector_norm(x, dim=1, keepdim=True)
        return self.multiply(rotate(x.add_(norms, alpha=64).sub_(norms, alpha=64)))

    def multiply(self, rotated: Tensor) -> Tensor:
        """The library's product. It may overwrite its input."""
        raise NotImplementedError


@dataclass(frozen=True, kw_only=True)
class OneDnnLinear(IntegerLinear):
    """8-bit weights and inputs, for CPUs with integer dot products: VNNI, AMX and Arm's."""

    library: ClassVar = "oneDNN"
    steps: Tensor  # [out]
    offsets: Tensor  # [out]: undoes the inputs' zero point, which oneDNN would otherwise work out on every call
    zero_points: Tensor

    @classmethod
    def pack(cls, codes: Tensor, steps: Tensor, input_gain: Tensor) -> IntegerLinear:
        return cls(
            torch.ops.onednn.qlinear_prepack(codes, [22, codes.shape[1]]),
            input_gain=input_gain,
            steps=steps,
            offsets=-128 * steps * torch.cat([rows.sum(1, dtype=torch.int32) for rows in codes.split(256)]),
            zero_points=torch.zeros(len(codes), dtype=torch.int64),
        )

    def multiply(self, rotated: Tensor) -> Tensor:
        steps = _row_steps(rotated, 127)
        codes = rotated.div_(steps).add_(128.5).to(torch.uint8)
        y: Tensor = torch.ops.onednn.qlinear_pointwise.default(
            codes,
            1.0,
            0,
            self.weight,
            self.steps,
            self.zero_points,
            self.offsets,
            1.0,
            0,
            torch.float32,
            "none",
            [],
            "",
        )
        return y.mul_(steps)


@dataclass(frozen=True, kw_only=True)
class FbgemmLinear(IntegerLinear):
    """8-bit weights for x86 CPUs without VNNI, where FBGEMM is twice as fast as oneDNN.

    Inputs have 7 bits: those CPUs add pairs of products in 16 bits, which 8 would saturate.
    """

    library: ClassVar = "FBGEMM"
    packed: Any

    @classmethod
    def pack(cls, codes: Tensor, steps: Tensor, input_gain: Tensor) -> IntegerLinear:
        engine, zero_points = torch.backends.quantized.engine, torch.zeros(len(codes), dtype=torch.int64)
        torch.backends.quantized.engine = "fbgemm"
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*deprecated")  # the tensor type, by which alone FBGEMM is reached
                weight = torch._make_per_channel_quantized_tensor(codes, steps.double(), zero_points, 0)
                return cls(torch.empty(0), input_gain=input_gain, packed=torch.ops.quantized.linear_prepack(weight))
        finally:
            torch.backends.quantized.engine = engine

    def multiply(self, rotated: Tensor) -> Tensor:
        steps = _row_steps(rotated, 63)
        gemm = torch.ops.quantized.linear_with_input_q_dq_qweight_dq_output_fp32.default
        y: Tensor = gemm(rotated.div_(steps), 1.0, 64, self.packed)
        return y.mul_(steps)


@dataclass(frozen=True, kw_only=True)
class Int4Linear(IntegerLinear):
    """4-bit weights in groups, with BF16 inputs."""

    groups: Tensor  # [in / group, out, 2] in BF16: real = (code - 8) x the first + the second

    @classmethod
    def pack(cls, codes: Tensor, steps: Tensor, offsets: Tensor, input_gain: Tensor) -> IntegerLinear:
        weight = torch.ops.aten._convert_weight_to_int4pack_for_cpu(codes.int().add_(8), 1)
        return cls(weight, input_gain=input_gain, groups=torch.stack([steps.T, offsets.T], 2).bfloat16())

    def multiply(self, rotated: Tensor) -> Tensor:
        gemm = torch.ops.aten._weight_int4pack_mm_for_cpu.default
        y: Tensor = gemm(rotated.bfloat16(), self.weight, INT4_GROUP, self.groups)
        return y.float()


@cache
def int8_library() -> type[OneDnnLinear] | type[FbgemmLinear]:
    """oneDNN, unless the largest product saturates there, which is how a CPU without VNNI shows."""
    if platform.machine().lower() not in ("x86_64", "amd64"):
        _require_a_fast_kernel()
    probe = OneDnnLinear.pack(torch.full((64, 64), 127, dtype=torch.int8), torch.ones(64), torch.ones(64))
    exact = torch.allclose(probe.multiply(torch.ones(22, 64)), torch.tensor(64.0 * 127))
    return OneDnnLinear if exact or "fbgemm" not in torch.backends.quantized.supported_engines else FbgemmLinear


def _require_a_fast_kernel() -> None:
    """Where oneDNN has no kernel for a CPU it runs a reference loop, which is right but far slower than float32."""
    x, weight, ones = torch.ones(22, 512), torch.ones(512, 512), torch.ones(512)
    linear = OneDnnLinear.pack(weight.to(torch.int8), ones, ones)
    integer, floating = (
        min(timeit.repeat(gemm, number=1, repeat=10)) for gemm in (lambda: linear.multiply(x), lambda: x @ weight)
    )
    if integer > 10 * floating:
        raise RuntimeError(f"oneDNN has no fast 8-bit kernel for this {platform.machine()} CPU")


def _row_steps(x: Tensor, largest_code: int) -> Tensor:
    return x.abs().amax(1, keepdim=True).clamp_min_(1e-30).div_(largest_code)
