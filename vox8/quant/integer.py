"""Rounding a linear to 8 or 4 bits for a CPU, in a way that needs no calibration and bears outlier channels.

Each input channel is scaled so that the weight's columns have one size (SmoothQuant with no activation term). An input
is then large only if it matters that much to the output. A Hadamard rotation (QuaRot) then spreads the large ones, so
one scale for a whole row of inputs or of weights is fine enough.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from vox8.ops.cpu_gemm import INT4_GROUP, Int4Linear, IntegerLinear, int8_library, rotate
from vox8.quant.fp8 import SMALLEST_PEAK

_BLOCK_VALUES = 2**18  # Weights are widened this many at a time, which stay in the CPU's cache.
_SMALLEST_COLUMN = 1e-4  # of the typical one: keeps the gain of an unused input above zero


class IntegerWeight(NamedTuple):
    """A weight for the input `rotate(x * input_gain)`: real = code x step + offset, in groups along each row."""

    codes: Tensor  # [out, in], int8
    steps: Tensor  # [out, groups]
    offsets: Tensor | None  # [out, groups], with 4 bits
    input_gain: Tensor  # [in]

    def real(self) -> Tensor:
        """The float32 weight, for the plain input, that these codes stand for."""
        grouped = self.codes.unflatten(1, (self.steps.shape[1], -1)) * self.steps[..., None]
        if self.offsets is not None:
            grouped += self.offsets[..., None]
        return rotate(grouped.flatten(1)).mul_(self.input_gain)

    def pack(self) -> IntegerLinear:
        if self.offsets is None:
            return int8_library().pack(self.codes, self.steps[:, 0], self.input_gain)
        return Int4Linear.pack(self.codes, self.steps, self.offsets, self.input_gain)


def round_weight(parts: Sequence[Tensor], bits: int) -> IntegerWeight:
    """Rounds weights that read one input, stacked along `out`. A shape that the 4-bit kernel cannot take gets 8."""
    outputs, inputs = sum(map(len, parts)), parts[0].shape[1]
    blocks = [block for part in parts for block in part.split(max(1, _BLOCK_VALUES // inputs))]
    gain, codes = _input_gain(blocks), torch.empty(outputs, inputs, dtype=torch.int8)
    four_bits = bits == 4 and inputs % INT4_GROUP == 0 and outputs % 16 == 0
    steps, offsets = [], []
    for block, rounded in zip(blocks, codes.split([len(block) for block in blocks]), strict=True):
        values = rotate(block.to(torch.float32, copy=True).div_(gain))
        if four_bits:
            values = values.unflatten(1, (-1, INT4_GROUP))
            low, high = values.amin(2, keepdim=True), values.amax(2, keepdim=True)
            # Cutting each group's ends a little makes the other values' steps finer, for less error in all.
            step = (0.95 / 15 * (high - low)).clamp_min_(SMALLEST_PEAK).bfloat16().float()
            offset = ((low + high + step) / 2).bfloat16().float()
            rounded.copy_(values.sub_(offset).div_(step).round_().clamp_(-8, 7).flatten(1))
            offsets.append(offset.flatten(1))
        else:
            step = values.abs().amax(1, keepdim=True).clamp_min_(SMALLEST_PEAK) / 127
            rounded.copy_(values.div_(step).round_())
        steps.append(step.flatten(1))
    return IntegerWeight(codes, torch.cat(steps), torch.cat(offsets) if four_bits else None, gain)


def _input_gain(blocks: Sequence[Tensor]) -> Tensor:
    """Each column's size, with every row counted alike since each has its own scale."""
    squares = torch.zeros(blocks[0].shape[1])
    for block in blocks:
        values = block.to(torch.float32, copy=True).square_()
        squares += values.div_(values.sum(1, keepdim=True).clamp_min_(SMALLEST_PEAK**2)).sum(0)
    sizes = (squares / squares.mean().clamp_min(SMALLEST_PEAK)).sqrt().clamp_min(_SMALLEST_COLUMN)
    # With fixed random signs, since the rotation would gather a constant input into one channel.
    signs = 2 * torch.randint(2, sizes.shape, generator=torch.Generator().manual_seed(0)) - 1
    return sizes * signs
