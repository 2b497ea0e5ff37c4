import os
import re

import pytest
import torch
from safetensors.torch import load_file

from tests.fp8.models import Q_PROJ, copy_of, editing, forced_patches, runner_of
from vox8.errors import LoadError


@pytest.fixture
def folder(tiny, tmp_path):
    return copy_of(tiny, tmp_path)


def refused(folder, message):
    with pytest.raises(LoadError, match=re.escape(message)):
        runner_of(folder)


@pytest.mark.parametrize("name", [f"{Q_PROJ}.weight", "stop_head.weight", "stop_proj.bias", "base_lm.norm.weight"])
def test_a_missing_tensor_is_named(folder, name):
    with editing(folder / "model.safetensors") as tensors:
        del tensors[name]
    refused(folder, f"lacks the tensor {name}")


@pytest.mark.parametrize("name", ["base_lm.layers.1.mlp.up_proj.weight", f"{Q_PROJ}.lora_A", "ema.stop_head.weight"])
def test_an_extra_tensor_is_named(folder, name):
    with editing(folder / "model.safetensors") as tensors:
        tensors[name] = torch.zeros(2, 32)
    refused(folder, name)


def test_a_misshapen_tensor_is_named(folder):
    with editing(folder / "model.safetensors") as tensors:
        tensors[f"{Q_PROJ}.weight"] = tensors[f"{Q_PROJ}.weight"].view(16, 64)
    refused(folder, f"{Q_PROJ}.weight has shape [16, 64], but the config needs [32, 32]")


@pytest.mark.parametrize("dtype", [torch.int8, torch.int32, torch.float8_e5m2])
def test_a_tensor_of_another_quantisation_is_named(folder, dtype):
    with editing(folder / "model.safetensors") as tensors:
        tensors[f"{Q_PROJ}.weight"] = tensors[f"{Q_PROJ}.weight"].to(dtype)
    refused(folder, f"{Q_PROJ}.weight is {dtype}")


def test_a_truncated_file_names_the_tensor_in_which_it_ends(folder):
    path = folder / "model.safetensors"
    content, tensor = path.read_bytes(), load_file(path)[f"{Q_PROJ}.weight"].clone()
    path.write_bytes(content[: content.index(tensor.view(torch.uint8).numpy().tobytes()) + 100])
    refused(folder, f"is cut short in the tensor {Q_PROJ}.weight")


@pytest.mark.parametrize("file", ["model.safetensors", "audiovae.pth"])
@pytest.mark.parametrize("damage", [lambda _: b"", lambda old: old[:300], lambda _: b"version git-lfs\nsize 45\n"])
def test_a_file_that_is_no_checkpoint_is_named(folder, file, damage):
    (folder / file).write_bytes(damage((folder / file).read_bytes()))
    refused(folder, file)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda state: state.pop("decoder.model.1.bias"), "lacks the tensor decoder.model.1.bias"),
        (lambda state: state.update(spare=torch.zeros(1)), "does not use: spare"),
        (lambda state: state.update({"encoder.fc_mu.bias": torch.zeros(3)}), "encoder.fc_mu.bias has shape [3]"),
    ],
)
def test_the_vocoder_is_held_to_the_same(folder, change, message):
    stored = torch.load(folder / "audiovae.pth")
    change(stored["state_dict"])
    torch.save(stored, folder / "audiovae.pth")
    refused(folder, message)


class MakesAFolder:
    def __init__(self, path):
        self.path = str(path)

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("file", ["audiovae.pth", "pytorch_model.bin", "adapter/lora_weights.ckpt"])
def test_no_pickle_runs_code(folder, tmp_path, file):
    sign = tmp_path / "it ran"
    (folder / "adapter").mkdir()
    torch.save({"state_dict": {"weight": MakesAFolder(sign)}}, folder / file)
    if file == "pytorch_model.bin":
        (folder / "model.safetensors").unlink()
    with pytest.raises(LoadError, match=f"{file} holds Python objects"):
        runner_of(folder, lora=[folder / "adapter"] if file.startswith("adapter") else [])
    assert not sign.exists()
    torch.load(folder / file, weights_only=False)
    assert sign.exists()


def test_a_fine_tune_saved_by_torch_from_under_compile_loads(tiny, folder):
    tensors = load_file(tiny / "model.safetensors")
    compiled = {name.replace("estimator.", "estimator._orig_mod."): value.float() for name, value in tensors.items()}
    torch.save({"state_dict": compiled}, folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()
    assert (forced_patches(runner_of(folder)) == forced_patches(runner_of(tiny))).all()
