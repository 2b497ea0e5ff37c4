"""A tile's neighbours, for a search that climbs from the default on any card and shape."""

from collections.abc import Iterator

from triton import next_power_of_2

from vox8.ops.operands import Linear
from vox8.ops.triton.gemm import Tile
from vox8.ops.triton.launch import GpuInfo, max_registers
from vox8.ops.triton.tiles import MAX_SPLIT_K, SMALLEST_SHARED_MEMORY, Role, fp8_terms

# Fields to double (+1) or halve (-1), and the reverse. The pairs keep the number of programs, or the work of a warp.
_SCALINGS: tuple[dict[str, int], ...] = (
    {"block_n": 1},
    {"split_k": 1},
    {"block_k": 1},
    {"num_warps": 1},
    {"block_m": 1},
    {"split_k": 1, "block_k": -1},
    {"block_n": 1, "split_k": 1},
    {"block_n": 1, "num_warps": 1},
    {"block_n": 1, "block_k": -1},
    {"block_n": 1, "block_m": -1},
)
_LARGE_SHARED_MEMORY = {80: 163 * 1024, 90: 227 * 1024, 100: 227 * 1024}


def neighbours(tile: Tile, gpu: GpuInfo, role: Role, rows: int, linear: Linear) -> list[Tile]:
    return [
        each for each in _changes(tile, gpu, rows, linear) if each != tile and is_valid(each, gpu, role, rows, linear)
    ]


def _changes(tile: Tile, gpu: GpuInfo, rows: int, linear: Linear) -> Iterator[Tile]:
    yield tile._replace(fuse_norm=not tile.fuse_norm)
    if not gpu.has_pdl:  # A small L2 holds only a part of the weights.
        yield from (tile._replace(producer_prefetch_kib=linear.weight.nbytes * part // 4096) for part in (4, 2, 1, 0))
    for scaling in _SCALINGS:
        for sign in (-1, 1):
            scaled = {name: int(getattr(tile, name) * 2.0 ** (sign * power)) for name, power in scaling.items()}
            yield Tile._make((tile._asdict() | scaled).values())
    yield tile._replace(maxnreg=None if tile.maxnreg else max_registers(tile.num_warps))
    if gpu.has_pdl:
        yield from (tile._replace(late_pdl=not tile.late_pdl), tile._replace(prefetch_l2=not tile.prefetch_l2))
    if tile.block_m > 1:
        yield tile._replace(swap_ab=not tile.swap_ab)
        if tile.loops(linear.weight.shape[1]):
            yield from (tile._replace(num_stages=tile.num_stages + change) for change in (-1, 1, 2))
        if gpu.has_fp8 and linear.input_scale is None:  # Widening the weights may spare the kernel that rounds.
            terms = 0 if tile.terms else fp8_terms(linear)
            tallest = max(16, next_power_of_2(rows * (terms or 1)))
            yield tile._replace(terms=terms, swap_ab=True, block_m=min(tile.block_m, tallest))


def is_valid(tile: Tile, gpu: GpuInfo, role: Role, rows: int, linear: Linear) -> bool:
    inputs = linear.weight.shape[1]
    most_splits = 4 if role == "gated" and rows <= 128 else MAX_SPLIT_K[role]
    if not (1 <= tile.split_k <= most_splits and 1 <= tile.num_warps <= 8):
        return False
    if tile.block_k * (tile.split_k - 1) >= inputs or tile.block_k > next_power_of_2(inputs):
        return False
    if (tile.maxnreg or 0) > max_registers(tile.num_warps) or (tile.split_k > 1 and linear.bias is not None):
        return False
    if tile.block_m == 1:
        may_fuse = role in ("qkv", "gated") and rows == 1 and tile.split_k == 1
        fits = 2 <= tile.block_n <= 32 and tile.block_k >= 256 and not tile.loops(inputs)
        return fits and (may_fuse or not tile.fuse_norm)
    stage_bytes = tile.block_k * (tile.block_n * linear.weight.element_size() + tile.block_m * (1 if tile.terms else 2))
    shared = stage_bytes * (tile.num_stages if tile.loops(inputs) else 1)
    return (
        16 <= tile.block_m <= max(16, next_power_of_2(rows * (tile.terms or 1)))
        and 16 <= tile.block_n <= 256
        and tile.block_k >= 32
        and tile.num_stages >= 2
        and not tile.fuse_norm
        and tile.block_m * tile.block_n <= 4096 * tile.num_warps  # Accumulators must stay in registers.
        and shared <= _LARGE_SHARED_MEMORY.get(gpu.capability, SMALLEST_SHARED_MEMORY)
    )
