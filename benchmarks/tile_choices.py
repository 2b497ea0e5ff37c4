"""The tiles that the tuner may try for a GEMM, and its steps between them."""

import itertools
import random
from collections.abc import Iterator

from triton import cdiv, next_power_of_2

from vox8.ops.operands import Linear
from vox8.ops.triton.gemm import Tile
from vox8.ops.triton.tiles import MAX_SPLIT_K, Role, fp8_terms

_SHARED_MEMORY = 220_000
_RESERVES = (0, 0, 20, 57, 77, 115)  # KiB, at which a SM holds any number of programs, or 10, 3, 2 or 1


def compiled_forms(role: Role, rows: int, linear: Linear) -> list[Tile]:
    """Each is another kernel. The fields that it leaves out are set at launch."""
    most_parts = 4 if role == "gated" and rows <= 128 else MAX_SPLIT_K[role]
    tiles = [
        *_gemvs(role, rows, linear),
        *_held(role, rows, linear),
        *_looped(rows, linear),
        *_by_tma(role, rows, linear),
    ]
    return [tile for tile in tiles if tile.split_k <= most_parts]


def nudged(tile: Tile, forms: list[Tile], draw: random.Random) -> Tile:
    """With one thing changed: a setting, its form for a near one, or its form for any."""
    settings = {name: getattr(tile, name) for name in ("late_pdl", "prefetch_l2", "smem_kib", "producer_smem_kib")}
    name = draw.choice([*settings, "smem_kib", "near form", "any form"])
    if name in settings:
        settings[name] = draw.choice(_RESERVES) if "smem" in name else not settings[name]
        return tile._replace(**settings)
    near = [form for form in forms if form[:4] == tile[:4]] if name == "near form" else []
    return draw.choice(near or forms)._replace(**settings)


def _gemvs(role: Role, rows: int, linear: Linear) -> Iterator[Tile]:
    if rows == 1 and linear.input_scale is None:
        shapes, parts = [(4, 2), (8, 2), (8, 4), (16, 8)], linear.weight.shape[1] // 2048
        for (width, warps), registers in itertools.product(shapes, (None, 128)):
            yield Tile(1, width, 2048, parts, warps, maxnreg=registers, fuse_norm=role == "qkv")


def _held(role: Role, rows: int, linear: Linear) -> Iterator[Tile]:
    inputs = linear.weight.shape[1]
    may_widen = role == "residual" and linear.input_scale is None and rows <= 64  # It saves the kernel that rounds.
    shapes = [(64, 256, 4), (64, 512, 4), (64, 512, 8), (64, 1024, 4), (64, 1024, 8), (128, 256, 8), (128, 512, 8)]
    for terms, (width, depth, warps) in itertools.product({fp8_terms(linear), *[0] * may_widen}, shapes):
        tall, value_bytes = rows * (terms or 1), 1 if terms else 2
        for height in {min(most, max(16, next_power_of_2(tall))) for most in (32, 64)}:
            if tall > 90 or (width + height) * depth * value_bytes > 128 * 1024 or height * width < 256 * warps:
                continue
            registers = 255 if warps == 4 else 128
            tile = Tile(height, width, depth, inputs // depth, warps, 3, terms, maxnreg=registers)
            may_stay = (False, True) if width * depth * value_bytes <= 64 * registers * warps else (False,)
            may_bulk = (False,) if role == "gated" and tile.split_k == 1 else (False, True)
            yield from (tile._replace(w_in_registers=a, tma=b) for a, b in itertools.product(may_stay, may_bulk))


def _looped(rows: int, linear: Linear) -> Iterator[Tile]:
    (outputs, inputs), terms = linear.weight.shape, fp8_terms(linear)
    tall, value_bytes, loops = rows * (terms or 1), 1 if terms else 2, []
    full = min(128, max(16, next_power_of_2(tall)))
    if tall <= 360:
        loops += itertools.product({full, min(full, 64)}, [(64, 4), (128, 8)], [(256, 4), (128, 4), (128, 8)])
    if tall > 150:
        loops += [(64, (128, 4), (128, 4)), (128, (64, 4), (128, 4)), (256, (128, 8), (128, 4))]
        loops += [(128, shape, (128, stages)) for shape, stages in [((128, 4), 3), ((128, 8), 3), ((128, 8), 4)]]
    for (height, (width, warps), (depth, stages)), parts in itertools.product(loops, (1, 2, 4, 8)):
        programs, shared = cdiv(tall, height) * cdiv(outputs, width) * parts, (width + height) * depth * stages
        if inputs // parts > depth and shared < _SHARED_MEMORY and programs >= 40 and (parts == 1 or programs <= 400):
            first = terms == 2 or tall <= 150
            registers = 128 if (height, warps) == (128, 8) and not first else None  # Two then fit on a SM.
            yield Tile(height, width, depth // value_bytes, parts, warps, stages, terms, first, maxnreg=registers)


def _by_tma(role: Role, rows: int, linear: Linear) -> Iterator[Tile]:
    if rows > 800 and fp8_terms(linear) == 1:
        tile = Tile(128, 128, 128, terms=1, swap_ab=False, tma_loop=True)
        yield from (tile, tile._replace(num_stages=6), tile._replace(block_m=64, num_stages=4))
        yield tile._replace(extra_m=64, num_stages=5)
        yield tile._replace(block_n=256, num_warps=8, num_stages=4 if role == "gated" else 3, persistent=True)
