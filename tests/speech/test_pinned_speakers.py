"""The store of speakers who have no clip: its keys, its eviction, and what it carries over."""

import hashlib
import shutil

import numpy as np
import pytest
import safetensors.numpy

from tests.pitch import median_pitch
from tests.speech.fake import RATE
from vox8.settings import Adapter
from vox8.voices.digest import model_digest
from vox8.voices.file import VoiceFile
from vox8.voices.pinned import PinnedSpeaker
from vox8.voices.voice import EncodedClip, Voice

STORED_PITCH = 320  # No seed draws it.


def model_in(folder, tuned=0.0, name="model.safetensors"):
    folder.mkdir(parents=True, exist_ok=True)
    weights = {"large": np.ones(2**20, np.float32), "small": np.full(4, tuned, np.float32)}
    safetensors.numpy.save_file(weights, folder / name, {"saved_in": str(folder)})
    return folder


@pytest.fixture
def speak(humming):
    """Starts an engine. Gives its speaker's pitch, and whether it recorded the speaker."""

    def run(folder, info=None, **options):
        engine = humming({"folder": folder, **(info or {})})
        return round(median_pitch(engine.say("Hello.", **options).samples(), RATE), -1), bool(engine.runner.clips)

    return run


@pytest.fixture
def store(tmp_path):
    return tmp_path / "saved" / ".speakers"


def store_by_path(store, folder):
    """The default speaker, under the name that the model's path used to give."""
    name = hashlib.sha256(f"{folder.resolve()} []\0hum-1\0default\0".encode()).hexdigest()[:32]
    store.mkdir(parents=True)
    clip = EncodedClip({"hertz": np.array([STORED_PITCH], np.float32)}, 5, True, True)
    VoiceFile.of(Voice(clip=clip), "hum-1").write(store / f"named-{name}.voice")


def test_seeds_never_change():
    assert PinnedSpeaker("default", "").seed == int(hashlib.sha256(b"default\0").hexdigest()[:15], 16)


def test_a_speaker_follows_the_weights_and_not_the_path(speak, tmp_path):
    pitch, _ = speak(model_in(tmp_path / "a"))
    assert speak(model_in(tmp_path / "b")) == (pitch, False)
    assert speak(model_in(tmp_path / "a", tuned=1))[1]


def test_gguf_files_in_one_folder_are_told_apart(tmp_path):
    for name, content in (("a", b"GGUF\3\0\0\0one"), ("b", b"GGUF\3\0\0\0one"), ("c", b"GGUF\3\0\0\0two")):
        (tmp_path / f"{name}.gguf").write_bytes(content)
    a, b, c = (model_digest(tmp_path / f"{name}.gguf", []) for name in "abc")
    assert a == b != c


def test_adapters_count_by_content_and_scale(tmp_path):
    def digest(name, tuned=0, scale=1, alpha=8):
        folder = model_in(tmp_path / name, tuned, "lora_weights.safetensors")
        (folder / "lora_config.json").write_text(f'{{"alpha": {alpha}}}')
        return model_digest(tmp_path, [Adapter(path=folder, scale=scale)])

    assert digest("a") == digest("b")
    others = digest("a", tuned=1), digest("a", scale=0.5), digest("a", alpha=16), model_digest(tmp_path, [])
    assert len({digest("a"), *others}) == 5


def test_speakers_stored_by_path_follow_their_model_and_no_other(speak, humming, store, tmp_path):
    store_by_path(store, old := model_in(tmp_path / "old"))
    humming({"folder": old})
    moved = old.rename(tmp_path / "moved")
    assert speak(model_in(old, tuned=1))[1]
    assert speak(moved) == (STORED_PITCH, False)


def test_speakers_are_carried_over_from_a_snapshot_with_the_same_weights(speak, store, tmp_path):
    store_by_path(store, model_in(tmp_path / "snapshots/first"))
    assert speak(model_in(tmp_path / "snapshots/retrained", tuned=1))[1]
    assert speak(model_in(tmp_path / "snapshots/new-readme")) == (STORED_PITCH, False)


def test_the_description_that_was_used_longest_ago_is_evicted(humming, speak, tmp_path, monkeypatch):
    monkeypatch.setattr("vox8.voices.pinned.STORED_DESCRIPTIONS", 2)
    engine = humming()
    for instructions in ("favourite", "one", "favourite", "two"):
        engine.say("Hello.", instructions=instructions).samples()
    assert [speak(tmp_path, instructions=each)[1] for each in ("favourite", "two", "one")] == [False, False, True]


def test_a_saved_description_holds_its_speaker_in_its_own_file(humming, speak, store, tmp_path):
    library = humming().voices
    library.add("sailor", description="an old man", settings={"cfg_value": 1.5})
    pitch, _ = speak(tmp_path, voice="sailor")
    shutil.rmtree(store)
    saved = (library.folder / "sailor.voice").read_bytes()
    assert speak(model_in(tmp_path / "tuned"), voice="sailor") == speak(tmp_path, voice=saved) == (pitch, False)
    engine = humming()
    engine.say("Hello.", voice="sailor").close()
    assert [(take.style, take.options.cfg_value) for take in engine.runner.takes] == [("an old man", 1.5)]
    assert speak(tmp_path, {"clip_encoder": "other"}, voice="sailor")[1]
    assert (library.folder / "sailor.voice").read_bytes() == saved
    library.add("sailor", saved, description="a child", replace=True)
    assert speak(tmp_path, voice="sailor")[1]


def test_a_damaged_speaker_is_reported_and_set_aside(speak, store, tmp_path, caplog):
    speak(tmp_path)
    (path,) = store.glob("*/*")
    path.write_bytes(b"torn")
    assert speak(tmp_path)[1] and "recorded again" in caplog.text
    assert path.with_suffix(".damaged").read_bytes() == b"torn"
    assert not speak(tmp_path)[1]
