"""The plain ops with their large float32 GEMMs on oneDNN."""

import torch
from torch import Tensor

from vox8.ops.cpu_gemm import float_gemm
from vox8.ops.plain import Ops

_LARGE = 2**20  # weights: below this, the call may cost more than it saves


class OneDnnOps(Ops):
    def multiply(self, x: Tensor, weight: Tensor) -> Tensor:
        suits = weight.numel() >= _LARGE and weight.dtype == torch.float32
        return float_gemm(x, weight) if suits else super().multiply(x, weight)
