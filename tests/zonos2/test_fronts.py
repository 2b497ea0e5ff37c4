"""The engine and its fronts on a tiny model, whose sound is noise that depends on everything it is given."""

import io

import grpc
import numpy as np
import pytest

from tests.backend.process import REAL, Backend
from tests.fronts.rig import decode, serving
from tests.zonos2.rig import SPEAKER
from vox8.cli import main
from vox8.engine.engine import Engine
from vox8.errors import InvalidInput
from vox8.loading.folder import DEMO_FOLDER
from vox8.models.interface import SPEAKER_VECTOR, SegmentRequest
from vox8.models.registry import AnySpeechOptions
from vox8.models.zonos2.options import Zonos2Options
from vox8.settings import SpeechOptions

CLIP = DEMO_FOLDER / "voices" / "woman.wav"
TEXT = "Hello there."


def saved(save, *arrays):
    file = io.BytesIO()
    save(file, *arrays)
    return file.getvalue()


@pytest.fixture(scope="module")
def cloned(zonos):
    return zonos.say(TEXT, voice=CLIP, seed=1).samples()


def test_a_clip_and_its_saved_embedding_give_the_same_audio(zonos, cloned, gguf_folder, tmp_path):
    encoded = tmp_path / "woman.voice"
    assert main(["voices", "encode", str(CLIP), "-o", str(encoded), "-m", str(gguf_folder), "--device", "cpu"]) == 0
    vector = zonos.voice(str(CLIP)).clip.encoded[SPEAKER_VECTOR]
    np.save(tmp_path / "woman.npy", vector)
    zonos.voices.add("anna", saved(np.savez, np.stack([2 * vector, 0 * vector])), settings={"cfg_value": 3})
    for voice in (encoded, tmp_path / "woman.npy", "anna"):
        assert np.array_equal(zonos.say(TEXT, voice=voice, seed=1).samples(), cloned)
    assert not np.array_equal(zonos.say(TEXT, voice=saved(np.save, SPEAKER), seed=1).samples(), cloned)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (saved(np.save, SPEAKER[:192]), "not a speaker embedding of 2048"),
        (saved(np.save, SPEAKER)[:500], "neither audio nor a NumPy array"),
        (saved(np.save, np.array([{}])), "neither audio nor a NumPy array"),
        (saved(np.save, SPEAKER * np.nan), "not numbers"),
        (saved(np.save, np.arange(2048)), "rows of floats"),
        (saved(np.savez, SPEAKER, SPEAKER), "one array"),
        (saved(np.savez_compressed, np.zeros((2000, 2048), np.float32)), "larger than 8 MiB"),
    ],
    ids=range(7),
)
def test_a_bad_embedding_is_refused(zonos, data, message):
    with pytest.raises(InvalidInput, match=message):
        zonos.say(TEXT, voice=data)


@pytest.mark.parametrize("name", sorted(Zonos2Options.model_fields.keys() - SpeechOptions.model_fields.keys()))
def test_each_of_its_options_reaches_the_model(zonos, name):
    default = getattr(AnySpeechOptions(), name)
    value = not default if isinstance(default, bool) else 1 if name != "top_p" else 0.5
    prompts = [
        zonos.runner.prepare(SegmentRequest(TEXT, 0, AnySpeechOptions(**options), clip={SPEAKER_VECTOR: SPEAKER}))
        for options in ({}, {name: value})
    ]
    assert len({(prompt.rows.tobytes(), prompt.settings) for prompt in prompts}) == 2


def test_an_option_of_one_family_is_refused_by_the_other(zonos, engine, gguf_folder):
    with pytest.raises(
        InvalidInput, match=r"option cfg_value is for VoxCPM2 and VoxCPM 1\.x models, and this one is zonos2"
    ):
        zonos.say(TEXT, cfg_value=2)
    with pytest.raises(InvalidInput, match="option inference_timesteps is for VoxCPM"):
        Engine(gguf_folder, device="cpu", inference_timesteps=10)
    with pytest.raises(InvalidInput, match="option min_p is for ZONOS2 models, and this one is voxcpm2"):
        engine.say(TEXT, min_p=0.1)
    with pytest.raises(InvalidInput, match="encoded for another model"):
        engine.say(TEXT, voice=saved(np.save, SPEAKER))
    with pytest.raises(InvalidInput, match="takes no instructions"):
        zonos.say(TEXT, instructions="whisper")
    with pytest.raises(InvalidInput, match="no clone_mode both"):
        zonos.say(TEXT, voice=CLIP, clone_mode="both")


def test_long_text_is_read_by_one_speaker_and_fades_out(zonos, monkeypatch):
    takes, prepare = [], zonos.runner.prepare
    monkeypatch.setattr(zonos.runner, "prepare", lambda take: takes.append(take) or prepare(take))
    speech = zonos.say("This is the first of them. " * 3, voice="random", seed=3, segment_seconds=2, fade_out=0.1)
    samples = speech.samples()
    assert len(speech.segments) == 3
    assert len({take.clip[SPEAKER_VECTOR].tobytes() for take in takes[-3:]}) == 1
    assert np.abs(samples[-20:]).max() < 0.01 * np.abs(samples).max()


def test_grpc_streams_what_it_writes_whole(gguf_folder, cloned, tmp_path):
    with Backend(REAL, tmp_path) as backend:
        backend.load(gguf_folder, "device:cpu", "max_steps:2", "expert_cache:16", f"clip_dirs:{CLIP.parent}")
        fields = {"voice": str(CLIP), "params": {"seed": "1"}}
        (whole, rate), (streamed, _) = backend.whole(TEXT, **fields), backend.stream(TEXT, **fields)
        with pytest.raises(grpc.RpcError, match="cfg_value is for VoxCPM"):
            backend.stream(TEXT, params={"cfg_value": "2"})
    assert rate == 44100 and np.array_equal(whole, streamed)
    np.testing.assert_allclose(whole, cloned, atol=1e-4)


def test_http_serves_a_named_gguf_file(gguf_folder, cloned, tmp_path):
    def load():
        return Engine(gguf_folder / "zonos2-f32.gguf", device="cpu", max_steps=2, voice=CLIP, voices_dir=tmp_path)

    with serving(load) as server:
        answer = server.client.post("/v1/audio/speech", json={"input": TEXT, "seed": 1})
        assert server.client.get("/v1/models").json()["data"][0]["family"] == "zonos2"
    samples, rate, _ = decode(answer.content)
    assert rate == 44100
    np.testing.assert_allclose(samples, cloned, atol=1e-4)
