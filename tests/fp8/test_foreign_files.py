"""FP8 files that other tools wrote. What each weight stands for is asked of the tool that wrote it."""

import re

import pytest
import torch
from torch import nn

from tests.compare import relative_error
from tests.fp8.models import (
    DOWN_PROJ,
    K_PROJ,
    Q_PROJ,
    copy_of,
    editing,
    forced_patches,
    linear_of,
    runner_of,
    upstream_tiny,
    write_folder,
)
from vox8.errors import LoadError
from vox8.ops.operands import FP8

FILE = "model-fp8.safetensors"


def in_a_layer(module, name):
    return isinstance(module, nn.Linear) and (".layers." in name or "time_mlp" in name)


def assert_same_model(folder, reference_state, tmp_path):
    reference = write_folder(tmp_path / "reference", reference_state)
    for quantization in ("none", "fp8"):
        runner = runner_of(folder, quantization=quantization)
        assert all(linear.scale is not None for linear in runner.executor.model.weights.quantizable())
        assert relative_error(forced_patches(runner), forced_patches(runner_of(reference))) < 1e-5


def compressed(preset):
    """Every linear, as that library's recipes choose by default."""
    from compressed_tensors import ModelCompressor
    from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config, dequantize
    from compressed_tensors.quantization.utils import calculate_qparams

    model = upstream_tiny()
    real = model.state_dict()
    apply_quantization_config(model, QuantizationConfig(config_groups={preset: ["Linear"]}))
    linears = {name: module for name, module in model.named_modules() if isinstance(module, nn.Linear)}
    for module in linears.values():
        rows = module.weight.view(module.weight_scale.numel(), -1)
        scale, _ = calculate_qparams(rows.amin(1), rows.amax(1), module.quantization_scheme.weights)
        module.weight_scale.copy_(scale.view_as(module.weight_scale))
        if hasattr(module, "input_scale"):
            module.input_scale.fill_(0.02)
    state = ModelCompressor.from_pretrained_model(model, quantization_format="float-quantized").compress(model)
    real |= {f"{name}.weight": dequantize(state[f"{name}.weight"], state[f"{name}.weight_scale"]) for name in linears}
    return state, real


def test_compressed_tensors_per_channel(tmp_path):
    state, real = compressed("FP8_DYNAMIC")
    assert state["stop_head.weight"].dtype == FP8
    assert_same_model(write_folder(tmp_path / "theirs", state), real, tmp_path)


def test_compressed_tensors_static(tmp_path):
    state, real = compressed("FP8")
    runner = runner_of(write_folder(tmp_path / "theirs", state))
    for linear in runner.executor.model.weights.quantizable():
        assert linear.input_scale.tolist() == [pytest.approx(0.02)]
        wanted = torch.cat([real[f"{name}.weight"] for name in linear.modules])
        assert torch.equal(linear.weight * linear.scale[:, None], wanted)
    reference = runner_of(write_folder(tmp_path / "reference", real))
    assert 1e-4 < relative_error(forced_patches(runner), forced_patches(reference)) < 0.05


def test_torchao_flattened(tmp_path):
    support = pytest.importorskip("torchao.prototype.safetensors.safetensors_support", reason="new after torchao 0.13")
    from torchao.quantization import Float8WeightOnlyConfig, quantize_

    model = upstream_tiny()
    quantize_(model, Float8WeightOnlyConfig(set_inductor_config=False), in_a_layer)
    state, metadata = support.flatten_tensor_state_dict(model.state_dict())
    assert f"{Q_PROJ}._weight_qdata" in state
    real = {
        name: value.dequantize() if hasattr(value, "qdata") else value for name, value in model.state_dict().items()
    }
    assert_same_model(write_folder(tmp_path / "theirs", state, FILE, metadata), real, tmp_path)


@pytest.mark.parametrize(
    "spelling", ["{module}.{part}", "{module}.weight.{part}", "{module}.weight:{part}", "fp8::{module}::{part}"]
)
def test_torchao_static_tensors_exported_by_hand(tiny, tmp_path, spelling):
    pytest.importorskip("torchao.prototype.quantization.float8_static_quant", reason="new after torchao 0.13")
    from torchao.prototype.quantization.float8_static_quant.prototype_float8_tensor import PrototypeFloat8Tensor
    from torchao.quantization import PerTensor

    model = upstream_tiny()
    state, theirs = model.state_dict(), {}
    for name, module in model.named_modules():
        if in_a_layer(module, name):
            weight = state.pop(f"{name}.weight")
            theirs[name] = PrototypeFloat8Tensor.from_hp(
                weight, FP8, PerTensor(), act_quant_scale=torch.tensor([[0.02]])
            )
            for part in ("qdata", "scale", "act_quant_scale"):
                state[spelling.format(module=name, part=part)] = getattr(theirs[name], part)
    runner = runner_of(write_folder(tmp_path / "theirs", state, FILE))
    for linear in runner.executor.model.weights.quantizable():
        assert linear.input_scale.tolist() == [pytest.approx(0.02)]
        wanted = torch.cat([theirs[name].dequantize() for name in linear.modules])
        assert torch.equal(linear.weight * linear.scale[:, None], wanted)
    assert relative_error(forced_patches(runner), forced_patches(runner_of(tiny))) < 0.05


@pytest.fixture
def foreign(artifacts, tmp_path):
    folder = copy_of(artifacts["static"], tmp_path)
    (folder / "vox8-policy.json").unlink()
    return folder


def rename(tensors, old, new):
    tensors[f"{Q_PROJ}.{new}"] = tensors.pop(f"{Q_PROJ}.{old}")


def put(tensors, leaf, value):
    tensors[f"{Q_PROJ}.{leaf}"] = value


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.pop(f"{Q_PROJ}.weight_scale"), "{q}.weight is E4M3 but has no weight scale"),
        (
            lambda t: rename(t, "weight_scale", "weight_scale_inv"),
            "beside it are {q}.input_scale, {q}.weight_scale_inv",
        ),
        (lambda t: put(t, "scale", torch.ones(1)), "more than one weight scale: {q}.scale, {q}.weight_scale"),
        (lambda t: put(t, "act_quant_scale", torch.ones(1)), "activation scale: {q}.act_quant_scale, {q}.input_scale"),
        (lambda t: put(t, "qdata", torch.ones(32, 32).to(FP8)), "more than one E4M3 weight: {q}.qdata, {q}.weight"),
        (lambda t: put(t, "output_scale", torch.ones(1)), "does not use: {q}.output_scale"),
        (lambda t: rename(t, "input_scale", "x_scale") or t.pop(f"{K_PROJ}.input_scale"), "only some have"),
        (lambda t: rename(t, "weight", "qdata") or put(t, "weight", torch.ones(32, 32)), "does not use: {q}.weight"),
        (lambda t: put(t, "weight", torch.ones(32, 32)), "does not use: {q}.input_scale, {q}.weight_scale"),
        (lambda t: put(t, "weight", torch.ones(16, 32).to(FP8)), "{q}.weight has shape [16, 32]"),
        (lambda t: put(t, "weight_scale", torch.ones(1, 32)), "{q}.weight_scale has shape [1, 32]"),
        (lambda t: put(t, "weight_scale", torch.ones(2, 2)), "{q}.weight_scale has shape [2, 2]"),
        (lambda t: put(t, "input_scale", torch.ones(32)), "{q}.input_scale has shape [32]"),
        (lambda t: put(t, "weight_scale", torch.ones(1, dtype=torch.uint8)), "{q}.weight_scale is torch.uint8"),
        (lambda t: put(t, "input_scale", torch.zeros(1)), "{q}.input_scale is not a positive, finite"),
        (lambda t: put(t, "weight_scale", torch.tensor(torch.nan)), "{q}.weight_scale is not a positive, finite"),
        (lambda t: put(t, "weight_scale", 1 / t[f"{Q_PROJ}.weight_scale"]), "looks like an inverse scale"),
        (lambda t: t.update({"base_lm.norm.weight": torch.ones(32).to(FP8)}), "base_lm.norm.weight is torch.float8"),
    ],
)
def test_anything_ambiguous_or_left_over_is_refused_by_name(foreign, change, message):
    with editing(foreign / FILE) as tensors:
        change(tensors)
    with pytest.raises(LoadError, match=re.escape(message.format(q=Q_PROJ))):
        runner_of(foreign)


def test_modules_that_share_an_input_take_the_largest_of_their_scales(foreign):
    with editing(foreign / FILE) as tensors:
        tensors[f"{K_PROJ}.input_scale"] = torch.tensor(0.5)
    assert linear_of(runner_of(foreign), Q_PROJ).input_scale.tolist() == [0.5]


def test_a_linear_that_its_maker_spared_is_not_quantised(foreign, tiny):
    with editing(foreign / FILE) as tensors:
        for module in (DOWN_PROJ, K_PROJ):
            scale, _ = tensors.pop(f"{module}.weight_scale"), tensors.pop(f"{module}.input_scale")
            tensors[f"{module}.weight"] = (tensors[f"{module}.weight"].float() * scale).bfloat16()
    runner = runner_of(foreign, quantization="fp8")
    assert linear_of(runner, DOWN_PROJ).scale is None
    assert linear_of(runner, "base_lm.layers.0.mlp.up_proj").weight.dtype == FP8
    assert relative_error(linear_of(runner, Q_PROJ).weight, linear_of(runner_of(tiny), Q_PROJ).weight) < 0.04
