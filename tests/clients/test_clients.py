"""The real clients against the demo model. They live in an environment of their own: see scripts/test-clients.sh."""

import contextlib
import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from benchmarks.word_starts import word_starts
from tests.fronts.rig import CLIP, decode, eventually, serving
from vox8.engine.engine import Engine
from vox8.serve.http.elevenlabs import sockets
from vox8.serve.services import Services

PYTHON, KEY = os.environ.get("VOX8_CLIENTS_PYTHON"), "secret"
TEXT = "Hello world. The quick brown fox jumps over the lazy dog."
QUIET = {"OTEL_SDK_DISABLED": "true", "DO_NOT_TRACK": "1", "HF_HUB_OFFLINE": "1", "LOGURU_LEVEL": "WARNING"}

pytestmark = pytest.mark.skipif(not PYTHON, reason="the real clients are large: run scripts/test-clients.sh")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    voices = tmp_path_factory.mktemp("voices")
    with serving(lambda: Engine("demo", device="cpu", slots=2, seed=1, voices_dir=voices), api_key=KEY) as server:
        server.aligner.start()
        eventually(lambda: server.aligner.device, 300)
        yield server


@pytest.fixture
def run(server, tmp_path, monkeypatch):
    monkeypatch.setattr(sockets, "PATIENCE_SECONDS", 60)  # A loaded machine must not turn the times into estimates.

    def run(script):
        (tmp_path / "clip.wav").write_bytes(CLIP)
        command = [PYTHON, Path(__file__).with_name("scripts") / f"{script}.py", server.url, KEY, tmp_path]
        subprocess.run(command, env=QUIET | {"HOME": str(tmp_path)}, check=True, timeout=300)
        results = json.loads((tmp_path / "results.json").read_text())
        assert "refused" not in results
        return {name: facts | {"audio": (tmp_path / name).read_bytes()} for name, facts in results.items()}

    return run


def sound(result):
    if "rate" in result or "starts" in result:
        return np.frombuffer(result["audio"], "<i2") / np.float32(32767), result.get("rate", 24_000)
    return decode(result["audio"])[:2]


@pytest.fixture
def confirm(transcriber):
    def confirm(results, *names, text=TEXT):
        for name in names:
            assert transcriber.word_error_rate(text, *sound(results[name])) <= 0.1, name

    return confirm


def assert_at_silences(starts, result):
    """Each word starts where a silence ends, and no two at the same one."""
    distances = np.abs(np.array(starts)[:, None] - word_starts(*sound(result)))
    assert len(set(distances.argmin(1))) == len(TEXT.split())
    assert distances.min(1).max() <= 0.08


def test_the_elevenlabs_sdk(run, confirm):
    results = run("with_sdk")
    confirm(results, "whole", "streamed", "whole with timestamps", "streamed with timestamps", "realtime", "cloned")
    for result in (results["whole with timestamps"], results["streamed with timestamps"]):
        assert result["text"] == TEXT
        assert_at_silences(
            [at for at, before in zip(result["starts"], " " + TEXT[:-1], strict=True) if before == " "], result
        )
    lists = results["lists"]
    assert {"my clone", "woman", "alloy"} <= set(lists["voices"])
    assert [lists[name] for name in ("models", "found", "category", "deleted")] == [
        ["vox8"],
        ["my clone"],
        "cloned",
        "ok",
    ]
    assert results["errors"] == {"voice": [404, "voice_not_found"], "key": [401, "invalid_api_key"], "audio": b""}


def test_livekit(run, confirm):
    results = run("with_livekit")
    confirm(results, "whole", "streamed", "streamed beside it", "word by word", "openai")
    for name in ("streamed", "streamed beside it", "word by word"):
        assert [word for word, _ in results[name]["words"]] == TEXT.split()
    assert_at_silences([start for _, start in results["word by word"]["words"]], results["word by word"])
    assert "woman" in results["lists"]["voices"]


@pytest.fixture
def faster_than_playback(monkeypatch):
    """pipecat follows words by the clock, so a reply is held until it is complete: a busy CPU then acts as a GPU."""
    stream = Services.stream

    async def at_once(*arguments, **options):
        async with stream(*arguments, **options) as items:
            complete = [item async for item in items]
        for item in complete:
            yield item

    monkeypatch.setattr(Services, "stream", lambda *given, **more: contextlib.aclosing(at_once(*given, **more)))


def test_pipecat_keeps_just_what_was_heard(run, confirm, transcriber, faster_than_playback):
    results = run("with_pipecat")
    confirm(results, "socket", "afterwards", "http", "openai")
    assert [results[name]["context"] for name in ("socket", "afterwards", "http")] == [TEXT] * 3
    kept = results["interrupted"]["context"]
    assert TEXT.startswith(kept) and 3 < len(kept.split()) < len(TEXT.split())
    # The word that the interruption cut may count or not.
    heard = transcriber.transcribe(*sound(results["interrupted"]))
    assert transcriber.word_errors(kept, heard)[0] <= 1, (kept, heard)


def test_the_manual(run, confirm):
    results = run("with_the_manual")
    confirm(results, "examples", text="Hello world.")
    assert results["examples"]["count"] == 4
