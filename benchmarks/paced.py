"""The `vox8` command over a stand-in that replays recorded speech at an H100's pace, to time the host's side alone."""

import sys
import time
from dataclasses import replace
from unittest import mock

import numpy as np
import soundfile
import soxr

from benchmarks.work import PATCH_SAMPLES, PATCH_SECONDS
from vox8.cli import main
from vox8.loading.folder import DEMO_FOLDER
from vox8.models.interface import RunnerInfo, StepOutput

_RATE = 48_000
_STEP_SECONDS, _SLOT_SECONDS = 2.4e-3, 1.6e-4  # 23 ms for 128 slots


class PacedRunner:
    def __init__(self, _, options, __):
        self.info = RunnerInfo("voxcpm2", DEMO_FOLDER, _RATE, PATCH_SECONDS, 16_000, "paced", options.slots, "none", "")
        self.info = replace(self.info, graph_sizes=(*range(8, options.slots, 8), options.slots))
        speech = soxr.resample(*soundfile.read(DEMO_FOLDER / "voices" / "man.wav", dtype="float32"), _RATE)
        self._patches = speech[: len(speech) // PATCH_SAMPLES * PATCH_SAMPLES].reshape(-1, PATCH_SAMPLES)
        self._left, self._busy_until = {}, 0.0

    def encode_clip(self, samples):
        return {"clip": np.zeros(1, np.float32)}

    def prepare(self, segment):
        return segment.options.max_steps

    def start(self, slot, steps):
        self._left[slot] = steps

    resume = start

    def park(self, slot):
        return self._left.pop(slot)

    def step(self, slots):
        """Like a GPU, it works on while the host does."""
        self._busy_until = ready = max(self._busy_until, time.monotonic()) + _STEP_SECONDS + _SLOT_SECONDS * len(slots)
        self._left |= {slot: self._left[slot] - 1 for slot in slots}
        left = np.array([self._left[slot] for slot in slots])

        def read():
            time.sleep(max(0, ready - time.monotonic()))
            patches = self._patches[-left % len(self._patches)]
            return [
                StepOutput(patch, None if steps > 0 else "done") for patch, steps in zip(patches, left, strict=True)
            ]

        return read

    def release(self, slot):
        del self._left[slot]

    def memory(self):
        return {}


if __name__ == "__main__":
    with mock.patch("vox8.engine.engine.load_runner", PacedRunner):
        sys.exit(main())
