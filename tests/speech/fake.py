"""A runner that hums in place of speaking, for tests where the model is beside the point."""

import io
import threading
import time
from dataclasses import replace

import av
import numpy as np

from vox8.models.interface import RunnerInfo, StepOutput
from vox8.text.duration import expected_seconds

RATE, PATCH = 48000, 7680


def tone(seconds, hertz=200, rate=RATE, start=0):
    """It starts at its peak, so that a careless join clicks."""
    return (0.3 * np.cos(2 * np.pi * hertz / rate * (start + np.arange(round(seconds * rate))))).astype(np.float32)


def audio_file(samples, rate=16000, container="wav", codec="pcm_s16le", layout="mono"):
    file = io.BytesIO()
    with av.open(file, "w", format=container) as output:
        stream = output.add_stream(codec, rate=rate, layout=layout)
        frame = av.AudioFrame.from_ndarray(np.repeat(samples, av.AudioLayout(layout).nb_channels)[None], "flt", layout)
        frame.sample_rate = rate
        output.mux(stream.encode(frame))
        output.mux(stream.encode(None))
    return file.getvalue()


def spoken_clip(seconds=2.0, hertz=200, tail=0.2):
    return audio_file(np.pad(tone(seconds, hertz, 16000), (0, round(tail * 16000))))


class HummingRunner:
    """A take lasts as long as its text should. Its pitch is its clip's, or else comes from its seed.

    `faults[word]` lists what goes wrong in the next takes whose text has that word.
    """

    def __init__(self, folder, slots, **info):
        self.info = replace(RunnerInfo("voxcpm2", folder, RATE, 0.16, 16000, "hum-1", slots, "cpu", "fake"), **info)
        self.takes, self.clips, self.faults = [], [], {}
        self.steps = self.widest = 0
        self.step_seconds = 0.0
        self.running = threading.Event()
        self.running.set()
        self._slots = {}

    def encode_clip(self, samples):
        self.clips.append(samples)
        hertz = np.abs(np.fft.rfft(samples)).argmax() * 16000 / len(samples)
        return {"hertz": np.array([round(hertz)], np.float32)}

    def prepare(self, take):
        self.takes.append(take)
        fault = next((faults.pop(0) for word, faults in self.faults.items() if word in take.text and faults), None)
        return take, fault

    def start(self, slot, prompt):
        self._slots[slot] = self._outputs(*prompt)

    def step(self, slots):
        self.running.wait()
        time.sleep(self.step_seconds)
        self.steps, self.widest = self.steps + 1, max(self.widest, len(slots))
        outputs = [next(self._slots[slot], StepOutput(np.zeros(0, np.float32))) for slot in slots]
        return lambda: outputs

    def release(self, slot):
        del self._slots[slot]

    def memory(self):
        return {}

    def _outputs(self, take, fault):
        hertz = float(take.clip["hertz"][0]) if take.clip else 100 + take.seed % 200
        natural = max(4, round(expected_seconds(take.text) / 0.16 * (1.35 if fault == "babble" else 1)))
        count = take.options.max_steps if fault == "endless" else min(natural, take.options.max_steps or natural)
        for index in range(count):
            samples, last = tone(0.16, hertz, start=index * PATCH), index == count - 1
            if fault == "silent" or (fault == "nan" and last):
                samples[:] = 0 if fault == "silent" else np.nan
            yield StepOutput(samples, ("runaway" if fault == "runaway" else "done") if last else None)
