"""The real model through a real server, with Whisper as the judge."""

import json
import shutil
from pathlib import Path

import grpc
import numpy as np
import pytest
import yaml

from tests.backend.process import REAL, ROOT, Backend
from tests.pitch import median_pitch
from vox8.loading.folder import DEMO_FOLDER
from vox8.models.registry import AnyLoadOptions, AnySpeechOptions
from vox8.serve.grpc import wire
from vox8.serve.grpc.translate import load_request
from vox8.settings import split_options

SENTENCE = "The quick brown fox jumps over the lazy dog."
OPTIONS = ("device:cpu", "optimize: False", "inference_timesteps:10.0")


@pytest.fixture(scope="module")
def demo(tmp_path_factory):
    with Backend(REAL, tmp_path_factory.mktemp("backend")) as backend:
        yield backend.load("demo", *OPTIONS)


def test_whole_and_streamed_audio_say_the_words(demo, transcriber):
    whole, rate = demo.whole(SENTENCE, params={"seed": "1"})
    streamed, stream_rate = demo.stream(SENTENCE, params={"seed": "1"})
    assert rate == stream_rate == 48000
    assert transcriber.word_error_rate(SENTENCE, whole, rate) < 0.15
    np.testing.assert_allclose(streamed, whole, atol=1.01 / 32767)


def test_a_staged_clip_is_cloned_into_a_staged_file(demo, tmp_path, transcriber):
    (staged := tmp_path / "staging/ephemeral/inputs/0f3a9c").mkdir(parents=True)
    clip = shutil.copy(DEMO_FOLDER / "voices/woman.wav", staged / "clip")
    dst = tmp_path / "localai-1.tmp"
    dst.touch()
    transcript = (DEMO_FOLDER / "voices/woman.txt").read_text()
    samples, rate = demo.whole("Good morning.", dst, voice=str(clip), params={"ref_text": transcript, "seed": "1"})
    assert median_pitch(samples, rate) > 160
    assert transcriber.word_error_rate("Good morning.", samples, rate) == 0


def test_params_act(demo):
    def speak(**params):
        return demo.stream("Hello world.", voice="man", params={"seed": "1"} | params)[0]

    usual = speak()
    np.testing.assert_array_equal(speak(), usual)
    for name, value in {"seed": "2", "cfg_value": "1.5", "inference_timesteps": "4", "temperature": "0.5"}.items():
        assert not np.array_equal(speak(**{name: value}), usual), name
    assert len(speak(max_steps="3")) == 3 * 7680
    assert len(speak(speed="2")) == pytest.approx(len(usual) / 2, rel=0.1)
    assert median_pitch(speak(voice="woman"), 48000) > 160 > median_pitch(usual, 48000)


def test_a_corrupt_checkpoint_fails_the_reload_and_leaves_the_model(demo, tmp_path):
    broken = shutil.copytree(DEMO_FOLDER, tmp_path / "broken")
    with (broken / "model.safetensors").open("r+b") as weights:
        weights.truncate(1_000_000)
    result = demo.try_load("broken", *OPTIONS, ModelFile=str(broken))
    assert not result.success
    assert "cut short in the tensor" in result.message
    assert len(demo.stream("Hello.", ModelIdentity="demo")[0])


def test_a_model_that_cannot_be_had_is_never_replaced_by_the_demo(start):
    backend = start(REAL, HF_HUB_OFFLINE="1", HF_HOME="/nonexistent", HF_HUB_CACHE="/nonexistent")
    result = backend.try_load("")
    assert not result.success
    assert "openbmb/VoxCPM2" in result.message
    assert backend.status().state == wire.StatusResponse.UNINITIALIZED


def test_the_port_opens_before_torch_is_imported(start):
    backend = start(REAL)
    assert backend.rpc.Health(wire.HealthMessage()).message == b"OK"
    assert "libtorch" not in Path(f"/proc/{backend.process.pid}/maps").read_text()


def test_free_gives_the_memory_back(demo):
    demo.load("demo", *OPTIONS, "slots:64")
    stream = demo.open_stream(SENTENCE)
    next(stream)
    stream.cancel()
    with pytest.raises(grpc.RpcError):
        demo.stream("Hello.", voice="nobody")
    held, before = demo.status().memory.total / 2**20, demo.mebibytes("VmData")
    assert demo.free().success
    assert held > 500
    assert before - demo.mebibytes("VmData") > 0.9 * held
    demo.load("demo", *OPTIONS)


@pytest.mark.parametrize(
    "path",
    sorted(set((ROOT / "examples").glob("*.yaml")) - {ROOT / "examples" / "compose.yaml"}),
    ids=lambda path: path.name,
)
def test_the_examples_options_are_valid(path):
    parsed = yaml.safe_load(path.read_text())
    config = parsed[0]["overrides"] if isinstance(parsed, list) else parsed
    assert config["backend"] == "voxcpm"
    assert f"LocalAI {'4.8' if 'artifacts' in config else '4.0'} or later" in path.read_text()
    message = wire.ModelOptions(Options=config.get("options"), EngineArgs=json.dumps(config.get("engine_args", {})))
    load, speech = split_options(load_request(message).options, AnyLoadOptions, AnySpeechOptions)
    AnyLoadOptions().updated(load)
    AnySpeechOptions().updated(speech)
