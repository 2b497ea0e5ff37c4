import json
import shutil

import gguf
import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from tests.compare import relative_error
from tests.zonos2.rig import BACKBONE_KEYS, EXPECTED, VECTORS, backbone_tensors, forced, model_of, write_gguf
from vox8.engine.engine import Engine
from vox8.errors import InvalidInput, LoadError
from vox8.loading.gguf_file import GgufFile
from vox8.models.registry import AnyLoadOptions, find_model
from vox8.models.zonos2.config import Params
from vox8.models.zonos2.files import find_backbone
from vox8.models.zonos2.load import read_model

TYPES = gguf.GGMLQuantizationType


def test_the_published_sizes_give_the_published_count_of_tensors_and_parameters():
    shapes = []

    class Counting:
        config = Params().config()

        def take(self, name, *shape):
            shapes.append(shape)
            return torch.empty(shape, device="meta")

        def halves(self, name, meanings, *shape):
            return self.take(name, 2, *shape).unbind(0)

        def finish(self):
            pass

    read_model(Counting(), AnyLoadOptions(quantization="none"), torch.device("meta"))
    assert (len(shapes), sum(map(np.prod, shapes))) == (507, 7_668_118_208)


def test_a_nested_pickle_with_training_leftovers_gives_the_same_logits(tmp_path):
    tensors = load_file(VECTORS / "model.safetensors")
    tensors["multi_output.parametrizations.weight.original"] = tensors.pop("multi_output.weight")
    tensors["layers.2.feed_forward.router.ent_denom"] = torch.ones(1)
    torch.save({"model": tensors}, tmp_path / "model.pth")
    shutil.copy(VECTORS / "params.json", tmp_path)
    logits, _ = forced(model_of(find_backbone(tmp_path), quantization="none"), "clone")
    assert (logits - EXPECTED["clone.logits"]).abs().max() < 1e-4


def test_q8_0_experts_among_f16_matrices_held_at_8_bits_stay_close(tmp_path):
    tensors = {
        name: values.astype(np.float16) if values.ndim == 2 else values for name, values in backbone_tensors().items()
    }
    tensors |= {
        name: (gguf.quantize(values, TYPES.Q8_0), TYPES.Q8_0) for name, values in tensors.items() if "exps" in name
    }
    model = model_of(write_gguf(tmp_path / "q8_0.gguf", "zonos2", BACKBONE_KEYS, tensors))
    assert {mixture.experts.down.weight.dtype for mixture in model.weights.moe_layers} == {torch.int8}
    errors = [relative_error(*pair) for pair in zip(forced(model, "plain")[0], EXPECTED["plain.logits"], strict=True)]
    assert 1e-4 < np.median(errors) < 0.03


@pytest.mark.parametrize("kind", [TYPES.Q4_K, TYPES.Q5_K, TYPES.Q6_K, TYPES.BF16])
def test_each_expert_of_a_quantised_stack_is_read(tmp_path, kind):
    """The package cannot round to K-quants, but any bytes are valid blocks."""
    size, stored = gguf.GGML_QUANT_SIZES[kind]
    blocks = np.random.default_rng(0).integers(0, 60, (3, 5, 512 // size * stored), np.uint8)
    file = GgufFile(write_gguf(tmp_path / "k.gguf", "zonos2", {}, {"stack": (blocks, kind)}), "zonos2")
    assert np.array_equal(file.take("stack", 3, 5, 512), gguf.dequantize(blocks, kind))


@pytest.mark.parametrize(
    ("keys", "tensors", "message"),
    [
        ({}, {"blk.3.attn_k.weight": None}, "lacks the tensor blk.3.attn_k.weight"),
        ({}, {"blk.9.extra": np.ones(4, np.float32)}, "does not use: blk.9.extra"),
        ({"feed_forward_length": 64}, {}, r"blk.0.ffn_up.weight has shape \[96, 64\]"),
        ({"text_vocab": 448}, {}, "text_vocab 448"),
        ({"head_dim": None}, {}, "lacks the key zonos2.head_dim"),
    ],
)
def test_a_wrong_gguf_file_is_refused_by_name(tmp_path, keys, tensors, message):
    contents = BACKBONE_KEYS | keys, backbone_tensors() | tensors
    kept = ({name: value for name, value in each.items() if value is not None} for each in contents)
    with pytest.raises(LoadError, match=message):
        model_of(write_gguf(tmp_path / "zonos2.gguf", "zonos2", *kept))


@pytest.mark.parametrize("length", [0, 10, 500, 9000, -40])
def test_a_file_that_is_cut_short_is_refused(gguf_folder, tmp_path, length):
    (tmp_path / "cut.gguf").write_bytes((gguf_folder / "zonos2-f32.gguf").read_bytes()[:length])
    with pytest.raises(LoadError, match=r"cut\.gguf is not a whole GGUF file"):
        Engine(tmp_path / "cut.gguf")


def test_other_models_and_options_are_refused(gguf_folder, tmp_path):
    with pytest.raises(LoadError, match="architecture 'dac', not 'zonos2'"):
        Engine(gguf_folder / "dac.gguf")
    with pytest.raises(LoadError, match="quantization:fp8 needs a VoxCPM2 model"):
        Engine(gguf_folder, quantization="fp8")
    with pytest.raises(InvalidInput, match="expert_cache is for ZONOS2"):
        Engine("demo", expert_cache=16)
    (tmp_path / "params.json").write_text(json.dumps({"model_type": "llama"}))
    (tmp_path / "model.pth").touch()
    with pytest.raises(LoadError, match="model_type"):
        Engine(tmp_path)


def test_a_folder_of_several_files_gives_q8_0_unless_one_is_named(tmp_path):
    for name in ("dac", "spk-encoder", "zonos2-f16", "zonos2-q4_k", "zonos2-q8_0"):
        (tmp_path / f"{name}.gguf").touch()
    assert find_backbone(find_model(tmp_path)).name == "zonos2-q8_0.gguf"
    assert find_backbone(find_model(str(tmp_path / "zonos2-q4_k.gguf"))).name == "zonos2-q4_k.gguf"


def test_only_the_needed_files_are_downloaded(gguf_folder, monkeypatch):
    asked = []

    def one_file(repository, name):
        asked.append((repository, name))
        return gguf_folder / name

    monkeypatch.setattr("huggingface_hub.hf_hub_download", one_file)
    monkeypatch.setattr("vox8.loading.folder.download_snapshot", lambda _, files: asked.append(files))
    find_model("Zyphra/ZONOS2-GGUF")
    Engine(VECTORS, device="cpu").close()  # It has no codec and no speaker encoder, like the native checkpoint.
    assert asked == [
        ["zonos2-q8_0.gguf", "dac.gguf", "spk-encoder.gguf"],
        ("Zyphra/ZONOS2-GGUF", "dac.gguf"),
        ("Zyphra/ZONOS2-GGUF", "spk-encoder.gguf"),
    ]
