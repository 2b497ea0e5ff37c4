import fcntl
import io
import os
import pty
import re
import socket
import struct
import subprocess
import sys
import termios
import time

import numpy as np
import pytest

from tests.fronts.rig import BROKEN, CLIP, HUM, PITCH, TRANSCRIPT, decode, eventually, pitch
from vox8.cli import COMMANDS, main
from vox8.request import Segment
from vox8.text.subtitles import subtitles

VOX8 = [sys.executable, "-m", "vox8"]


@pytest.fixture
def say(hummer, monkeypatch, tmp_path):
    monkeypatch.setattr("vox8.engine.engine.load_runner", lambda *_: hummer)
    monkeypatch.chdir(tmp_path)
    return lambda *words: main(["say", *words])


def heavy_imports(*words):
    log = subprocess.run([sys.executable, "-X", "importtime", *VOX8[1:], *words], capture_output=True, check=True)
    return set(re.findall(r"\| +(torch|fastapi|grpc|transformers|av)$", log.stderr.decode(), re.MULTILINE))


def test_the_first_command_of_the_readme_speaks(tmp_path, transcriber):
    subprocess.run([*VOX8, "say", "Hello world.", "--model", "demo", "-o", tmp_path / "hello.wav"], check=True)
    samples, rate, _ = decode((tmp_path / "hello.wav").read_bytes())
    assert transcriber.word_error_rate("Hello world.", samples, rate) == 0


def test_help_imports_nothing_heavy():
    assert not heavy_imports("--help")


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert f"usage: vox8 {command}" in capsys.readouterr().out


def test_a_bare_address_starts_the_backend(monkeypatch):
    monkeypatch.setattr("vox8.cli.backend.run", lambda args: len(args.addr))
    assert main(["--addr", "a:1"]) == main(["--addr=a:1"]) == 3


@pytest.mark.parametrize(
    ("name", "codec"), [("a.wav", "pcm_s16le"), ("a.MP3", "mp3"), ("a.ogg", "opus"), ("a.flac", "flac")]
)
def test_the_extension_chooses_the_format(say, tmp_path, name, codec):
    assert say("one two", "-o", name) == 0
    assert decode((tmp_path / name).read_bytes())[2] == codec


def test_flags_reach_the_model(say, hummer, tmp_path, capsys):
    (tmp_path / "me.wav").write_bytes(CLIP)
    flags = ["--reference-text", TRANSCRIPT, "--seed", "5", "--cfg-value", "1.5", "--no-retry-badcase", "-o", "a.wav"]
    for voice in ("--reference-audio", "--voice"):
        assert say("hello", voice, "me.wav", *flags) == 0
        take = hummer.takes.pop()
        assert (take.transcript.strip(), take.options.cfg_value, take.options.retry_badcase) == (
            TRANSCRIPT,
            1.5,
            False,
        )
    assert "seed 5" in capsys.readouterr().err
    assert say("hello", "--voice", "man", "--instructions", "calm", "-o", "a.wav") == 0
    assert hummer.takes[-1].style == "calm"


def test_a_windows_file_and_standard_input_read_like_an_argument(say, hummer, tmp_path, monkeypatch):
    saved = "Café one.\r\n\r\nCafé two.\r\n".encode("utf-8-sig")
    (tmp_path / "a.txt").write_bytes(saved)
    spoken = []
    for source in (["Café one.\n\nCafé two."], ["-f", "a.txt"], [], ["-"], ["-f", "-"]):
        monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(saved)))
        assert say(*source, "--voice", "man", "-o", "a.wav") == 0
        spoken.append([take.text for take in hummer.takes])
        hummer.takes.clear()
    assert spoken == [["Café one. Café two."]] * 5


def test_a_pipe_gets_audio_and_nothing_else(say, capsysbinary):
    assert say("one two", "--format", "pcm", "--sample-rate", "16000") == 0
    assert pitch(np.frombuffer(capsysbinary.readouterr().out, "<i2"), 16000) == pytest.approx(PITCH, abs=2)
    assert say("one two") == 0
    assert len(decode(capsysbinary.readouterr().out)[0]) == 6 * len(HUM)


def test_subtitles():
    segments = [Segment("One\n\ntwo.", 0, 59.9996), Segment("你好。", 3600.5, 3725.25)]
    expected = "1\n00:00:00,000 --> 00:01:00,000\nOne two.\n\n2\n01:00:00,500 --> 01:02:05,250\n你好。\n\n"
    assert "".join(subtitles(segments)) == expected


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["hi", "-o", "a.wma"], ".mp3"),
        (["hi", "-o", "no/a.wav"], "no folder no"),
        (["hi", "-o", "a.wav", "--srt", "."], "is a folder"),
        (["hi", "-o", "a.wav", "--speed", "fast"], "speed"),
        (["hi", "-o", "a.mp3", "--sample-rate", "96000"], "48000"),
        (["hi", "-o", "a.wav", "--reference-audio", "me.wav"], "me.wav"),
        (["hi", "-o", "a.wav", "--url", "127.0.0.1:1", "--device", "cpu"], "--device"),
        ([" ", "-o", "a.wav"], "empty"),
        (["-f", "missing.txt", "-o", "a.wav"], "missing.txt"),
        (["-f", "wide.txt", "-o", "a.wav"], "UTF-8"),
        (["-f", "wide.txt", "-o", "a.wav", "--srt", "wide.txt"], "overwritten"),
    ],
)
def test_a_mistake_gets_one_line_before_the_model_loads(say, tmp_path, monkeypatch, capsys, words, cause):
    monkeypatch.setattr("vox8.engine.engine.load_runner", lambda *_: pytest.fail("the model was loaded"))
    (tmp_path / "wide.txt").write_text("hello", encoding="utf-16")
    assert say(*words) in (1, 2)
    (line,) = capsys.readouterr().err.splitlines()
    assert cause in line
    assert [path.name for path in tmp_path.iterdir()] == ["wide.txt"]


@pytest.mark.parametrize("audio", ["wav", "f32"])
def test_a_server_gives_the_same_files_without_torch(say, serve, tmp_path, monkeypatch, audio):
    url = serve(api_key="k").url
    (tmp_path / "me.wav").write_bytes(CLIP)
    words = ["One two.\n\nThree. [pause:1s] Four.", "--reference-audio", "me.wav", "--speed", "1.5"]
    assert say(*words, "-o", f"here.{audio}", "--srt", "here.srt") == 0
    monkeypatch.setenv("VOXCPM_API_KEY", "k")
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    assert not heavy_imports("say", *words, "-o", f"there.{audio}", "--srt", "there.srt", "--url", f"{url}/v1/")
    for kind in (audio, "srt"):
        assert (tmp_path / f"here.{kind}").read_bytes() == (tmp_path / f"there.{kind}").read_bytes()
    assert (tmp_path / "there.srt").read_text().count("-->") == 2


def test_a_servers_failures_become_one_line(say, server, hummer, capsys, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        assert say("hi", "-o", "a.wav", "--url", f"127.0.0.1:{closed.getsockname()[1]}") == 1
    assert say("hi", "-o", "a.wav", "--url", server.url, "--voice", "nobody") == 2
    hummer.resume(BROKEN)
    assert say("hi", "-o", "a.wav", "--url", server.url) == 1
    unreachable, unknown, broken = capsys.readouterr().err.splitlines()
    assert "cannot reach" in unreachable
    assert "nobody" in unknown
    assert "the hummer broke" in broken
    assert not (tmp_path / "a.wav").exists()


@pytest.mark.parametrize("ending", ["player quits", "server fails"])
def test_a_pipe_that_breaks_at_either_end_leaves_no_traceback(server, hummer, ending):
    hummer.hold_after(3)
    command = [*VOX8, "say", "one two three four", "--url", server.url]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as child:
        assert child.stdout.read(4) == b"RIFF"
        if ending == "player quits":
            child.stdout.close()
        hummer.resume(BROKEN if ending == "server fails" else None)
        outcome = child.stderr.read(), child.wait()
    assert outcome == ((b"", 141) if ending == "player quits" else (b"vox8: the hummer broke\n", 1))


@pytest.mark.parametrize("name", ["wav", "mp3"])
def test_a_full_disk_gets_one_line(server, name):
    command = [*VOX8, "say", "word " * 20, "--url", server.url, "--format", name, "-o", "/dev/full"]
    (line,) = subprocess.run(command, capture_output=True, text=True).stderr.splitlines()
    assert "No space left" in line


def test_long_work_shows_a_bar_on_a_terminal(server, hummer, tmp_path):
    hummer.hold_after(8)
    screen, terminal = pty.openpty()
    fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    command = [*VOX8, "say", "One two. [pause:1s] " * 8, "--url", server.url, "-o", tmp_path / "a.wav"]
    with subprocess.Popen(command, stderr=terminal) as child:
        try:
            eventually(lambda: any(tmp_path.glob(".*.part")))
            time.sleep(1.2)
        finally:
            hummer.resume()
    assert child.returncode == 0
    assert re.search(r"[1-9]\d?%\|.*\| \d+ s of audio", os.read(screen, 65536).decode())
    os.close(screen)
    os.close(terminal)


def test_a_dry_run_prints_the_segments_and_loads_no_weights(capsys, tmp_path):
    text = "(a woman)Hi\n[pause:1s] [voice:alloy] 2**3 is `8`."
    assert main(["say", text, "--dry-run", "--pronunciations", "is=equals", "--voices-dir", str(tmp_path)]) == 0
    assert capsys.readouterr().out == "[voice:default] (a woman)Hi.\n[pause:1s]\n[voice:alloy] 2**3 equals 8.\n"
    assert not heavy_imports("say", "Hello.", "--dry-run", "--model", "demo")


def test_a_style_is_reported(say, capsys):
    assert say("(cheerful) Hello.", "-o", "out.wav", "-q") == 0
    assert "style, and not spoken: cheerful" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [("in.txt", "Hello".encode("utf-16-le"), "UTF-16"), ("in.pdf", b"%PDF", "is a PDF")],
)
def test_a_file_that_is_not_text_is_refused_by_name(say, capsys, tmp_path, name, data, message):
    (tmp_path / name).write_bytes(data)
    assert say("-f", name, "-o", "out.wav") == 2
    assert message in (error := capsys.readouterr().err) and name in error
