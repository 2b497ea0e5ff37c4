import io
import struct
import wave

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.pitch import median_pitch
from tests.speech.conftest import seeded
from tests.speech.fake import audio_file, spoken_clip, tone
from vox8.audio.clip import MAX_CLIP_BYTES, read_clip
from vox8.audio.pcm import pcm16
from vox8.errors import InvalidInput


@pytest.mark.parametrize(
    ("container", "codec", "rate", "layout"),
    [
        ("wav", "pcm_u8", 8000, "mono"),
        ("wav", "pcm_mulaw", 8000, "mono"),
        ("wav", "pcm_s16le", 44100, "stereo"),
        ("wav", "pcm_s24le", 192000, "5.1"),
        ("wav", "pcm_s32le", 22050, "7.1"),
        ("wav", "pcm_f64le", 16000, "mono"),
        ("mp3", "libmp3lame", 44100, "stereo"),
        ("ipod", "aac", 48000, "stereo"),
        ("flac", "flac", 96000, "mono"),
        ("ogg", "libopus", 48000, "mono"),
        ("webm", "libopus", 48000, "stereo"),
    ],
)
def test_clips_arrive_as_people_have_them(container, codec, rate, layout):
    samples = read_clip(audio_file(tone(1.5, 200, rate), rate, container, codec, layout), 16000).samples
    assert len(samples) / 16000 == pytest.approx(1.5, abs=0.06)
    assert median_pitch(samples, 16000) == pytest.approx(200, rel=0.03)
    assert samples.std() == pytest.approx(0.3 / 2**0.5, rel=0.1)


def test_tags_in_a_windows_code_page_and_a_streamed_header_do_no_harm():
    clean = spoken_clip()
    tag = b"LIST" + struct.pack("<I4s4sI", 18, b"INFO", b"INAM", 6) + "Café!\0".encode("cp1252")
    at = clean.index(b"data")
    streamed = clean[:4] + b"\xff" * 4 + clean[8:at] + tag + b"data" + b"\xff" * 4 + clean[at + 8 :]
    assert np.array_equal(read_clip(streamed, 16000).samples, read_clip(clean, 16000).samples)


def with_header_field(offset, layout, value):
    data = bytearray(spoken_clip())
    struct.pack_into(layout, data, offset, value)
    return bytes(data)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: b"", "empty"),
        (lambda: spoken_clip()[: spoken_clip().index(b"data") + 8], "empty"),
        (lambda: b"<html>Not found</html>", "not audio"),
        (lambda: with_header_field(20, "<H", 0x7777), "not audio"),  # a codec that has no decoder
        (lambda: with_header_field(24, "<I", 1_627_405_952), "sample rate is above 768 kHz"),
        (lambda: audio_file(np.full(32000, 0.2, np.float32)), "silent"),
        (lambda: audio_file(np.full(32000, np.nan, np.float32), codec="pcm_f32le"), "damaged"),
        (lambda: spoken_clip(0.2, tail=0), "shorter than 0.5 s"),
        (lambda: spoken_clip(190), "longer than 120 s"),
        (lambda: bytes(MAX_CLIP_BYTES + 1), "larger than 50 MiB"),
    ],
)
def test_a_useless_clip_gets_a_message_that_says_why(make, message):
    with pytest.raises(InvalidInput, match=message):
        read_clip(make(), 16000)


@pytest.mark.parametrize(
    "playlist",
    [
        "ffconcat version 1.0\nfile other.mp3\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:2\n#EXTINF:2,\nfile:{folder}/other.mp3\n#EXT-X-ENDLIST\n",
    ],
)
def test_a_clip_cannot_name_another_file(playlist, tmp_path, monkeypatch):
    (tmp_path / "other.mp3").write_bytes(audio_file(tone(2, rate=16000), container="mp3", codec="libmp3lame"))
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InvalidInput, match="not audio"):
        read_clip(playlist.format(folder=tmp_path).encode(), 16000)


def test_a_long_clip_ends_at_a_pause_within_thirty_seconds(caplog):
    samples = tone(120, rate=16000)
    samples[27 * 16000 : round(27.3 * 16000)] = 0
    recording = read_clip(audio_file(samples), 16000)
    assert 27 < len(recording.samples) / 16000 < 27.3
    assert not recording.complete and recording.ends_cleanly
    assert "only the first 27 s" in caplog.text


def test_silence_around_the_speech_does_not_count_as_length():
    recording = read_clip(audio_file(np.pad(tone(5, rate=16000), 35 * 16000)), 16000)
    assert recording.complete and 5 < len(recording.samples) / 16000 < 6


ORIGINALS = [("wav", "pcm_s16le"), ("mp3", "libmp3lame"), ("ipod", "aac"), ("flac", "flac"), ("webm", "libopus")]


@pytest.fixture(scope="module")
def originals():
    return [audio_file(tone(0.7, rate=16000), 16000, *kind) for kind in ORIGINALS]


@seeded
@given(st.integers(0, 4), st.dictionaries(st.integers(-600, 200), st.integers(0, 255), max_size=6), st.floats(0.3, 2))
def test_a_damaged_clip_is_read_or_refused(originals, which, changes, kept):
    data = bytearray(originals[which])
    for index, value in changes.items():
        data[index] = value
    try:
        samples = read_clip(bytes(data[: int(kept * len(data))]), 16000).samples
    except InvalidInput as error:
        assert str(error).startswith("the clip")
    else:
        assert samples.dtype == np.float32 and np.abs(samples).max() <= 1


def test_pcm16_rounds_and_clips():
    samples = np.array([0, 0.5, -1, 1, 7, -7, 0.6 / 32767], np.float32)
    assert struct.unpack("<7h", pcm16(samples)) == (0, 16384, -32767, 32767, 32767, -32767, 1)


def wav_of(*channels):
    with wave.open(file := io.BytesIO(), "wb") as out:
        out.setparams((len(channels), 2, 16000, 0, "NONE", ""))
        out.writeframes(pcm16(np.stack(channels, 1)))
    return file.getvalue()


SPEECH, HISS, RUMBLE = tone(1, 800, 16000), tone(1, 3000, 16000) / 100, 2 * tone(1, 30, 16000)


@pytest.mark.parametrize(
    ("channels", "wanted"),
    [
        ((SPEECH, -SPEECH), SPEECH),
        ((0 * SPEECH, SPEECH), SPEECH),
        ((HISS, HISS, SPEECH, 0 * SPEECH, HISS, HISS), SPEECH),
        ((HISS, HISS, SPEECH, RUMBLE, HISS, HISS), SPEECH),
        ((SPEECH, SPEECH / 5), 0.6 * SPEECH),
        ((SPEECH, 100 * HISS), (SPEECH + 100 * HISS) / 2),
    ],
)
def test_a_downmix_keeps_the_speech_and_ordinary_stereo_is_averaged(channels, wanted):
    np.testing.assert_allclose(read_clip(wav_of(*channels), 16000).samples, wanted, atol=1e-4)


def test_an_mp3_may_change_rate_and_layout_midway():
    parts = [(200, 44100, "stereo"), (300, 22050, "mono")]
    joined = b"".join(audio_file(tone(2, hertz, rate), rate, "mp3", "libmp3lame", kind) for hertz, rate, kind in parts)
    samples = read_clip(joined, 16000).samples
    assert len(samples) / 16000 == pytest.approx(4, abs=0.25)
    assert [median_pitch(half, 16000) for half in np.array_split(samples, 2)] == pytest.approx([200, 300], rel=0.03)
