"""E4M3 weights, and rounding to them. The bytes are those that torchao gives."""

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


def quantize_weight(weight: Tensor, per_channel: bool = True) -> Fp8Weight:
    """Rounds a weight to E4M3, with one scale for each output channel or else a single one."""
    peaks = weight.abs().amax(1) if per_channel else weight.abs().amax().reshape(1)
    scale = peaks.float().clamp_min(SMALLEST_PEAK) / FP8_MAX
    return Fp8Weight((weight / scale[:, None]).clamp_(-FP8_MAX, FP8_MAX).to(FP8), scale)
