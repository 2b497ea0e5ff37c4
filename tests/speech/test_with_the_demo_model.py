"""The real model, heard by Whisper. Its man is near 105 Hz and its woman near 205 Hz."""

import random
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.pitch import median_pitch
from tests.speech.fake import audio_file
from tests.speech.test_library import VERSION_1
from vox8.audio.clip import read_clip
from vox8.cli import main
from vox8.loading.folder import DEMO_FOLDER

RATE = 48000
TEXT = "Please open the window."
TRANSCRIPT = "Good morning this is the reference voice."


def who(samples):
    return "woman" if median_pitch(samples, RATE) > 150 else "man"


@pytest.mark.parametrize("voice", ["man", "woman"])
@pytest.mark.parametrize("mode", ["reference", "continuation", "both"])
def test_each_mode_gives_the_asked_voice(engine, transcriber, voice, mode):
    speech = engine.say(TEXT, voice=voice, clone_mode=mode, seed=1)
    audio = speech.samples()
    assert (speech.mode, who(audio), transcriber.word_error_rate(TEXT, audio, RATE)) == (mode, voice, 0)


@pytest.mark.parametrize(
    ("text", "options", "voice"),
    [
        (TEXT, {"instructions": "a man"}, "man"),
        (f"(a woman){TEXT}", {}, "woman"),
        (TEXT, {"voice": "onyx"}, "man"),
        (f"(cheerful){TEXT}", {"voice": "woman"}, "woman"),
        ("**Please** open 😀 the `window`", {"voice": DEMO_FOLDER / "voices/man.wav"}, "man"),
    ],
)
def test_styles_and_markup_act_and_are_not_spoken(engine, transcriber, text, options, voice):
    audio = engine.say(text, seed=1, **options).samples()
    assert (who(audio), transcriber.word_error_rate(TEXT, audio, RATE)) == (voice, 0)


@pytest.mark.parametrize("voice", ["woman", "default"], ids=["with a clip", "without"])
def test_three_hundred_words_in_one_voice(engine, transcriber, voice):
    # Whisper writes numbers as figures, which blurs the count of words.
    lines = (DEMO_FOLDER / "words.txt").read_text().splitlines()
    words = random.Random(4).choices(" ".join([lines[0], *lines[2:]]).split(), k=300)
    text = " ".join(f"{' '.join(words[start : start + 10]).capitalize()}." for start in range(0, 300, 10))
    speech = engine.say(text, voice=voice, seed=2)
    audio, segments, errors = np.concatenate(list(speech)), speech.segments, 0
    parts = [audio[int(start * RATE) : int(end * RATE)] for _, start, end in segments]
    for first in range(0, len(segments), 3):
        heard = transcriber.transcribe(np.concatenate(parts[first : first + 3]), RATE)
        errors += transcriber.word_errors(" ".join(segment.text for segment in segments[first : first + 3]), heard)[0]
    assert " ".join(segment.text for segment in segments) == text
    assert errors <= 15 and len(set(map(who, parts))) == 1


def test_a_random_speaker_holds_for_the_request(engine):
    speech = engine.say(
        "Good morning and welcome, the weather is sunny." + "\n\nPlease remember the coffee." * 4,
        voice="random",
        seed=1,
    )
    audio = speech.samples()
    assert speech.mode == "none" and len(speech.segments) == 5
    assert len({who(audio[int(start * RATE) : int(end * RATE)]) for _, start, end in speech.segments}) == 1


def test_speed_two_halves_the_duration_at_the_same_pitch(engine, transcriber):
    plain = engine.say(TEXT, voice="woman", seed=1).samples()
    quick = np.concatenate(list(engine.say(TEXT, voice="woman", seed=1, speed=2)))
    assert len(quick) == len(plain) // 2
    assert median_pitch(quick, RATE) == pytest.approx(median_pitch(plain, RATE), rel=0.06)
    assert transcriber.word_error_rate(TEXT, quick, RATE) == 0


def test_with_no_voice_the_speaker_and_the_level_are_steady(engine):
    takes = [engine.say("Hello world.", seed=seed).samples() for seed in range(5)]
    assert len(set(map(who, takes))) == 1
    assert np.ptp([20 * np.log10(take.std()) for take in takes]) < 1


def test_a_phone_recording_clones(engine):
    samples = read_clip((DEMO_FOLDER / "voices/man.wav").read_bytes(), 44100).samples
    speech = engine.say("Hello world.", voice=audio_file(samples, 44100, "ipod", "aac", "stereo"), ref_text=TRANSCRIPT)
    assert (speech.mode, who(speech.samples())) == ("both", "man")


def test_an_encoded_voice_gives_exactly_the_audio_of_its_clip(engine, tmp_path):
    clip, encoded = DEMO_FOLDER / "voices/woman.wav", tmp_path / "woman.voice"
    assert main(["voices", "encode", str(clip), "-o", str(encoded), "--model", "demo", "--device", "cpu"]) == 0
    assert encoded.stat().st_size < clip.stat().st_size
    one, other = (engine.say("Hello world.", voice=voice, seed=1).samples() for voice in (clip, encoded))
    assert np.array_equal(one, other)


def test_a_voice_of_format_version_1_opens(engine, transcriber):
    voice = engine.voice(VERSION_1.read_bytes())
    assert (voice.transcript, voice.description, voice.settings) == (TRANSCRIPT, "the demo's man", {"cfg_value": 1.8})
    audio = engine.say(TEXT, voice=VERSION_1, seed=1).samples()
    assert (who(audio), transcriber.word_error_rate(TEXT, audio, RATE)) == ("man", 0)


def test_the_python_examples_in_the_docs(transcriber, tmp_path_factory):
    root = Path(__file__).parents[2]
    pages = ((root / page).read_text() for page in ("README.md", "docs/voices-and-text.md"))
    for example in {re.search(r"```python\n(import vox8\n.*?)```", page, re.DOTALL)[1] for page in pages}:
        program = f"import sys; sys.path.insert(0, {str(root)!r})\n{example}"
        folder = tmp_path_factory.mktemp("example")
        subprocess.run([sys.executable, "-c", program], cwd=folder, check=True)
        (written,) = folder.glob("*.wav")
        assert transcriber.word_error_rate("Hello world.", read_clip(written.read_bytes(), 16000).samples, 16000) == 0
