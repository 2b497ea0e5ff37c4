"""Long audio that is encoded in pieces."""

import io

import numpy as np
import pytest
import soundfile
import soxr
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.fronts.rig import decode
from vox8.audio import compress
from vox8.audio.encode import FILE_FORMATS, FORMATS, Encoder
from vox8.loading.folder import DEMO_FOLDER

IN_PIECES = [name for name, each in FORMATS.items() if each.in_pieces]
PIECE = 24  # frames, so that a few seconds have many seams


@pytest.fixture(autouse=True)
def short_pieces(monkeypatch):
    monkeypatch.setattr(compress, "_PIECE_FRAMES", PIECE)


def speech(rate):
    clips = (soundfile.read(DEMO_FOLDER / "voices" / f"{name}.wav", dtype="float32") for name in ("man", "woman"))
    return np.concatenate([soxr.resample(*clip, rate) for clip in clips])


def in_one_piece(name):
    return FILE_FORMATS[name]._replace(codec=FILE_FORMATS[name].codec._replace(in_pieces=False))


@pytest.mark.parametrize("rate", [8000, 16000, 24000, 48000])
@pytest.mark.parametrize("name", ["mp3", "opus"])
def test_no_stretch_is_noisier_than_in_one_piece(name, rate):
    samples = speech(rate)

    def noise(audio_format):
        decoded, decoded_rate, _ = decode(audio_format.encode([samples], rate))
        wanted = soxr.resample(samples, rate, decoded_rate)
        assert len(decoded) == len(wanted)
        return np.convolve((decoded - wanted) ** 2, np.ones(decoded_rate // 12), "valid") + 1e-4

    assert (noise(FORMATS[name]) / noise(in_one_piece(name))).max() < 2


@pytest.mark.parametrize("rate", [8000, 24000, 48000])
@pytest.mark.parametrize("name", ["aac", "m4a"])
def test_aac_has_the_noise_and_the_length_of_one_piece(name, rate):
    """By ranks, as its rate control is chaotic: a shift of one sample changes some frames' noise by over 20 dB."""
    samples = speech(rate)
    frames = samples[: len(samples) // 1024 * 1024].reshape(-1, 1024)

    def measure(audio_format):
        decoded = decode(audio_format.encode([samples], rate))[0]
        heard = decoded[1024 * (name == "aac") :][: frames.size]  # ADTS cannot mark the frame that primes the codec.
        return len(decoded), np.percentile(((heard.reshape(frames.shape) - frames) ** 2).mean(1), [90, 100])

    (length, noise), (whole_length, whole_noise) = measure(FILE_FORMATS[name]), measure(in_one_piece(name))
    assert length == whole_length
    assert whole_noise.max() < samples.var() / 10
    assert (noise < 2 * whole_noise).all()


@pytest.mark.parametrize("name", ["mp3", "opus"])
def test_a_file_keeps_its_length_wherever_it_ends_around_a_seam(name):
    samples, frame = speech(48000), {"mp3": 1152, "opus": 960}[name]
    for frames in [PIECE - 16, *range(PIECE - 2, PIECE + 1), PIECE + 4, 2 * PIECE]:
        for length in (frames * frame - 1, frames * frame, frames * frame + 1):
            file, whole = (each.encode([samples[:length]], 48000) for each in (FORMATS[name], in_one_piece(name)))
            assert soundfile.info(io.BytesIO(file)).frames == soundfile.info(io.BytesIO(whole)).frames
            assert 0 <= len(decode(file)[0]) - length < 48  # FFmpeg's mp3 has up to a millisecond more.


@pytest.mark.parametrize("name", IN_PIECES)
@settings(max_examples=15, derandomize=True, deadline=None, database=None)
@given(cuts=st.lists(st.integers(0, 90_000), max_size=30))
def test_a_stream_does_not_depend_on_how_its_audio_arrives(name, cuts):
    def streamed(chunks):
        encoder = Encoder(FORMATS[name], 48000)
        return decode(b"".join(map(encoder.feed, chunks)) + encoder.finish())[0]

    samples = speech(48000)[:90_000]
    assert np.array_equal(streamed(np.split(samples, sorted(cuts))), streamed([samples]))


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.lists(st.none() | st.integers(1, 9), max_size=80))
def test_gathering_keeps_every_sample_in_order_and_holds_none_back_while_it_waits(sizes):
    read, given_out, gatherer = [], [], compress.Gatherer(1)
    for size in [*sizes, None]:
        read.extend(range(len(read), len(read) + (size or 0)))
        chunk = gatherer.feed(np.array(read[-size:])) if size else gatherer.flush()
        assert len(chunk) < 48 + 9
        given_out.extend(chunk)
        assert size or given_out == read


def test_long_audio_is_gathered_and_short_audio_is_not():
    sizes = [len(chunk) for chunk in map(compress.Gatherer(1).feed, [np.ones(1)] * 200)]
    assert sizes[:6] == [1] * 6
    assert max(sizes) == 6 * compress._THREADS
