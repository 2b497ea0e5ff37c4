"""A backend in a process of its own, called as the host calls it."""

import json
import os
import re
import subprocess
import sys
import time
import wave
from pathlib import Path

import grpc
import numpy as np

from benchmarks.stub import backend_stub
from vox8.serve.grpc import wire

ROOT = Path(__file__).parents[2]
REAL = [sys.executable, str(ROOT / "backend.py")]
FAKE = [sys.executable, "-m", "tests.backend.fake"]


def until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.02)
    return result


def read_wav(path):
    with wave.open(str(path)) as wav:
        assert (wav.getnchannels(), wav.getsampwidth()) == (1, 2)
        return np.frombuffer(wav.readframes(wav.getnframes()), "<i2") / np.float32(32767), wav.getframerate()


class Backend:
    def __init__(self, command, folder, environment=None):
        self.folder, self._log = folder, folder / "backend.log"
        own = {"XDG_DATA_HOME": str(folder / "data"), **(environment or {})}
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [*command, "--addr", "127.0.0.1:0"], cwd=ROOT, env=os.environ | own, stdout=log, stderr=log
            )
        until(lambda: "listening on" in self.log or self.process.poll() is not None)
        assert "listening on" in self.log, self.log
        self.address = re.search(r"listening on (\S+)", self.log)[1]
        self.channel = grpc.insecure_channel(self.address)
        self.rpc = backend_stub(self.channel)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.channel.close()
        self.process.kill()
        self.process.wait()

    @property
    def log(self):
        return self._log.read_text()

    def load(self, model, *options, **fields):
        result = self.try_load(model, *options, **fields)
        assert result.success, result.message
        return self

    def try_load(self, model, *options, **fields):
        return self.rpc.LoadModel(wire.ModelOptions(Model=str(model), Options=options, **fields))

    def free(self):
        return self.rpc.Free(wire.HealthMessage(), timeout=30)

    def status(self):
        return self.rpc.Status(wire.HealthMessage())

    def count(self, name):
        return self.status().memory.breakdown[name]

    def open_stream(self, text, **fields):
        return self.rpc.TTSStream(wire.TTSRequest(text=text, **fields))

    def stream(self, text, **fields):
        replies = list(self.open_stream(text, **fields))
        pcm = np.frombuffer(b"".join(reply.audio for reply in replies), "<i2")
        return pcm / np.float32(32767), json.loads(replies[0].message)["sample_rate"]

    def open_whole(self, text, dst, **fields):
        return self.rpc.TTS.future(wire.TTSRequest(text=text, dst=str(dst), **fields))

    def whole(self, text, dst=None, **fields):
        dst = dst or self.folder / "out.wav"
        assert self.open_whole(text, dst, **fields).result().success
        return read_wav(dst)

    def mebibytes(self, kind="VmRSS"):
        return int(re.search(rf"{kind}:\s*(\d+)", Path(f"/proc/{self.process.pid}/status").read_text())[1]) / 1024

    def entries(self, name):
        """Of a /proc folder: task has the threads, and fd the descriptors."""
        return len(list(Path(f"/proc/{self.process.pid}", name).iterdir()))
