"""The real backend over a model that hums the number in its text, so that audio shows whose it is.

Words in the text, and the model's name, set off the faults that need a GPU to happen for real.
"""

import re
import sys
import time
from pathlib import Path

import numpy as np

import vox8.engine.engine
from vox8.cli import main
from vox8.errors import DeviceLost, InvalidInput, LoadError, SynthesisError
from vox8.models.interface import RunnerInfo, StepOutput

RATE = 48000
PATCH = 7680


def hummed(samples):
    """The number that the audio stands for."""
    return round(float(np.median(samples)) * 1000)


class Hummer:
    def __init__(self, model, options, defaults):
        if model == "too-big":
            raise LoadError("the GPU has too little free memory")
        if model == "slow":
            time.sleep(600)
        reason = "Triton found no C compiler" if model == "fallen-back" else ""
        folder = model if isinstance(model, Path) else Path("/nonexistent")
        self.info = RunnerInfo("fake", folder, RATE, 0.16, 16000, "fake", options.slots or 8, "cpu", "hum", reason)
        self._slots = {}

    def encode_clip(self, samples):
        return {"reference": np.zeros((4, 4), np.float32)}

    def prepare(self, take):
        if "unspeakable" in take.text:
            raise InvalidInput(f"cannot say {take.text}")
        return take.text

    def start(self, slot, text):
        self._slots[slot] = [text, 2 * len(text.split()) + 2]

    def step(self, slots):
        outputs = [self._hum(self._slots[slot]) for slot in slots]
        time.sleep(0.05 if any("slowly" in self._slots[slot][0] for slot in slots) else 0)
        return lambda: outputs

    def _hum(self, state):
        text = state[0]
        state[1] -= 1
        if "exhaust" in text:
            raise SynthesisError("the GPU is out of memory")
        if "crash" in text:
            raise DeviceLost("an illegal memory access was encountered")
        number = re.search(r"\d+", text)
        level = int(number[0]) / 1000 if number else 0.5
        return StepOutput(np.full(PATCH, level, np.float32), "done" if state[1] <= 0 else None)

    def release(self, slot):
        self._slots.pop(slot, None)

    def memory(self):
        return {"weights": 1234}


if __name__ == "__main__":
    vox8.engine.engine.load_runner = Hummer
    sys.exit(main(["backend", *sys.argv[1:]]))
