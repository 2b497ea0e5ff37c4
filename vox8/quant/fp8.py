"""Rounding weights to E4M3."""

import torch
from torch import Tensor

from vox8.ops.operands import FP8, FP8_MAX


def quantize_rows(weight: Tensor) -> tuple[Tensor, Tensor]:
    """[out, in] -> E4M3 values and a float32 scale for each output channel."""
    scale = (weight.abs().amax(1).float() / FP8_MAX).clamp_min(torch.finfo(torch.float32).tiny)
    return (weight / scale[:, None]).clamp_(-FP8_MAX, FP8_MAX).to(FP8), scale
