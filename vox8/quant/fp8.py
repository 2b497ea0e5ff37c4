"""E4M3 weights, and rounding to them at load. `recipe` does the same through torchao, which is slow to import."""

from typing import NamedTuple

from torch import Tensor

from vox8.ops.operands import FP8, FP8_MAX

SMALLEST_PEAK = 1e-12  # keeps the scale of an all-zero channel above zero


class Fp8Weight(NamedTuple):
    values: Tensor  # [out, in], E4M3
    scale: Tensor  # [out], float32
    input_scale: Tensor | None = None  # [1], float32

    def real(self) -> Tensor:
        return self.values.float().mul_(self.scale[:, None])


def quantize_rows(weight: Tensor) -> Fp8Weight:
    """One scale for each output channel."""
    scale = weight.abs().amax(1).float().clamp_min(SMALLEST_PEAK) / FP8_MAX
    return Fp8Weight((weight / scale[:, None]).clamp_(-FP8_MAX, FP8_MAX).to(FP8), scale)
