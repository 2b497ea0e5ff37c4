"""The plain ops with their large float32 GEMMs on oneDNN. PyTorch's default, MKL, is half as fast on AMD CPUs."""

from torch import Tensor
from torch.nn import functional as F

from vox8.ops.plain import Ops

_LARGE = 2**20  # weights: below this, changing the input's layout costs more than it saves


class OneDnnOps(Ops):
    def multiply(self, x: Tensor, weight: Tensor) -> Tensor:
        if weight.numel() < _LARGE:
            return super().multiply(x, weight)
        return F.linear(x.to_mkldnn(), weight).to_dense()
