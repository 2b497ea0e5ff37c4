"""The plain FP8 linear, which the kernels are held to, against torchao's tensors. Inputs have planted outliers."""

import pytest
import torch
from torch.nn import functional as F
from torchao.quantization.quant_primitives import (
    _choose_scale_float8,
    _dequantize_affine_float8,
    _quantize_affine_float8,
)

from tests.compare import relative_error
from vox8.ops.operands import FP8, FP8_MAX, Linear
from vox8.ops.plain import Ops
from vox8.quant.fp8 import quantize_weight
from vox8.quant.observers import HEADROOM, ObservingOps


@pytest.fixture
def operands():
    random = torch.Generator().manual_seed(0)
    x, weight = torch.randn(22, 256, generator=random), torch.randn(96, 256, generator=random) / 16
    x[:, 7] *= 400
    weight[3] *= 100
    weight[5] = 0
    return x, weight.bfloat16()


def torchaos_weight(weight, scheme):
    scale = _choose_scale_float8(weight.float(), [1 if scheme == "channel" else 96, 256], FP8, hp_value_lb=1e-12)
    return _quantize_affine_float8(weight.float(), scale, FP8), scale


@pytest.mark.parametrize("scheme", ["channel", "static"])
def test_our_rounding_is_torchaos_to_the_bit(operands, scheme):
    ours, (values, scale) = quantize_weight(operands[1], scheme == "channel"), torchaos_weight(operands[1], scheme)
    assert torch.equal(ours.values.view(torch.uint8), values.view(torch.uint8))
    assert torch.equal(ours.scale, scale.flatten())
    assert not ours.real()[5].any()


@pytest.mark.parametrize(("scheme", "input_scale"), [("channel", None), ("static", 4.0), ("static", 0.25)])
def test_the_linear_is_torchaos_whether_or_not_inputs_saturate(operands, scheme, input_scale):
    x, (values, scale) = operands[0], torchaos_weight(operands[1], scheme)
    rounded = x
    if input_scale:
        input_scale = torch.tensor([input_scale])
        rounded = _dequantize_affine_float8(_quantize_affine_float8(x, input_scale, FP8), input_scale)
    wanted = F.linear(rounded, _dequantize_affine_float8(values, scale))
    got = Ops(torch.float32).linear(x, Linear(values, None, scale.flatten().expand(96), input_scale))
    assert relative_error(got, wanted) < 1e-6


def test_a_calibrated_scale_holds_the_outliers_and_still_resolves_the_rest(operands):
    x, linear = operands[0], Linear(torch.eye(256), modules=("probe",))
    ops = ObservingOps(torch.float32, [linear.modules])
    for rows in (x[:1], x[None, 1:]):
        ops.linear(rows, linear)
    scale = ops.scales()[linear.modules]
    assert scale == pytest.approx(HEADROOM * float(x.abs().max()) / FP8_MAX)
    passed = Ops(torch.float32).linear(1.9 * x, Linear(linear.weight, input_scale=torch.tensor([scale])))
    assert relative_error(passed[:, 7], 1.9 * x[:, 7]) < 0.04
    assert relative_error(passed[:, 8:], 1.9 * x[:, 8:]) < 0.04
