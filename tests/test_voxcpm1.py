"""VoxCPM 1.x on a small random checkpoint. It cannot speak, so the audio is compared with the voxcpm package's own."""

import json
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file
from transformers import LlamaTokenizerFast
from voxcpm.model import voxcpm

from vox8.engine.engine import Engine
from vox8.errors import InvalidInput, LoadError
from vox8.loading.folder import DEMO_FOLDER
from vox8.models.interface import SegmentRequest
from vox8.models.registry import AnyLoadOptions, AnySpeechOptions, load_runner
from vox8.request import Request

# 1.5 names its architecture and its vocoder; 0.5B has neither, and keeps its weights in a pickle.
LAYOUTS = {
    "1.5": {
        "architecture": "voxcpm",
        "patch_size": 4,
        "audio_vae_config": {
            "encoder_dim": 2,
            "encoder_rates": [2, 3, 6, 7, 7],
            "decoder_dim": 64,
            "decoder_rates": [7, 7, 6, 3, 2],
            "sample_rate": 44100,
        },
    },
    "0.5B": {"patch_size": 2},
}


def write_model(folder, layout):
    demo = json.loads((DEMO_FOLDER / "config.json").read_text())
    small = {"num_layers": 1, "hidden_dim": 128, "ffn_dim": 64}
    config = {
        "lm_config": demo["lm_config"] | {"num_hidden_layers": 1},
        "residual_lm_num_layers": 1,
        "encoder_config": demo["encoder_config"] | small,
        "dit_config": demo["dit_config"] | small,
        "max_length": 256,
        "dtype": "float32",
    } | LAYOUTS[layout]
    (folder / "config.json").write_text(json.dumps(config))
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copy(DEMO_FOLDER / name, folder)
    torch.manual_seed(0)
    parsed = voxcpm.VoxCPMConfig.model_validate(config)
    vocoder = voxcpm.AudioVAE(parsed.audio_vae_config)
    model = voxcpm.VoxCPMModel(parsed, LlamaTokenizerFast.from_pretrained(folder), vocoder, device="cpu")
    model.stop_head.weight.data.zero_()  # It never stops by itself.
    weights = {name: tensor for name, tensor in model.state_dict().items() if not name.startswith("audio_vae.")}
    torch.save({"state_dict": vocoder.state_dict()}, folder / "audiovae.pth")
    if layout == "1.5":
        save_file(weights, folder / "model.safetensors")
    else:
        torch.save({"state_dict": weights}, folder / "pytorch_model.bin")
    return folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_model(tmp_path_factory.mktemp("voxcpm1"), "1.5")


@pytest.fixture(scope="module")
def runner(folder):
    return load_runner(folder, AnyLoadOptions(device="cpu"), AnySpeechOptions())


def speak(runner, take):
    runner.start(0, runner.prepare(take))
    outputs = [runner.step([0])()[0]]
    while not outputs[-1].end:
        torch.rand(1)  # Someone else's use of the generator must not change the take.
        outputs += runner.step([0])()
    runner.release(0)
    return np.concatenate([output.samples for output in outputs]), outputs[-1].end


@pytest.mark.parametrize("cloned", [False, True])
def test_streamed_audio_is_the_packages_whole_audio(folder, runner, cloned, monkeypatch):
    clip = np.random.default_rng(0).uniform(-0.5, 0.5, 30000).astype(np.float32)
    upstream = voxcpm.VoxCPMModel.from_local(str(folder), optimize=False, device="cpu")
    monkeypatch.setattr(voxcpm.torchaudio, "load", lambda _: (torch.from_numpy(clip)[None], 44100))
    cache = upstream.build_prompt_cache("good morning. ", "clip.wav") if cloned else None
    torch.manual_seed(7)
    expected = upstream.generate_with_prompt_cache("hello world", cache, max_len=15, inference_timesteps=3)[0][0]

    voice = {"clip": runner.encode_clip(clip), "mode": "continuation", "transcript": "good morning. "} if cloned else {}
    samples, end = speak(
        runner, SegmentRequest("hello world", 7, AnySpeechOptions(max_steps=15, inference_timesteps=3), **voice)
    )
    assert end == "done"
    np.testing.assert_allclose(samples, expected.numpy(), atol=1e-4 * float(expected.std()) + 1e-7)


def test_a_take_that_never_stops_is_a_runaway(runner):
    options = AnySpeechOptions(retry_badcase_ratio_threshold=1, inference_timesteps=2)
    assert speak(runner, SegmentRequest("hello", 1, options))[1] == "runaway"


def test_temperature_scales_the_noise(runner):
    options = AnySpeechOptions(temperature=0, max_steps=2, inference_timesteps=2)
    first, second = (speak(runner, SegmentRequest("hello", seed, options))[0] for seed in (1, 2))
    np.testing.assert_array_equal(first, second)


def test_the_engine_serves_the_oldest_layout(tmp_path):
    engine = Engine(write_model(tmp_path, "0.5B"), device="cpu", max_steps=5, inference_timesteps=2)
    try:
        speech = engine.submit(Request("Hello.", {"voice": "random"}))
        assert (speech.sample_rate, sum(map(len, speech))) == (16000, 5 * 1280)
        with pytest.raises(InvalidInput, match="ref_text"):
            engine.submit(Request("Hello.", clip=(DEMO_FOLDER / "voices/man.wav").read_bytes()))
    finally:
        engine.close()


def test_a_missing_tensor_is_named(folder, tmp_path):
    copy = shutil.copytree(folder, tmp_path / "model")
    weights = load_file(folder / "model.safetensors")
    del weights["stop_proj.bias"]
    save_file(weights, copy / "model.safetensors")
    with pytest.raises(LoadError, match=r"stop_proj\.bias"):
        Engine(copy, device="cpu")


@pytest.mark.parametrize("option", [{"quantization": "fp8"}, {"lora": "adapter"}])
def test_what_needs_voxcpm2_is_refused_by_name(folder, option):
    with pytest.raises(LoadError, match=next(iter(option))):
        Engine(folder, **option)
