from dataclasses import replace

import pytest
import torch

from tests.compare import relative_error
from vox8.ops.operands import FP8, Linear, Norm
from vox8.ops.triton.product import Tile
from vox8.quant.fp8 import quantize_rows

TILES = {
    "chosen": None,
    "held": Tile(32, 64, 256),
    "looped": Tile(16, 32, 64, prefetch=True),
    "rows first": Tile(64, 64, 64, weights_first=False),
    "held, FP8 input": Tile(32, 64, 256, fp8=True),
    "looped, FP8 input": Tile(64, 64, 128, fp8=True, weights_first=False),
    "one row": Tile(1, 8, 256),
}


def fp8_linear(outputs, inputs, **fields):
    weight, scale, _ = quantize_rows(torch.randn(outputs, inputs) / inputs**0.5)
    return Linear(weight, scale=scale, **fields)


def stream_with_outliers(parts, rows, width):
    """The published model has a channel at 8,576, whose square is far outside float16."""
    stream = torch.randn(parts, rows, width) * 20
    stream[0, :, 7] = 8576
    return stream


def use(ops, tile):
    if tile and tile.fp8 and not ops.launch.card.has_fp8:
        pytest.skip("this card has no FP8 arithmetic")
    if tile:
        ops.tile = lambda *_: tile
    return 0.06 if tile and tile.fp8 else 0.01


@pytest.mark.parametrize("width", [256, 200])
@pytest.mark.parametrize("tile", TILES.values(), ids=TILES)
def test_norm_products(fused, plain, tile, width):
    tolerance = use(fused, tile)
    stream, norm = stream_with_outliers(3, 5, width), Norm(torch.rand(width) + 0.5, 1e-5)
    linear = fp8_linear(width // 2 if width % 64 == 0 else 80, width)
    for op in ("norm_linear", "norm_swiglu"):
        for got, wanted in zip(*(getattr(ops, op)(stream, norm, linear) for ops in (fused, plain)), strict=True):
            assert relative_error(got, wanted) < 2 * tolerance


@pytest.mark.parametrize("parts", [1, 2])
@pytest.mark.parametrize("tile", TILES.values(), ids=TILES)
def test_add_linear_on_a_view(fused, plain, dtype, tile, parts):
    tolerance = use(fused, tile and tile._replace(parts=parts))
    residual, x = stream_with_outliers(3, 5, 64)[:, 3:], torch.randn(6, 256 * parts).to(dtype)
    x[:, 11] *= 400
    linear, start = fp8_linear(64, 256 * parts), residual.flatten(0, 1)
    got, wanted = fused.add_linear(residual, x, linear), plain.add_linear(residual, x.float(), linear)
    assert relative_error(got.sum(0) - start, wanted.sum(0) - start) < tolerance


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


@pytest.mark.parametrize("tile", [TILES["held"], TILES["looped"], TILES["one row"]])
def test_unpacking_gives_every_e4m3_value(unpacking, tile):
    use(unpacking, tile)
    codes = torch.arange(256, dtype=torch.uint8)
    codes[codes % 128 == 127] = 0  # NaN
    got = unpacking.linear(torch.ones(1, 256), Linear(codes.diag().view(FP8), scale=torch.ones(256)))
    assert torch.equal(got[0], codes.view(FP8).float())


def test_norm(fused, plain):
    stream, norm = stream_with_outliers(2, 3, 96), Norm(torch.randn(96), 1e-5)
    assert relative_error(fused.norm(stream, norm), plain.norm(stream, norm)) < 1e-5
