"""What a caller is told about a clip and its transcript."""

import pytest

from tests.speech.fake import spoken_clip

WORDS = "This is what the clip says"


@pytest.mark.parametrize(
    ("info", "clip", "options", "wanted"),
    [
        ({}, {}, {}, []),
        ({}, {}, {"ref_text": ""}, []),
        ({}, {"seconds": 40}, {"ref_text": ""}, ["The clip was cut: only its first 2"]),
        ({}, {"seconds": 40}, {}, ["The clip was cut", "because the clip was cut"]),
        ({}, {"tail": 0}, {}, ["within a word"]),
        ({}, {}, {"ref_text": WORDS * 9}, ["does not fit the length"]),
        ({}, {}, {"ref_text": "..."}, ["no words"]),
        ({}, {}, {"instructions": "happy"}, ["aloud"]),
        ({}, {}, {"language": "it"}, ["another language"]),
        ({}, {}, {"clone_mode": "reference"}, ["clone_mode is reference"]),
        ({}, {"tail": 0}, {"clone_mode": "both"}, []),
        ({"clone_modes": ("reference",)}, {}, {}, ["the clip alone"]),
    ],
)
def test_every_request_is_told_what_is_not_used(humming, info, clip, options, wanted):
    engine = humming(info)
    for _ in ("decoded", "cached"):
        with engine.say("Good morning.", voice=spoken_clip(**clip), **{"ref_text": WORDS} | options) as speech:
            assert all(part in note for part, note in zip(wanted, speech.notes, strict=True))


def test_a_saved_voice_has_its_notes_when_it_is_saved_and_when_it_speaks(humming):
    engine = humming()
    entry = engine.voices.add("long", spoken_clip(40), transcript=WORDS)
    with engine.say("Hello.", voice="long") as speech:
        assert len(entry.notes) == 2 and speech.notes == list(entry.notes)
    assert engine.voices.add("short", spoken_clip(), transcript=WORDS).notes == ()
