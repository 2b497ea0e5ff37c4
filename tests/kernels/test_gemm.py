from dataclasses import replace

import pytest
import torch
from torch.nn import functional as F

from tests.compare import relative_error
from vox8.ops.operands import FP8, Linear, Norm, Residual
from vox8.ops.triton.gemm import Tile
from vox8.ops.triton.norm import GemmInput
from vox8.ops.triton.tma_gemm import tma_gemm
from vox8.quant.fp8 import quantize_weight

TILES = {
    "chosen": None,
    "held": Tile(32, 64, 256),
    "looped": Tile(16, 32, 64, prefetch_l2=True),
    "rows first": Tile(64, 64, 64, swap_ab=False),
    "held, FP8 input": Tile(32, 64, 256, terms=1),
    "looped, FP8 input": Tile(64, 64, 128, terms=1, swap_ab=False),
    "held, two terms": Tile(16, 64, 256, terms=2),
    "looped, two terms": Tile(32, 64, 64, terms=2),
    "looped, prefetched by its producer": Tile(16, 32, 64, terms=1, producer_prefetch_kib=9),
    "one row": Tile(1, 8, 256),
    "held in registers": Tile(32, 64, 256, w_in_registers=True, prefetch_l2=True, smem_kib=57, producer_smem_kib=20),
    "held in registers, FP8 input": Tile(32, 64, 256, terms=1, w_in_registers=True),
    "held by TMA": Tile(16, 64, 256, tma=True, w_in_registers=True),
    "held by TMA, two terms": Tile(16, 64, 256, terms=2, tma=True),
}


def fp8_linear(outputs, inputs, **fields):
    weight, scale, _ = quantize_weight(torch.randn(outputs, inputs) / inputs**0.5)
    return Linear(weight, scale=scale, **fields)


def residual_with_outliers(width, dtype):
    """A view of six rows. The published model has a channel at 8,576, whose square is far outside float16."""
    base = torch.randn(3, 5, width) * 20
    base[..., 7] = 8576
    return Residual(base[:, 3:], (torch.randn(3, 6, width) * 20).to(dtype))


def use(ops, tile):
    if tile and tile.terms and not ops.launch.gpu.has_fp8:
        pytest.skip("this card has no FP8 arithmetic")
    if tile and (tile.tma or tile.tma_loop) and 0 < ops.launch.gpu.capability < 90:
        pytest.skip("this card has no TMA")
    if tile:
        ops.tile = lambda *_: tile
    return 0.06 if tile and tile.terms == 1 else 0.01


@pytest.mark.parametrize("width", [256, 200])
@pytest.mark.parametrize("tile", TILES.values(), ids=TILES)
def test_norm_gemms(kernels, plain, dtype, tile, width):
    tolerance = use(kernels, tile)
    residual, norm = residual_with_outliers(width, dtype), Norm(torch.rand(width) + 0.5, 1e-5)
    linear = fp8_linear(width // 2 if width % 64 == 0 else 80, width)
    for op in ("norm_linear", "norm_swiglu"):
        for got, wanted in zip(*(getattr(ops, op)(residual, norm, linear) for ops in (kernels, plain)), strict=True):
            assert relative_error(got, wanted) < 2 * tolerance


@pytest.mark.parametrize("tile", [Tile(16, 64, 128, 4, terms=2, tma=True), Tile(16, 32, 64, 2)])
def test_a_gated_gemm_may_use_split_k(kernels, plain, dtype, tile):
    tolerance = use(kernels, tile)
    arguments = residual_with_outliers(512, dtype), Norm(torch.rand(512) + 0.5, 1e-5), fp8_linear(2 * 1120, 512)
    assert relative_error(*(ops.norm_swiglu(*arguments)[1] for ops in (kernels, plain))) < 2 * tolerance


@pytest.mark.parametrize("fields", [{}, {"persistent": True}, {"extra_m": 64}], ids=str)
def test_many_rows_by_tma(kernels, plain, dtype, fields):
    """No size is a whole number of tiles, and there are more tiles than the interpreter's GPU has SMs."""
    use(kernels, tile := Tile(128, 128, 128, terms=1, tma_loop=True, **fields))
    x, linear = GemmInput(torch.randn(300, 208).to(FP8), torch.rand(300) + 0.5), fp8_linear(2 * 144, 208)
    wanted = plain.linear(x.values.float() * x.scales[:, None], linear)
    assert relative_error(tma_gemm(kernels.launch, x, linear, tile, dtype, False).values, wanted) < 0.01
    gated = F.silu(wanted[:, :144]) * wanted[:, 144:]
    assert relative_error(tma_gemm(kernels.launch, x, linear, tile, dtype, True).values, gated) < 0.01


def test_a_gated_gemm_rounds_the_next_ones_input(kernels, plain):
    """One block of each row has an outlier, so the blocks' scales are far apart, and the rest must survive."""
    use(kernels, tile := Tile(64, 64, 128, terms=1, tma_loop=True))
    x, linear = GemmInput(torch.randn(6, 128).to(FP8), torch.rand(6) + 0.5), fp8_linear(2 * 144, 128)
    linear.scale[144 + 40] *= 300
    gate, up = plain.linear(x.values.float() * x.scales[:, None], linear).chunk(2, 1)
    values, scales = tma_gemm(kernels.launch, x, linear, tile, FP8, True)
    for columns in (slice(0, 32), slice(32, 64), slice(64, 144)):
        assert relative_error((values.float() * scales[:, None])[:, columns], (F.silu(gate) * up)[:, columns]) < 0.05


@pytest.mark.parametrize("tile", [None, Tile(64, 64, 128, terms=1, tma_loop=True)], ids=["chosen", "by TMA"])
def test_mlp(kernels, plain, dtype, tile):
    tolerance = use(kernels, tile)
    weights = Norm(torch.rand(128) + 0.5, 1e-5), fp8_linear(2 * 160, 128), fp8_linear(128, 160)
    residual = residual_with_outliers(128, dtype)
    got, wanted = (ops.mlp(residual, *weights) for ops in (kernels, plain))
    assert relative_error(got.base, wanted.base) < 1e-5
    assert relative_error(got.update.sum(0), wanted.update[0]) < 2 * tolerance


@pytest.mark.parametrize("width", [256, 200])
@pytest.mark.parametrize("updated", [True, False])
def test_a_lone_row_is_normed_inside_its_gemv(kernels, plain, dtype, width, updated):
    use(kernels, TILES["one row"]._replace(fuse_norm=True))
    base, update = residual_with_outliers(width, dtype)
    residual = Residual(base[:1, :1], update[:, :1].contiguous() if updated else None)
    arguments = residual, Norm(torch.rand(width) + 0.5, 1e-5), fp8_linear(84, width)
    for op in ("norm_linear", "norm_swiglu"):
        for got, wanted in zip(*(getattr(ops, op)(*arguments) for ops in (kernels, plain)), strict=True):
            assert relative_error(got, wanted) < 0.005


@pytest.mark.parametrize("parts", [1, 2])
@pytest.mark.parametrize("tile", TILES.values(), ids=TILES)
def test_linear_partials(kernels, plain, dtype, tile, parts):
    tolerance = use(kernels, tile and tile._replace(split_k=parts))
    x, linear = torch.randn(19, 256 * parts).to(dtype), fp8_linear(64, 256 * parts)
    x[:, 11] *= 400
    assert relative_error(kernels.linear_partials(x, linear).sum(0), plain.linear(x.float(), linear)) < tolerance


@pytest.mark.parametrize(("rows", "outputs", "inputs"), [(1, 64, 1024), (8, 24, 8), (70, 128, 64), (300, 96, 320)])
def test_linear_with_bias(kernels, plain, dtype, rows, outputs, inputs):
    x, linear = torch.randn(rows, 1, inputs), Linear(torch.randn(outputs, inputs).to(dtype), torch.randn(outputs))
    assert (
        relative_error(kernels.linear(x, linear), plain.linear(x, replace(linear, weight=linear.weight.float()))) < 0.01
    )


@pytest.mark.parametrize("tile", [TILES["held, FP8 input"], TILES["looped, FP8 input"]])
def test_a_calibrated_scale_is_used_as_given(kernels, plain, tile):
    use(kernels, tile)
    # At this scale every input rounds to 16, while a scale of the kernel's own choice would keep it exact.
    x, linear = torch.randn(5, 256).sign() * 16.9, fp8_linear(64, 256, input_scale=torch.ones(1))
    assert relative_error(kernels.linear(x, linear), plain.linear(x, linear)) < 0.01
    assert relative_error(kernels.linear(x, linear), plain.linear(x, replace(linear, input_scale=None))) > 0.04


def test_a_calibrated_scale_applies_after_the_norm_and_saturates(kernels, plain):
    use(kernels, TILES["held, FP8 input"])
    residual, norm = Residual(torch.randn(1, 5, 256) * 30), Norm(torch.rand(256) + 0.5, 1e-5)
    linear = fp8_linear(64, 256, input_scale=torch.tensor([1 / 448]))
    assert relative_error(*(ops.norm_linear(residual, norm, linear)[1] for ops in (kernels, plain))) < 0.01


@pytest.mark.parametrize("tile", [TILES["held"], TILES["looped"], TILES["one row"]])
def test_unpacking_gives_every_e4m3_value(unpacking, tile):
    use(unpacking, tile)
    codes = torch.arange(256, dtype=torch.uint8)
    codes[codes % 128 == 127] = 0  # NaN
    got = unpacking.linear(torch.ones(1, 256), Linear(codes.diag().view(FP8), scale=torch.ones(256)))
    assert torch.equal(got[0], codes.view(FP8).float())


def test_many_rows_of_fp8_inputs_keep_their_residual_in_16_bits(kernels, plain, dtype):
    tolerance = use(kernels, TILES["looped, FP8 input"])
    residual = Residual(torch.randn(1, 260, 32) * 20, torch.randn(1, 260, 32).to(dtype))
    residual.base[..., 7] = 8576
    arguments = residual, Norm(torch.rand(32) + 0.5, 1e-5), fp8_linear(64, 32)
    (total, got), (exact, wanted) = (ops.norm_linear(*arguments) for ops in (kernels, plain))
    assert torch.equal(total, exact.to(dtype))
    assert relative_error(got, wanted) < tolerance


def test_norm(kernels, plain, dtype):
    residual, norm = residual_with_outliers(96, dtype), Norm(torch.randn(96), 1e-5)
    assert relative_error(kernels.norm(residual, norm), plain.norm(residual, norm)) < 1e-5
