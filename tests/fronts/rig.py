"""The real HTTP server in a thread, and a runner that hums, for tests in which the model is beside the point."""

import contextlib
import dataclasses
import io
import threading
import time
from unittest import mock

import av
import httpx
import numpy as np

from vox8.engine.engine import Engine
from vox8.errors import SynthesisError
from vox8.loading.folder import DEMO_FOLDER
from vox8.models.interface import RunnerInfo, StepOutput
from vox8.serve.http.options import ServerOptions
from vox8.serve.process import Server

RATE, PATCH, PITCH = 48_000, 7_680, 400
HUM = (0.3 * np.sin(2 * np.pi * PITCH * np.arange(PATCH) / RATE)).astype(np.float32)
PATCHES_A_WORD = 3
CLIP = (DEMO_FOLDER / "voices" / "woman.wav").read_bytes()
TRANSCRIPT = (DEMO_FOLDER / "voices" / "woman.txt").read_text().strip()


class Hummer:
    """Three patches of one tone for each word. After `hold_after(n)`, it makes n more steps and then silence."""

    def __init__(self, slots=4):
        self.info = RunnerInfo("voxcpm2", DEMO_FOLDER, RATE, 0.16, 16_000, "hummer", slots, "cpu", "humming")
        self.takes, self.left, self.failure, self._allowed = [], {}, None, float("inf")

    def hold_after(self, steps):
        self._allowed = steps

    def resume(self, failure=None):
        self.failure, self._allowed = failure, float("inf")

    def encode_clip(self, samples):
        return {"clip": samples[:64].copy()}

    def prepare(self, take):
        self.takes.append(take)
        return PATCHES_A_WORD * len(take.text.split())

    def start(self, slot, prompt):
        self.left[slot] = prompt

    def step(self, slots):
        if failure := self.failure:
            self.failure = None
            raise failure
        if self._allowed <= 0:
            time.sleep(0.002)
            return lambda: [StepOutput(HUM[:0])] * len(slots)
        self._allowed -= 1
        for slot in slots:
            self.left[slot] -= 1
        outputs = [StepOutput(HUM.copy(), "done" if self.left[slot] <= 0 else None) for slot in slots]
        return lambda: outputs

    def release(self, slot):
        del self.left[slot]

    def memory(self):
        return {"weights": 1234}


BROKEN = SynthesisError("the hummer broke")


def humming_engine(runner, **options):
    runner.info = dataclasses.replace(runner.info, slots=options.get("slots", runner.info.slots))
    with mock.patch("vox8.engine.engine.load_runner", return_value=runner):
        engine = Engine("demo", **options)
    engine.say("hello").samples()  # The default speaker is recorded now, and not within a test's count of steps.
    runner.takes.clear()
    eventually(lambda: not runner.left)
    return engine


@contextlib.contextmanager
def serving(load, **options):
    """Yields the server, with an httpx client as `.client`, and what ended it in `.failures`."""
    server = Server(load, ServerOptions().updated({"port": 0, **options}))
    server.failures = []

    def run():
        try:
            server.run_until_stopped()
        except Exception as error:
            server.failures.append(error)

    server.thread = threading.Thread(target=run)
    server.thread.start()
    try:
        eventually(lambda: server.started)
        with httpx.Client(base_url=server.url, trust_env=False, timeout=60, verify=False) as server.client:
            yield server
    finally:
        server.should_exit = True
        server.thread.join()


def eventually(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)


def decode(file):
    """Samples, rate and codec, by FFmpeg."""
    with av.open(io.BytesIO(file)) as container:
        stream = container.streams.audio[0]
        floats = av.AudioResampler("flt", "mono")
        frames = [each for frame in container.decode(stream) for each in floats.resample(frame)]
        samples = np.concatenate([frame.to_ndarray()[0] for frame in frames])
        return samples, frames[0].sample_rate, stream.codec_context.codec.canonical_name


def pitch(samples, rate):
    return np.abs(np.fft.rfft(samples)).argmax() * rate / len(samples)
