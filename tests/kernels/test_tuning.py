"""What `vox8 tune` may try, and the file that it leaves."""

import json

import pytest
import torch

from vox8.ops.operands import FP8, Linear
from vox8.ops.triton.gemm import Tile
from vox8.ops.triton.launch import GpuInfo
from vox8.ops.triton.ops import TritonOps
from vox8.ops.triton.tile_file import read_tiles, tile_file_name, write_tiles
from vox8.ops.triton.tile_moves import neighbours
from vox8.ops.triton.tiles import gemm_name, tile_by_rule

RTX_3060, RTX_4090 = GpuInfo.named(86, 28), GpuInfo.named(89, 128)
LINEAR = Linear(torch.empty(2560, 1024, dtype=FP8, device="meta"), scale=torch.empty(2560), fp8_input=True)
TILES = {(gemm_name("qkv", LINEAR), 22): Tile(32, 32, 256, 2, swap_ab=False)}


def test_a_later_load_uses_the_tiles_of_its_own_card_alone(tmp_path):
    name = tile_file_name("NVIDIA GeForce RTX 3060", RTX_3060)
    write_tiles(tmp_path / "data" / name, TILES)
    ops = TritonOps(torch.bfloat16, RTX_3060, read_tiles([tmp_path, tmp_path / "data"], name))
    assert ops.tile("qkv", 22, LINEAR) == Tile(32, 32, 256, 2, swap_ab=False)
    assert ops.tile("qkv", 44, LINEAR) == tile_by_rule(RTX_3060, "qkv", 44, LINEAR)
    assert not read_tiles([tmp_path / "data"], tile_file_name("NVIDIA GeForce RTX 4090", RTX_4090))


def test_version_1_opens(tmp_path):
    tile = {"block_m": 32, "block_n": 32, "block_k": 256, "split_k": 2, "swap_ab": False}
    (tmp_path / "tiles").write_text(json.dumps({"version": 1, "tiles": {"qkv 2560x1024 1 terms": {"22": tile}}}))
    assert read_tiles([tmp_path], "tiles") == TILES


@pytest.mark.parametrize("text", ["", "[]", '{"version": 2, "tiles": {}}', '{"version": 1, "tiles": {"a": {"1": {}}}}'])
def test_a_bad_file_costs_a_warning(tmp_path, caplog, text):
    (tmp_path / "tiles").write_text(text)
    assert read_tiles([tmp_path], "tiles") == {}
    assert "run `vox8 tune` again" in caplog.text


@pytest.mark.parametrize("gpu", [RTX_3060, RTX_4090])
@pytest.mark.parametrize("rows", [1, 22, 176])
def test_the_search_keeps_to_what_the_card_and_the_kernels_can_do(gpu, rows):
    tiles = {tile_by_rule(gpu, "qkv", rows, LINEAR)}
    for _ in range(3):
        tiles |= {each for tile in tiles for each in neighbours(tile, gpu, "qkv", rows, LINEAR)}
    assert len(tiles) > 20
    for tile in tiles:
        assert gpu.has_fp8 or not tile.terms
        assert tile.block_m > 1 or tile.block_k * tile.split_k >= 1024  # The GEMV has no loop.
        assert not tile.fuse_norm or (rows, tile.block_m, tile.split_k) == (1, 1, 1)
