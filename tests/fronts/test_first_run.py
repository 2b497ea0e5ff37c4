"""What common clients, folders and signals meet at the HTTP server and the command line."""

import base64
import errno
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import openai
import pytest
from websockets.sync.client import connect

from tests.fronts.rig import CLIP, PITCH, decode, eventually, humming_engine, pitch
from tests.speech.fake import spoken_clip
from vox8.cli import main
from vox8.errors import InvalidInput, RetryableError
from vox8.system.files import write_whole

SPEECH, VOICES = "/v1/audio/speech", "/v1/audio/voices"
HELLO = {"input": "hello"}
CUT = "The clip was cut: only its first"


@pytest.mark.parametrize("headers", [{}, {"User-Agent": "LiveKit Agents"}])
def test_an_openai_sdk_gets_openais_pcm_whatever_the_model_name(server, headers):
    request = HELLO | {"model": "voxcpm2", "voice": "default", "response_format": "pcm"}
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused", default_headers=headers) as sdk:
        assert len(sdk.audio.speech.create(**request, extra_body={"user": "u1"}).content) == 2 * 24_000 * 0.48
    assert len(server.client.post(SPEECH, json=request).content) == 4 * 48_000 * 0.48


def test_the_loaded_models_own_name_is_accepted(server):
    statuses = [server.client.post(SPEECH, json=HELLO | {"model": name}).status_code for name in ("Demo", "other")]
    assert statuses == [200, 404]


def test_a_flac_that_nobody_asked_to_stream_states_its_length(server):
    file = server.client.post(SPEECH, json=HELLO | {"model": "tts-1", "response_format": "flac"}).content
    assert int.from_bytes(file[22:26], "big") == 48_000 * 0.48  # STREAMINFO's count of samples


def test_every_front_carries_the_notes(server, hummer, tmp_path, monkeypatch, capsys):
    (tmp_path / "long.wav").write_bytes(clip := spoken_clip(40))
    (note,) = server.client.post(VOICES, data={"name": "long"}, files={"audio_sample": clip}).json()["notes"]
    assert note.startswith(CUT)
    assert server.client.post(SPEECH, json=HELLO | {"voice": "long"}).headers["x-voice-notes"] == note
    assert "x-voice-notes" not in server.client.post(SPEECH, json=HELLO).headers
    with connect(f"ws{server.url[4:]}{SPEECH}/live") as socket:
        for message in ({"type": "config", "voice": "long"}, {"type": "text", "text": "hello"}, {"type": "end"}):
            socket.send(json.dumps(message))
        assert json.loads(next(frame for frame in socket if '"done"' in str(frame)))["notes"] == [note]
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("vox8.engine.engine.load_runner", lambda *_: type(hummer)())
    say = ["say", "hello", "--reference-audio", "long.wav", "-o", "out.wav"]
    for words in (say, [*say, "--url", server.url], ["voices", "add", "long", "long.wav"]):
        assert main(words) == 0 and note in capsys.readouterr().err


def test_an_empty_clip_is_an_error_and_null_is_no_clip(server, tmp_path, capsys):
    clips = ("", "data:audio/wav;base64,", None, base64.b64encode(CLIP).decode())
    statuses = [server.client.post(SPEECH, json=HELLO | {"reference_audio": clip}).status_code for clip in clips]
    assert statuses == [400, 400, 200, 200]
    with pytest.raises(InvalidInput, match="empty"):
        server.host.engine.say("hello", voice=b"")
    (empty := tmp_path / "empty.wav").touch()
    for where in (["-m", "demo"], ["--url", server.url]):
        assert main(["say", "hello", "--reference-audio", str(empty), "-o", str(tmp_path / "x.wav"), *where]) == 2
        assert "is empty" in capsys.readouterr().err


def test_the_default_voice_outlasts_its_file_and_an_idle_unload(serve, hummer, tmp_path, caplog):
    (tmp_path / "voices").mkdir()
    (path := tmp_path / "voices/anna.wav").write_bytes(CLIP)
    server = serve({"voice": "anna"}, idle_unload=0.05)
    assert server.client.delete(f"{VOICES}/Anna").status_code == 409
    clip = server.client.post(SPEECH, json=HELLO).is_success and hummer.takes[-1].clip
    path.unlink()
    eventually(lambda: server.host.engine is None)
    assert server.client.post(SPEECH, json=HELLO).status_code == 200
    assert hummer.takes[-1].clip["clip"].tolist() == clip["clip"].tolist() and "from memory" in caplog.text


def test_a_latin_1_file_name_is_a_voice_like_any_other(server, tmp_path):
    (tmp_path / "voices" / os.fsdecode(b"Zo\xeb.wav")).write_bytes(CLIP)
    (tmp_path / "voices" / os.fsdecode(b"b\xe4d.wav")).write_bytes(b"not audio")
    assert "Zoë" in [voice["id"] for voice in server.client.get(VOICES).json()["voices"]]
    statuses = [server.client.post(SPEECH, json=HELLO | {"voice": name}).status_code for name in ("zoë", "bäd", "x")]
    assert statuses == [200, 400, 400]


@pytest.mark.parametrize("number", [errno.ENOSPC, errno.EROFS])
def test_a_voices_folder_that_cannot_be_written_is_the_servers_fault(server, monkeypatch, number):
    def fail(_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr("os.fsync", fail)
    response = server.client.post(VOICES, data={"name": "a", "description": "a man"})
    assert (response.status_code, response.json()["error"]["code"]) == (500, "storage_failed")


@pytest.mark.parametrize(("rate", "name", "saved"), [(44_100, "x.opus", 48_000), (96_000, "x.mp3", 48_000)])
def test_saving_resamples_to_a_rate_that_the_format_holds(hummer, tmp_path, rate, name, saved):
    with humming_engine(hummer) as engine:
        engine.say("one two three four", sample_rate=rate).save(tmp_path / name)
    samples, found, _ = decode((tmp_path / name).read_bytes())
    assert found == saved and pitch(samples, found) == pytest.approx(PITCH, abs=2)
    assert len(samples) / found == pytest.approx(1.92, abs=0.06)


def test_a_failed_stream_logs_no_text(server, hummer, caplog):
    hummer.hold_after(2)
    request = {"input": "my secret words", "stream_format": "sse"}
    with server.client.stream("POST", SPEECH, json=request) as response:
        hummer.resume(RetryableError("the model did not stop speaking"))
        assert b"secret" in response.read()
    assert "RetryableError" in caplog.text and "secret" not in caplog.text


def test_a_traceback_logs_no_text(server, hummer, caplog, monkeypatch):
    monkeypatch.setattr(hummer, "prepare", lambda take: int(take.text))
    text = "my secret words"
    assert server.client.post(SPEECH, json={"input": text}).status_code == 500
    with connect(f"ws{server.url[4:]}{SPEECH}/live") as socket:
        for message in ({"type": "text", "text": text}, {"type": "end"}):
            socket.send(json.dumps(message))
        eventually(lambda: caplog.text.count("ValueError") >= 2)
    assert "secret" not in caplog.text


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
@pytest.mark.parametrize("command", ["say", "voices"])
def test_a_signal_leaves_no_unfinished_file(server, tmp_path, number, command):
    (out := tmp_path / "out").mkdir()
    words = {
        "say": ["hello", "--url", server.url, "-o", out / "x.wav"],
        "voices": ["add", "a", "--description", "a man", "--voices-dir", out],
    }
    program = (
        "import pathlib, signal, sys; from vox8.cli import main; "
        f"signal.signal({number:d}, signal.SIG_DFL); "
        f"pathlib.Path.replace = lambda *_: signal.raise_signal({number:d}); main(sys.argv[1:])"
    )
    assert subprocess.run([sys.executable, "-c", program, command, *words[command]]).returncode == 128 + number
    assert {path.name for path in out.iterdir()} <= {".lock"}


def test_a_file_that_a_reader_holds_open_on_windows_is_replaced_once_it_lets_go(tmp_path, monkeypatch):
    refusals, replace = [PermissionError()] * 2, Path.replace

    def held_open(draft, path):
        if refusals:
            raise refusals.pop()
        return replace(draft, path)

    monkeypatch.setattr(Path, "replace", held_open)
    write_whole(tmp_path / "x", b"new")
    assert (tmp_path / "x").read_bytes() == b"new"
