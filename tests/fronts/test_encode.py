import gc
import io
import os
import subprocess
import sys
import threading
import wave
import weakref

import numpy as np
import pytest
import soundfile

from tests.fronts.rig import HUM, PITCH, RATE, decode, pitch
from vox8.audio.encode import FORMATS, Encoder, format_of
from vox8.errors import InvalidInput, SynthesisError

CONTAINERS = ["wav", "mp3", "opus", "aac", "flac"]


@pytest.mark.parametrize("name", CONTAINERS)
def test_a_stream_plays_from_its_first_chunk_and_keeps_every_sample(name):
    encoder = Encoder(FORMATS[name], RATE)
    pieces = [encoder.feed(HUM) for _ in range(10)]
    assert all(pieces)
    assert len(decode(b"".join(pieces[:2]))[0]) > len(HUM)
    samples, rate, _ = decode(b"".join(pieces) + encoder.finish())
    assert rate == RATE
    assert 0 <= len(samples) - 10 * len(HUM) < 0.06 * RATE  # A codec pads to whole frames.
    assert pitch(samples, rate) == pytest.approx(PITCH, abs=2)
    assert samples.std() == pytest.approx(HUM.std(), rel=0.1)


@pytest.mark.parametrize("name", ["wav", "mp3", "opus", "flac"])
def test_a_finished_file_states_its_true_length(name):
    file = FORMATS[name].encode([HUM] * 7, RATE)
    assert soundfile.info(io.BytesIO(file)).frames == 7 * len(HUM)


def test_wav_has_a_44_byte_header_and_unknown_sizes_only_while_streaming():
    whole = FORMATS["wav"].encode([HUM], RATE)
    with wave.open(io.BytesIO(whole)) as file:
        assert file.getparams()[:4] == (1, 2, RATE, len(HUM))
    assert int.from_bytes(whole[4:8], "little") == len(whole) - 8
    streamed = Encoder(FORMATS["wav"], RATE).feed(HUM)
    assert streamed[4:8] == streamed[40:44] == b"\xff" * 4
    assert streamed[44:] == whole[44:] == FORMATS["pcm_s16le"].encode([HUM], RATE)


def test_raw_floats_are_exact():
    assert np.array_equal(np.frombuffer(FORMATS["pcm_f32le"].encode([HUM], RATE), "<f4"), HUM)


@pytest.mark.parametrize("name", CONTAINERS)
@pytest.mark.parametrize("rate", [8000, 16000, 22050, 24000, 44100, 50000, 96000])
def test_a_rate_is_encoded_or_refused(name, rate):
    try:
        file = FORMATS[name].encode([HUM], rate)
    except InvalidInput as error:
        assert name in ("mp3", "opus", "aac")
        assert "48000" in str(error)
    else:
        samples, decoded_rate, _ = decode(file)
        assert len(samples) / decoded_rate == pytest.approx(len(HUM) / rate, rel=0.3)


@pytest.mark.parametrize("name", ["old.wav", "old.MP3"])
def test_a_failed_save_leaves_the_old_file_and_nothing_else(tmp_path, name):
    def chunks():
        yield HUM
        raise SynthesisError("no")

    path = tmp_path / name
    path.write_bytes(b"old")
    with pytest.raises(SynthesisError):
        format_of(path).save(path, chunks(), RATE)
    assert [(each.name, each.read_bytes()) for each in tmp_path.iterdir()] == [(name, b"old")]


def test_an_abandoned_encoder_is_freed_without_the_collector():
    file = io.BytesIO()
    FORMATS["mp3"].encoder(file, RATE).write(HUM)
    gc.disable()
    try:
        held = weakref.ref(file)
        del file
        assert held() is None
    finally:
        gc.enable()


def test_a_named_pipe_is_written_in_place(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    writer = threading.Thread(target=FORMATS["wav"].save, args=(pipe, [HUM], RATE))
    writer.start()
    assert len(pipe.read_bytes()) == 44 + 2 * len(HUM)
    writer.join()
    assert pipe.is_fifo()


def test_wav_needs_no_pyav():
    code = "import sys, numpy; sys.modules['av'] = None; from vox8.audio.encode import FORMATS\n"
    subprocess.run([sys.executable, "-c", code + "FORMATS['wav'].encode([numpy.zeros(9, 'f')], 8000)"], check=True)
