"""What `say` has from the book's parts: dubbing, .m4a and .vtt."""

from pathlib import Path

import av
import numpy as np
import pytest

from tests.book.rig import RATE, WORD_SECONDS, samples_of, sounds_in
from vox8.book.cues import read_cues
from vox8.request import Segment
from vox8.text.subtitles import write_subtitles

pytestmark = pytest.mark.usefixtures("reader")

FILM = [
    Segment("One two.", 1, 3),  # has room
    Segment("Three four five.", 4, 5.2),  # fits at 1.2
    Segment("Six seven eight nine.", 6, 6.5),  # overruns at 1.5
    Segment("[music]", 8, 9),
]


@pytest.mark.parametrize("name", ["film.srt", "film.vtt"])
def test_each_cue_starts_at_its_time_and_is_sped_up_to_fit(vox8, name):
    write_subtitles(Path(name), FILM)
    err = vox8("say", "-f", name, "-o", "a.wav", "--srt", "heard.srt", "-q").err
    samples, expected = samples_of("a.wav"), np.array([(1, 1.96), (4, 5.2), (6, 7.28)])
    assert sounds_in(samples) == pytest.approx(expected, abs=0.03)
    assert len(samples) == 9 * RATE
    assert np.array([cue[1:] for cue in read_cues(Path("heard.srt").read_text(), "")]) == pytest.approx(
        expected, abs=0.01
    )
    assert err == "vox8: 00:00:06.000 overruns by 0.78 s at speed 1.5: Six seven eight nine.\n"


def test_a_cue_that_overruns_does_not_delay_the_next(vox8):
    write_subtitles(Path("a.srt"), [Segment("One two three softly.", 0, 1), Segment("Five.", 1.2, 2.5)])
    assert "overruns by 0.92 s at speed 1:" in vox8("say", "-f", "a.srt", "-o", "a.wav", "--max-speed", 1).err
    samples = samples_of("a.wav")
    assert sounds_in(samples) == pytest.approx(np.array([(0, 4 * WORD_SECONDS)]), abs=0.01)
    assert np.flatnonzero(np.abs(samples) > 0.1)[[0, -1]] / RATE == pytest.approx([1.2, 1.2 + WORD_SECONDS], abs=0.01)


def test_the_limit_of_speed_is_for_dubbing_only(vox8):
    assert "is for dubbing" in vox8("say", "Hello.", "-o", "a.wav", "--max-speed", 2, status=2).err


def test_m4a_and_webvtt(vox8):
    vox8("say", "Tom & Jerry.", "-o", "a.m4a", "--srt", "a.vtt")
    with av.open("a.m4a") as file:
        assert (file.metadata["major_brand"], file.streams.audio[0].codec.name) == ("M4A ", "aac")
        assert file.duration / av.time_base == pytest.approx(3 * WORD_SECONDS, abs=0.03)
    assert Path("a.vtt").read_text() == "WEBVTT\n\n00:00:00.000 --> 00:00:01.440\nTom &amp; Jerry.\n\n"
    assert "cannot go to a pipe" in vox8("say", "Hello.", "--format", "m4a", status=2).err
