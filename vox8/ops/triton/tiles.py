"""Choosing a GEMM's tile: from the table measured on an H100 for the published shapes, else by a rule."""

import functools
import json
from pathlib import Path
from typing import Any, Literal

import torch
from triton import cdiv, next_power_of_2

from vox8.ops.operands import FP8, Linear
from vox8.ops.triton.gemm import Tile
from vox8.ops.triton.launch import GpuInfo

HOPPER_TILES_FILE = Path(__file__).with_name("hopper_tiles.json")  # written by `python -m benchmarks.tune`

# What reads a GEMM's result. "whole" needs the full sum, and "gated" takes one more kernel under split-K. Attention
# sums the partials of "qkv", and the next norm those of "residual".
Role = Literal["whole", "gated", "qkv", "residual"]
MAX_SPLIT_K = {"whole": 1, "gated": 1, "qkv": 4, "residual": 16}

Gemm = tuple[str, int]  # its `gemm_name` and its rows
Tiles = dict[Gemm, Tile]
TableJson = dict[str, dict[str, dict[str, Any]]]

SMALLEST_SHARED_MEMORY = 99 * 1024  # for one program, on RTX 30, 40 and 50 cards


def is_132_sm_hopper(gpu: GpuInfo) -> bool:
    """Whether this is an H100 SXM or an H200. With fewer SMs, programs that reserve one each would take turns."""
    return gpu.capability == 90 and gpu.has_pdl and gpu.sms >= 132


def choose_tile(gpu: GpuInfo, role: Role, rows: int, linear: Linear) -> Tile:
    if gpu.capability == 90 and gpu.has_fp8:
        for measured_rows, tile in _measured().get(gemm_name(role, linear), ()):
            if rows <= measured_rows <= 3 * rows and (tile.block_m > 1 or rows == 1):
                return tile
    return tile_by_rule(gpu, role, rows, linear)


def gemm_name(role: Role, linear: Linear) -> str:
    kind = "static" if linear.input_scale is not None else f"{fp8_terms(linear)} terms"
    return f"{role} {linear.weight.shape[0]}x{linear.weight.shape[1]} {kind}"


def fp8_terms(linear: Linear) -> int:
    """FP8 rows for each input row. Two are as exact as BF16, and spare the kernel from widening every weight."""
    if linear.weight.dtype != FP8:
        return 0
    return 1 if linear.fp8_input or linear.input_scale is not None else 2


def tile_by_rule(gpu: GpuInfo, role: Role, rows: int, linear: Linear) -> Tile:
    """A tile that gives about one program for each SM, or a large one where there is work for more."""
    (outputs, inputs), weight_bytes = linear.weight.shape, linear.weight.element_size()
    terms = fp8_terms(linear) if gpu.has_fp8 else 0
    if terms != 1 and (rows == 1 or (rows <= 8 and outputs <= 64)):
        split_k = cdiv(inputs, 2048) if MAX_SPLIT_K[role] > 1 else 1
        if (span := next_power_of_2(cdiv(inputs, split_k))) <= 4096:
            return Tile(1, 4, span, split_k)

    rows *= terms or 1
    # A "whole" BF16 GEMM takes a float32 input, whose large tiles would not fit.
    largest = 64 if rows <= 200 or (role == "whole" and linear.weight.dtype != torch.float16) else 128
    block_m = min(largest, max(16, next_power_of_2(rows)))
    wide = largest == 128 and cdiv(rows, block_m) * cdiv(outputs, 128) * min(2, MAX_SPLIT_K[role]) >= 0.7 * gpu.sms
    block_n = min(128 if wide else 64, max(16, next_power_of_2(outputs)))
    block_k = min(128 if terms or block_m <= 32 else 64, max(32, next_power_of_2(inputs)))
    if role == "whole" and not terms:  # It has no split-K to fill the GPU with.
        while cdiv(rows, block_m) * cdiv(outputs, block_n) < gpu.sms / 2 and max(block_m, block_n) > 16:
            block_m, block_n = (block_m // 2, block_n) if block_m >= block_n else (block_m, block_n // 2)
            block_k = max(block_k, min(8192 // (block_m + block_n) // 128 * 128, next_power_of_2(inputs)))
    split_k, programs = 1, cdiv(rows, block_m) * cdiv(outputs, block_n)
    while (
        2 * split_k <= MAX_SPLIT_K[role] and 2 * split_k * programs <= 1.3 * gpu.sms and inputs % (512 * split_k) == 0
    ):
        split_k *= 2
    stage_bytes = block_k * (block_n * weight_bytes + block_m * (1 if terms else 4 if role == "whole" else 2))
    stages = 4 if 4 * stage_bytes <= SMALLEST_SHARED_MEMORY else 3
    swap_ab = block_m < 64 or (weight_bytes == 1 and terms != 1)
    warps = 8 if block_m * block_n > 8192 else 4
    late = role == "whole"  # Else the vocoder's kernels pile up on the SMs, in the way of the LMs' beside them.
    registers = 128 if gpu.capability == 90 and terms == 1 and warps == 8 else None  # Two then fit on a SM.
    prefetch = rows <= 1024 and block_k * split_k < inputs
    return Tile(block_m, block_n, block_k, split_k, warps, stages, terms, swap_ab, late, prefetch, registers)


def parse_table(table: TableJson) -> Tiles:
    return {(name, int(rows)): Tile(**tile) for name, tiles in table.items() for rows, tile in tiles.items()}


def table_json(tiles: Tiles) -> TableJson:
    """By name and then rows, in order, without the fields that have their defaults."""
    table: TableJson = {}
    for (name, rows), tile in sorted(tiles.items()):
        fields = {field: value for field, value in tile._asdict().items() if Tile._field_defaults.get(field) != value}
        table.setdefault(name, {})[str(rows)] = fields
    return table


@functools.cache
def _measured() -> dict[str, list[tuple[int, Tile]]]:
    by_name: dict[str, list[tuple[int, Tile]]] = {}
    for (name, rows), tile in sorted(parse_table(json.loads(HOPPER_TILES_FILE.read_text())).items()):
        by_name.setdefault(name, []).append((rows, tile))
    return by_name
