"""How each product is cut up."""

from typing import Literal

import triton

from vox8.ops.operands import Linear
from vox8.ops.triton.launch import Card
from vox8.ops.triton.product import Tile

# "whole" and "gated" need the full sum in one program. The other two may leave a stream: "normed" reads a norm's
# output, which can be rounded to FP8 for free, and "added" goes into the residual.
Role = Literal["whole", "gated", "normed", "added"]


def choose_tile(card: Card, role: Role, rows: int, linear: Linear) -> Tile:
    outputs, inputs = linear.weight.shape
    fp8 = card.has_fp8 and (linear.input_scale is not None or (linear.fp8_input and rows > 64))
    if rows == 1 and not fp8 and inputs <= 4096:
        return Tile(1, 8, triton.next_power_of_2(inputs))
    height = min(64, max(16, triton.next_power_of_2(rows)))
    depth = min(128, max(32, triton.next_power_of_2(inputs)))
    return Tile(height, min(64, max(16, triton.next_power_of_2(outputs))), depth, fp8=fp8, prefetch=True)
