from dataclasses import replace

import pytest
import torch

from tests.compare import relative_error
from vox8.ops.operands import FP8, Linear, Norm, Residual
from vox8.ops.triton.product import Tile
from vox8.quant.fp8 import quantize_rows

TILES = {
    "chosen": None,
    "held": Tile(32, 64, 256),
    "looped": Tile(16, 32, 64, prefetch=True),
    "rows first": Tile(64, 64, 64, weights_first=False),
    "held, FP8 input": Tile(32, 64, 256, terms=1),
    "looped, FP8 input": Tile(64, 64, 128, terms=1, weights_first=False),
    "held, two terms": Tile(16, 64, 256, terms=2),
    "looped, two terms": Tile(32, 64, 64, terms=2),
    "one row": Tile(1, 8, 256),
    "held in registers": Tile(32, 64, 256, in_registers=True, prefetch=True, reserve=57, reserve_ahead=20),
    "held in registers, FP8 input": Tile(32, 64, 256, terms=1, in_registers=True),
    "held in bulk": Tile(16, 64, 256, bulk=True, in_registers=True),
    "held in bulk, two terms": Tile(16, 64, 256, terms=2, bulk=True),
}


def fp8_linear(outputs, inputs, **fields):
    weight, scale, _ = quantize_rows(torch.randn(outputs, inputs) / inputs**0.5)
    return Linear(weight, scale=scale, **fields)


def residual_with_outliers(width, dtype):
    """A view of six rows. The published model has a channel at 8,576, whose square is far outside float16."""
    base = torch.randn(3, 5, width) * 20
    base[..., 7] = 8576
    return Residual(base[:, 3:], (torch.randn(3, 6, width) * 20).to(dtype))


def use(ops, tile):
    if tile and tile.terms and not ops.launch.card.has_fp8:
        pytest.skip("this card has no FP8 arithmetic")
    if tile and tile.bulk and 0 < ops.launch.card.capability < 90:
        pytest.skip("this card has no copy engine for tensors")
    if tile:
        ops.tile = lambda *_: tile
    return 0.06 if tile and tile.terms == 1 else 0.01


@pytest.mark.parametrize("width", [256, 200])
@pytest.mark.parametrize("tile", TILES.values(), ids=TILES)
def test_norm_products(fused, plain, dtype, tile, width):
    tolerance = use(fused, tile)
    residual, norm = residual_with_outliers(width, dtype), Norm(torch.rand(width) + 0.5, 1e-5)
    linear = fp8_linear(width // 2 if width % 64 == 0 else 80, width)
    for op in ("norm_linear", "norm_swiglu"):
        for got, wanted in zip(*(getattr(ops, op)(residual, norm, linear) for ops in (fused, plain)), strict=True):
            assert relative_error(got, wanted) < 2 * tolerance


@pytest.mark.parametrize("tile", [Tile(16, 64, 128, 4, terms=2, bulk=True), Tile(16, 32, 64, 2)])
def test_a_gated_product_may_be_split_along_its_input(fused, plain, dtype, tile):
    tolerance = use(fused, tile)
    arguments = residual_with_outliers(512, dtype), Norm(torch.rand(512) + 0.5, 1e-5), fp8_linear(2 * 1120, 512)
    assert relative_error(*(ops.norm_swiglu(*arguments)[1] for ops in (fused, plain))) < 2 * tolerance


@pytest.mark.parametrize("width", [256, 200])
@pytest.mark.parametrize("updated", [True, False])
def test_a_lone_row_is_normed_inside_its_product(fused, plain, dtype, width, updated):
    use(fused, TILES["one row"]._replace(norms=True))
    base, update = residual_with_outliers(width, dtype)
    residual = Residual(base[:1, :1], update[:, :1].contiguous() if updated else None)
    arguments = residual, Norm(torch.rand(width) + 0.5, 1e-5), fp8_linear(84, width)
    for op in ("norm_linear", "norm_swiglu"):
        for got, wanted in zip(*(getattr(ops, op)(*arguments) for ops in (fused, plain)), strict=True):
            assert relative_error(got, wanted) < 0.005


@pytest.mark.parametrize("parts", [1, 2])
@pytest.mark.parametrize("tile", TILES.values(), ids=TILES)
def test_linear_parts(fused, plain, dtype, tile, parts):
    tolerance = use(fused, tile and tile._replace(parts=parts))
    x, linear = torch.randn(19, 256 * parts).to(dtype), fp8_linear(64, 256 * parts)
    x[:, 11] *= 400
    assert relative_error(fused.linear_parts(x, linear).sum(0), plain.linear(x.float(), linear)) < tolerance


@pytest.mark.parametrize(("rows", "outputs", "inputs"), [(1, 64, 1024), (8, 24, 8), (70, 128, 64), (300, 96, 320)])
def test_linear_with_bias(fused, plain, dtype, rows, outputs, inputs):
    x, linear = torch.randn(rows, 1, inputs), Linear(torch.randn(outputs, inputs).to(dtype), torch.randn(outputs))
    assert (
        relative_error(fused.linear(x, linear), plain.linear(x, replace(linear, weight=linear.weight.float()))) < 0.01
    )


@pytest.mark.parametrize("tile", [TILES["held, FP8 input"], TILES["looped, FP8 input"]])
def test_a_calibrated_scale_is_used_as_given(fused, plain, tile):
    use(fused, tile)
    # At this scale every input rounds to 16, while a scale of the kernel's own choice would keep it exact.
    x, linear = torch.randn(5, 256).sign() * 16.9, fp8_linear(64, 256, input_scale=torch.ones(1))
    assert relative_error(fused.linear(x, linear), plain.linear(x, linear)) < 0.01
    assert relative_error(fused.linear(x, linear), plain.linear(x, replace(linear, input_scale=None))) > 0.04


def test_a_calibrated_scale_applies_after_the_norm_and_saturates(fused, plain):
    use(fused, TILES["held, FP8 input"])
    residual, norm = Residual(torch.randn(1, 5, 256) * 30), Norm(torch.rand(256) + 0.5, 1e-5)
    linear = fp8_linear(64, 256, input_scale=torch.tensor([1 / 448]))
    assert relative_error(*(ops.norm_linear(residual, norm, linear)[1] for ops in (fused, plain))) < 0.01


@pytest.mark.parametrize("tile", [TILES["held"], TILES["looped"], TILES["one row"]])
def test_unpacking_gives_every_e4m3_value(unpacking, tile):
    use(unpacking, tile)
    codes = torch.arange(256, dtype=torch.uint8)
    codes[codes % 128 == 127] = 0  # NaN
    got = unpacking.linear(torch.ones(1, 256), Linear(codes.diag().view(FP8), scale=torch.ones(256)))
    assert torch.equal(got[0], codes.view(FP8).float())


def test_norm(fused, plain, dtype):
    residual, norm = residual_with_outliers(96, dtype), Norm(torch.randn(96), 1e-5)
    assert relative_error(fused.norm(residual, norm), plain.norm(residual, norm)) < 1e-5
