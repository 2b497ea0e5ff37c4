"""The Snake activation of a channels-first tensor in one pass, where PyTorch takes five."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from vox8.ops.triton.launch import Launcher
from vox8.ops.triton.pdl import pdl_wait

_BLOCK = 1024


@triton.jit(do_not_specialize=["length", "size"])
def _snake(
    x: tl.tensor,
    alphas: tl.tensor,
    out: tl.tensor,
    length: tl.tensor,
    size: tl.tensor,
    BLOCK: tl.constexpr,
    PDL: tl.constexpr,
) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    alpha = tl.load(alphas + at // length, at < size)
    pdl_wait(PDL)
    values = tl.load(x + at, at < size)
    wave = tl.sin(alpha * values)
    tl.store(out + at, values + wave * wave / (alpha + 1e-9), at < size)


def snake(launch: Launcher, alphas: Tensor, x: Tensor) -> Tensor:
    """`x` is [1, channels, time], with one alpha for each channel."""
    x = x.contiguous()
    out = torch.empty_like(x)
    launch(_snake, (triton.cdiv(x.numel(), _BLOCK),), x, alphas, out, x.shape[2], x.numel(), BLOCK=_BLOCK)
    return out
