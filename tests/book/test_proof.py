import numpy as np
import pytest

from vox8.eval.proof import ProofListener


@pytest.fixture
def listener(transcriber):
    return ProofListener(transcriber)


@pytest.mark.parametrize(
    ("expected", "heard", "language"),
    [
        (
            "In 1984 he paid $5.50 for 3 of them.",
            "In nineteen eighty-four he paid five dollars and fifty cents for three of them",
            "en",
        ),
        ("One, two, three, four.", "1, 2, 3, 4.", "en"),
        ("It was 12:30 on the twenty-first.", "It was 12.30 on the 21st.", "en"),
        ("CHAPTER XIV.", "Chapter 14", "en"),
        ("CHAPTER IV.", "Chapter four", "en"),
        ("Henry VIII came.", "Henry the 8th came.", "en"),
        ("The grey colour of the theatre, to-morrow.", "The gray color of the theater tomorrow", "en"),
        ("Mr. Darcy didn’t see any one (or so he said).", "Mister Darcey did not see anyone, or so he said.", "en"),
        ("Siobhan met Queequeg in Nantucket.", "Shivon met Kwee Kweg in Nan Tucket.", "en"),
        ("They ate their bread, and I won two.", "They 8 there bred and eye one too.", "en"),
        ("[laughing] The naïve café.", "The naive cafe.", "en"),
        ("Er kaufte 21 Äpfel in der Straße.", "Er kaufte einundzwanzig Äpfel in der Strasse.", "de"),
        ("她说这个故事有三章。", "他說這個故事有3章", "zh"),
    ],
)
def test_numbers_names_and_spellings_are_no_differences(listener, expected, heard, language):
    assert listener.differences(expected, heard, language) == []


@pytest.mark.parametrize(
    ("expected", "heard", "language", "found"),
    [
        ("The quick brown fox jumps.", "Brown fox jumps.", "en", [("the quick", "")]),
        ("The quick brown fox jumps.", "The quick brown fox", "en", [("jumps", "")]),
        ("We can open the window.", "We can not open the the window.", "en", [("", "not"), ("", "the")]),
        ("Open the kitchen window.", "Open the garden window.", "en", [("kitchen", "garden")]),
        ("Yellow is the color.", "Purple is the color.", "en", [("yellow", "purple")]),
        ("He has seven dogs.", "He has 12 dogs.", "en", [("7", "12")]),
        ("Siobhan met him.", "Met him.", "en", [("siobhan", "")]),
        ("Good Morning", "Good river", "en", [("morning", "river")]),
        ("Hello world.", "", "en", [("hello world", "")]),
        ("今天天气很好。", "天气很好", "zh", [("今 天", "")]),
    ],
)
def test_missing_extra_and_wrong_words_are_found(listener, expected, heard, language, found):
    assert listener.differences(expected, heard, language) == found


def test_audio_past_whispers_window_is_cut_in_a_silence(listener, transcriber, monkeypatch):
    monkeypatch.setattr(transcriber, "transcribe_batch", lambda clips, *_: [str(len(clip) // 100) for clip in clips])
    long = np.ones(4000, np.float32)
    long[2300:2330] = 0
    assert listener.hear([long, long[:500]], 100, "en") == ["23 16", "5"]
