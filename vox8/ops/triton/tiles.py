"""How each product is cut up: as measured on an H100 for the published shapes, and by a rule everywhere else."""

import functools
import json
from pathlib import Path
from typing import Literal

import torch
from triton import cdiv, next_power_of_2

from vox8.ops.operands import FP8, Linear
from vox8.ops.triton.launch import Card
from vox8.ops.triton.product import Tile

MEASURED_FILE = Path(__file__).with_name("hopper_tiles.json")  # written by `python -m benchmarks.tune`

# "whole" needs the full sum in one program, and "gated" else takes one more kernel. "normed" feeds attention, and
# "parts" the next norm.
Role = Literal["whole", "gated", "normed", "parts"]
MOST_PARTS = {"whole": 1, "gated": 1, "normed": 4, "parts": 16}

_SMALLEST_SHARED_MEMORY = 99 * 1024  # for one program, on RTX 30, 40 and 50 cards


def is_measured(card: Card) -> bool:
    """An H100 SXM or an H200. With fewer processors, programs that reserve one each would have to take turns."""
    return card.capability == 90 and card.overlaps and card.processors >= 132


def choose_tile(card: Card, role: Role, rows: int, linear: Linear) -> Tile:
    if card.capability == 90 and card.has_fp8:
        for measured_rows, tile in _measured().get(product_name(role, linear), ()):
            if rows <= measured_rows <= 3 * rows and (tile.rows > 1 or rows == 1):
                return tile
    return tile_by_rule(card, role, rows, linear)


def product_name(role: Role, linear: Linear) -> str:
    kind = "static" if linear.input_scale is not None else f"{fp8_terms(linear)} terms"
    return f"{role} {linear.weight.shape[0]}x{linear.weight.shape[1]} {kind}"


def fp8_terms(linear: Linear) -> int:
    """Two terms are as exact as BF16, and spare the kernel from widening every weight."""
    if linear.weight.dtype != FP8:
        return 0
    return 1 if linear.fp8_input or linear.input_scale is not None else 2


def tile_by_rule(card: Card, role: Role, rows: int, linear: Linear) -> Tile:
    """About one program for each processor, or large tiles where there is work for more."""
    (outputs, inputs), weight_bytes = linear.weight.shape, linear.weight.element_size()
    terms = fp8_terms(linear) if card.has_fp8 else 0
    if terms != 1 and (rows == 1 or (rows <= 8 and outputs <= 64)):
        parts = cdiv(inputs, 2048) if MOST_PARTS[role] > 1 else 1
        if (span := next_power_of_2(cdiv(inputs, parts))) <= 4096:
            return Tile(1, 4, span, parts)

    rows *= terms or 1
    # A lone BF16 product takes a float32 input, whose large tiles would not fit.
    largest = 64 if rows <= 200 or (role == "whole" and linear.weight.dtype != torch.float16) else 128
    height = min(largest, max(16, next_power_of_2(rows)))
    wide = (
        largest == 128 and cdiv(rows, height) * cdiv(outputs, 128) * min(2, MOST_PARTS[role]) >= 0.7 * card.processors
    )
    width = min(128 if wide else 64, max(16, next_power_of_2(outputs)))
    depth = min(128 if terms or height <= 32 else 64, max(32, next_power_of_2(inputs)))
    if role == "whole" and not terms:  # It has no parts to spread over the card.
        while cdiv(rows, height) * cdiv(outputs, width) < card.processors / 2 and max(height, width) > 16:
            height, width = (height // 2, width) if height >= width else (height, width // 2)
            depth = max(depth, min(8192 // (height + width) // 128 * 128, next_power_of_2(inputs)))
    parts, programs = 1, cdiv(rows, height) * cdiv(outputs, width)
    while (
        2 * parts <= MOST_PARTS[role] and 2 * parts * programs <= 1.3 * card.processors and inputs % (512 * parts) == 0
    ):
        parts *= 2
    stage_bytes = depth * (width * weight_bytes + height * (1 if terms else 4 if role == "whole" else 2))
    stages = 4 if 4 * stage_bytes <= _SMALLEST_SHARED_MEMORY else 3
    weights_first = height < 64 or (weight_bytes == 1 and terms != 1)
    warps = 8 if height * width > 8192 else 4
    late = role == "whole"  # Else the vocoder's kernels pile up on the processors, in the way of the LMs' beside them.
    registers = 128 if card.capability == 90 and terms == 1 and warps == 8 else None  # Two then fit on a processor.
    prefetch = rows <= 1024 and depth * parts < inputs
    return Tile(height, width, depth, parts, warps, stages, terms, weights_first, late, prefetch, registers)


@functools.cache
def _measured() -> dict[str, list[tuple[int, Tile]]]:
    table = json.loads(MEASURED_FILE.read_text())
    return {name: sorted((int(rows), Tile(*tile)) for rows, tile in tiles.items()) for name, tiles in table.items()}
