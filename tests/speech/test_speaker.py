"""Who speaks, and how they are shown to the model."""

import os
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.pitch import median_pitch
from tests.speech.fake import RATE, spoken_clip
from vox8.errors import InvalidInput
from vox8.request import Request
from vox8.voices import UnknownVoice
from vox8.voices.file import VoiceFile
from vox8.voices.finder import CACHED_VOICES

TRANSCRIPT = "This is what the clip says"
STORY = "The old house stood on a hill above the river.\n\n" * 4
ONLY_CONTINUES = {"clone_modes": ("continuation",), "takes_style": False}


def pitch(speech):
    return median_pitch(speech.samples(), RATE)


def pitches(speech):
    samples = speech.samples()
    return {
        round(median_pitch(samples[int(start * RATE) : int(end * RATE)], RATE)) for _, start, end in speech.segments
    }


@pytest.mark.parametrize(
    ("text", "clip", "options", "mode"),
    [
        ("Good morning.", {}, {}, "both"),
        ("Good morning.", {}, {"ref_text": ""}, "reference"),
        ("(happy)Good morning.", {}, {}, "reference"),
        ("Good morning.", {}, {"instructions": "happy"}, "reference"),
        ("Buongiorno a tutti.", {}, {}, "reference"),
        ("今天天气很好。", {}, {}, "reference"),
        ("No.", {}, {"language": "it-IT"}, "reference"),
        ("Good morning.", {"tail": 0}, {}, "reference"),
        ("Good morning.", {}, {"ref_text": TRANSCRIPT * 9}, "reference"),
        ("Good morning.", {"seconds": 40}, {"ref_text": TRANSCRIPT * 20}, "reference"),
        ("Good morning.", {}, {"clone_mode": "reference"}, "reference"),
        ("Buongiorno a tutti.", {"tail": 0}, {"clone_mode": "continuation"}, "continuation"),
    ],
)
def test_the_cloning_mode(humming, text, clip, options, mode):
    engine = humming()
    with engine.say(text, voice=spoken_clip(**clip), **{"ref_text": TRANSCRIPT} | options) as speech:
        (take,) = engine.runner.takes
        assert speech.mode == take.mode == mode
        assert take.transcript == ("" if mode == "reference" else f"{TRANSCRIPT}. ")
        assert "happy" not in take.text and take.style == ("happy" if "happy" in f"{text}{options}" else "")


@pytest.mark.parametrize(
    ("info", "options", "message"),
    [
        ({}, {"clone_mode": "both"}, "needs the clip's transcript"),
        ({}, {"clone_mode": "both", "ref_text": TRANSCRIPT, "instructions": "sad"}, "read them aloud"),
        ({}, {"voice": "alloy", "ref_text": TRANSCRIPT}, "has no clip"),
        (ONLY_CONTINUES, {}, "only by continuing"),
        (ONLY_CONTINUES, {"clone_mode": "reference"}, "no clone_mode reference"),
        (ONLY_CONTINUES, {"ref_text": TRANSCRIPT, "instructions": "sad"}, "takes no instructions"),
    ],
)
def test_what_cannot_act_is_refused(humming, info, options, message):
    engine = humming(info)
    with pytest.raises(InvalidInput, match=message):
        engine.say("Hello.", **{"voice": spoken_clip()} | options)
    assert engine.scheduler.stats().requests == 0


@pytest.mark.parametrize("info", [{}, ONLY_CONTINUES, {"clone_modes": ("reference",), "takes_style": False}])
@pytest.mark.parametrize("voice", ["", "alloy", "random"])
@pytest.mark.parametrize("opening", ["", "Hi. [pause:1s]"])
def test_one_speaker_holds_across_segments_in_every_family(humming, info, voice, opening):
    engine = humming(info)
    speech = engine.say(opening + STORY, voice=voice, seed=5)
    assert len(pitches(speech)) == 1 and len(speech.segments) >= 4
    assert len(engine.runner.clips) == 1
    assert all(take.mode in engine.info.clone_modes for take in engine.runner.takes if take.clip)
    assert engine.info.takes_style or not any(take.style for take in engine.runner.takes)


def test_a_speaker_holds_across_requests_and_restarts_without_being_drawn_again(humming):
    who = [{}, {"voice": "alloy"}, {"voice": "Onyx"}, {"instructions": "an old man"}, {"instructions": "a child"}]
    engine, restarted = humming(), humming()
    first = [pitch(engine.say("Hello there.", **each)) for each in who]
    assert len(set(first)) == len(who)
    assert [pitch(restarted.say("Some other words.", cfg_value=3, **each)) for each in who] == first
    assert pitch(restarted.say("(a child)Hello.")) == first[-1]
    assert not restarted.runner.clips


def test_a_speaker_holds_where_nothing_can_be_stored(humming, tmp_path, caplog):
    (tmp_path / "file").touch()
    assert pitch(humming(voices_dir=tmp_path / "file/voices").say("Hello.")) == pitch(humming().say("Hello."))
    assert "cannot store a speaker" in caplog.text


def test_stored_speakers_are_bounded_and_named_ones_stay(humming, monkeypatch):
    monkeypatch.setattr("vox8.voices.pinned.STORED_DESCRIPTIONS", 2)
    engine = humming()
    for instructions in ("", "one", "two", "three", "four"):
        engine.say("Hello.", instructions=instructions).samples()
    kinds = [path.name.partition("-")[0] for path in (engine.voices.folder / ".speakers").glob("*/*")]
    assert sorted(kinds) == ["described", "described", "named"]


def test_random_means_no_clip_and_a_seed_repeats_it(humming, tmp_path):
    (tmp_path / "default.wav").write_bytes(spoken_clip())
    engine = humming(voice=str(tmp_path / "default.wav"), ref_text=TRANSCRIPT)
    speech = engine.say(STORY, voice="random")
    audio = speech.samples()
    assert speech.mode == "none" and engine.runner.takes[0].clip is None
    assert np.array_equal(engine.say(STORY, voice="random", seed=speech.seed).samples(), audio)
    assert pitch(engine.say("Hello.", voice="random", seed=1)) != pitch(engine.say("Hello.", voice="random", seed=90))


def test_a_style_is_repeated_on_each_segment(humming):
    engine = humming(instructions="unused")
    engine.say(f"(slow){STORY}", voice=spoken_clip()).samples()
    engine.say("(slow)Hello.", voice=spoken_clip(), instructions="a (very) old man").samples()
    assert [take.style for take in engine.runner.takes] == ["slow"] * 4 + ["a very old man, slow"]


def test_a_style_reaches_the_model_as_one_plain_line(humming):
    engine = humming()
    engine.say("Hello.", voice="random", instructions="- **Warm**,\r\n- slow\xa0(very)\0").samples()
    assert [take.style for take in engine.runner.takes] == ["Warm, slow very"]


def test_the_default_voice_and_its_transcript(humming, tmp_path):
    (tmp_path / "low.WAV").write_bytes(spoken_clip(hertz=125))
    (tmp_path / "high.wav").write_bytes(spoken_clip(hertz=250))
    engine = humming(voice="low.WAV", ref_text=TRANSCRIPT, models_dir=tmp_path)
    for options in ({}, {"voice": "", "ref_text": ""}, {"voice": "default"}):
        speech = engine.submit(Request("Hello.", options))
        assert (pitch(speech), speech.mode) == (125, "both")
    speech = engine.say("Hello.", voice=tmp_path / "high.wav")
    assert (pitch(speech), speech.mode) == (250, "reference")
    with humming(ref_text=TRANSCRIPT).say("Hello.", voice=tmp_path / "high.wav") as speech:
        assert speech.mode == "both"
    with pytest.raises(UnknownVoice, match="there is no file"):
        humming(voice="missing.wav")


def test_an_unknown_voice_lists_the_known_ones(humming, tmp_path):
    engine = humming()
    engine.voices.add("anna", description="a woman")
    (tmp_path / "clip.wav").write_bytes(spoken_clip())
    os.mkfifo(tmp_path / "pipe.wav")
    with pytest.raises(UnknownVoice, match="the voices are anna, alloy"):
        engine.submit(Request("Hello.", {"voice": str(tmp_path / "clip.wav")}))
    for name in ("nobody", tmp_path / "pipe.wav", tmp_path, "x" * 5000, "a\0b"):
        with pytest.raises(UnknownVoice, match="anna, alloy"):
            engine.say("Hello.", voice=name)


def test_a_voices_settings_lie_between_the_defaults_and_the_request(humming):
    engine = humming(cfg_value=3, temperature=0.5)
    engine.voices.add("anna", spoken_clip(), settings={"cfg_value": "1.5"})
    for options in ({}, {"cfg_value": 2.5}):
        engine.say("Hello.", voice="anna", **options).close()
    assert [(take.options.cfg_value, take.options.temperature) for take in engine.runner.takes] == [
        (1.5, 0.5),
        (2.5, 0.5),
    ]


def test_a_clip_is_encoded_once_whatever_its_name(humming, tmp_path):
    engine, clip = humming(), spoken_clip()
    paths = [tmp_path / f"profile-{index}" for index in range(8)]
    for path in paths:
        path.write_bytes(clip)
    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(lambda voice: pitch(engine.say("Hello.", voice=voice)), [*paths, clip])) == {200}
    assert len(engine.runner.clips) == 1
    for index in range(CACHED_VOICES):
        engine.voice(spoken_clip(0.5, 100 + index))
    engine.voice(clip)
    assert len(engine.runner.clips) == CACHED_VOICES + 2


def test_a_changed_voice_is_noticed(humming):
    engine = humming()
    for hertz, settle in ((125, 0.1), (250, 0), (200, 0)):
        engine.voices.add("anna", spoken_clip(hertz=hertz), replace=True)
        time.sleep(settle)
        assert pitch(engine.say("Hello.", voice="anna")) == hertz
    engine.voices.remove("anna")
    with pytest.raises(UnknownVoice):
        engine.say("Hello.", voice="anna")


def test_a_voice_encoded_for_another_model_is_refused(humming, tmp_path):
    VoiceFile.of(humming().voice(spoken_clip()), "hum-0").write(tmp_path / "old.voice")
    with pytest.raises(InvalidInput, match=r"old\.voice: the voice was encoded for another model"):
        humming().say("Hello.", voice=tmp_path / "old.voice")
