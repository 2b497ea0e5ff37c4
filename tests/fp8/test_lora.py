import json
import re

import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from tests.backend.process import REAL, Backend
from tests.compare import relative_error
from tests.fp8.models import Q_PROJ, copy_of, editing, forced_patches, linear_of, runner_of, write_adapter
from vox8.errors import LoadError
from vox8.loading.folder import DEMO_FOLDER
from vox8.models.interface import SegmentRequest, Trace
from vox8.models.registry import AnyLoadOptions
from vox8.models.voxcpm2.artifact import write_artifact
from vox8.ops.operands import FP8

O_PROJ = "base_lm.layers.0.self_attn.o_proj"
PARAMS = {"seed": "1", "max_steps": "2"}


def halves(module, seed, size=0.1):
    random = torch.Generator().manual_seed(seed)
    up, down = (size * torch.randn(shape, generator=random) for shape in ((32, 4), (4, 32)))
    return {f"{module}.lora_A": down, f"{module}.lora_B": up}


def product(tensors, module=O_PROJ):
    return tensors[f"{module}.lora_B"] @ tensors[f"{module}.lora_A"]


def test_an_adapter_gives_upstreams_output(tmp_path, monkeypatch):
    from voxcpm.model.voxcpm2 import LoRAConfig, VoxCPM2Model

    folder = copy_of(DEMO_FOLDER, tmp_path)
    with editing(folder / "config.json") as config:
        config["dtype"] = "float32"
    recipe = LoRAConfig(enable_lm=True, enable_dit=True, enable_proj=True, r=6, alpha=15)
    torch.manual_seed(0)
    upstream = VoxCPM2Model.from_local(str(folder), optimize=False, device="cpu", lora_config=recipe)
    tensors = {name: 0.03 * torch.randn_like(value) for name, value in upstream.get_lora_state_dict().items()}
    adapter = write_adapter(tmp_path / "latest", tensors)
    (adapter / "lora_config.json").write_text(json.dumps({"base_model": None, "lora_config": recipe.model_dump()}))
    assert upstream.load_lora_weights(str(adapter))[1] == []

    patches, random = [], np.random.default_rng(3)
    upstream.feat_decoder.register_forward_hook(lambda _, __, patch: patches.append(patch[0].T.flatten().numpy()))
    with monkeypatch.context() as patched:
        noise = lambda *_, **__: torch.from_numpy(random.standard_normal((1, 4, 64), np.float32)).mT  # noqa: E731
        patched.setattr(torch, "randn", noise)
        upstream.generate(target_text="Good morning world.", max_len=6)
    teacher, take = Trace(np.stack(patches), np.zeros(len(patches), bool)), SegmentRequest("Good morning world.", 3)
    assert relative_error(runner_of("demo", lora=adapter).trace(take, teacher).patches, teacher.patches) < 1e-4
    assert relative_error(runner_of("demo").trace(take, teacher).patches, teacher.patches) > 0.02


def test_adapters_add_up_each_at_its_scale_with_the_rank_of_its_tensors(tiny, tmp_path):
    first, second = halves(O_PROJ, 1), halves(O_PROJ, 2)
    write_adapter(tmp_path / "first", first, alpha=8, rank=64)
    write_adapter(tmp_path / "second", second, alpha=2)
    (tmp_path / "second/lora_weights.safetensors").unlink()
    torch.save({"state_dict": second}, tmp_path / "second/lora_weights.ckpt")
    adapters = [f"{tmp_path}/first/lora_weights.safetensors:0.5", f"{tmp_path}/second:-3"]
    change = linear_of(runner_of(tiny, lora=adapters), O_PROJ).weight - linear_of(runner_of(tiny), O_PROJ).weight
    assert relative_error(change, 0.5 * 8 / 4 * product(first) - 3 * 2 / 4 * product(second)) < 1e-5


@pytest.mark.parametrize("static", [False, True])
def test_an_adapter_is_merged_before_quantising(tiny, calibration_set, tmp_path, static):
    adapter = write_adapter(tmp_path / "latest", halves(O_PROJ, 1, 0.3) | halves("lm_to_dit_proj", 2, 0.3))
    options = AnyLoadOptions().updated({"device": "cpu", "lora": f"{adapter}:0.5"})
    policy = write_artifact(tiny, tmp_path / "out", options, calibration_set if static else None)
    assert [(merged.name, merged.scale) for merged in policy.adapters] == [("latest", 0.5)]
    stored, exact = runner_of(tmp_path / "out", quantization="fp8"), runner_of(tiny, lora=options.lora)
    assert all(linear.weight.dtype == FP8 for linear in stored.executor.model.weights.quantizable())
    linear = linear_of(stored, O_PROJ)
    assert relative_error(linear.weight.float() * linear.scale[:, None], linear_of(exact, O_PROJ).weight) < 0.04
    assert relative_error(*(runner.executor.model.weights.lm_to_dit.weight for runner in (stored, exact))) < 0.004
    if not static:
        at_load = linear_of(runner_of(tiny, quantization="fp8", lora=options.lora), O_PROJ)
        assert torch.equal(at_load.weight.float(), linear.weight.float())


def test_a_small_update_survives_on_an_fp8_file(artifacts, tmp_path):
    tensors = halves(O_PROJ, 1, 0.01)
    adapted = runner_of(artifacts["static"], quantization="fp8", lora=write_adapter(tmp_path / "latest", tensors))
    before = linear_of(runner_of(artifacts["static"]), O_PROJ)
    change = linear_of(adapted, O_PROJ).weight - before.weight * before.scale[:, None]
    assert relative_error(change, 2 * product(tensors)) < 1e-3
    assert linear_of(adapted, Q_PROJ).weight.dtype == FP8
    assert np.isfinite(forced_patches(adapted)).all()


@pytest.mark.parametrize(
    ("tensors", "message"),
    [
        (halves(O_PROJ, 1) | {f"{O_PROJ}.lora_magnitude": torch.ones(32)}, f"not use: {O_PROJ}.lora_magnitude"),
        ({f"{O_PROJ}.lora_A.weight": torch.ones(4, 32)}, f"not use: {O_PROJ}.lora_A.weight"),
        (
            halves("base_lm.layers.7.self_attn.o_proj", 1),
            "not linears of this model: base_lm.layers.7.self_attn.o_proj",
        ),
        ({f"{O_PROJ}.lora_A": torch.ones(4, 32)}, f"lacks the tensor {O_PROJ}.lora_B"),
        (
            halves(O_PROJ, 1) | {f"{O_PROJ}.lora_A": torch.ones(8, 32)},
            f"{O_PROJ} has lora_A [8, 32] and lora_B [32, 4]",
        ),
        (
            halves(O_PROJ, 1) | {f"{O_PROJ}.lora_A": torch.ones(4, 64)},
            f"another model: it takes {O_PROJ} to be [32, 64]",
        ),
        (halves(O_PROJ, 1, torch.nan), f"{O_PROJ} is not made of finite"),
        ({}, "holds no tensors"),
    ],
)
def test_an_adapter_that_does_not_fit_is_refused_by_name(tiny, tmp_path, tensors, message):
    adapter = write_adapter(tmp_path / "latest", tensors)
    with pytest.raises(LoadError, match=re.escape(message)):
        runner_of(tiny, lora=adapter)
    with pytest.raises(LoadError, match=re.escape(message)):
        write_artifact(tiny, tmp_path / "out", AnyLoadOptions().updated({"lora": adapter}))


def test_alpha_is_never_guessed(tiny, tmp_path):
    adapter = write_adapter(tmp_path / "latest", halves(O_PROJ, 1))
    with editing(adapter / "lora_config.json") as config:
        del config["lora_config"]["alpha"]
    with pytest.raises(LoadError, match=r"lora_config\.alpha"):
        runner_of(tiny, lora=adapter)
    (adapter / "lora_config.json").unlink()
    with pytest.raises(LoadError, match=r"needs the lora_config\.json"):
        runner_of(tiny, lora=adapter)


def test_a_config_saved_on_windows_reads_the_same(tiny, tmp_path):
    adapter = write_adapter(tmp_path / "latest", halves(O_PROJ, 1))
    (adapter / "lora_config.json").write_bytes('{\r\n"r": 4,\r\n"alpha": 12.0\r\n}'.encode("utf-8-sig"))
    change = linear_of(runner_of(tiny, lora=adapter), O_PROJ).weight - linear_of(runner_of(tiny), O_PROJ).weight
    assert relative_error(change, 3 * product(load_file(adapter / "lora_weights.safetensors"))) < 1e-5


def test_localais_fields_reach_the_weights(tiny, tmp_path):
    first, second = (write_adapter(tmp_path / str(seed), halves(O_PROJ, seed, 0.3)) for seed in (1, 2))

    def speak(backend, **fields):
        return backend.load(str(tiny), "device:cpu", **fields).stream("Hi.", voice="random", params=PARAMS)[0]

    with Backend(REAL, tmp_path) as backend:
        plain = speak(backend)
        single = speak(backend, LoraAdapter=str(first), LoraScale=0.5)
        listed = speak(backend, LoraAdapters=[str(second), str(first)], LoraScales=[0, 0.5])
    assert np.array_equal(single, listed)
    assert not np.array_equal(single, plain)
