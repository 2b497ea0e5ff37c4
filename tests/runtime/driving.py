"""Driving a runner by hand."""

import numpy as np
import soundfile
import soxr

from vox8.loading.folder import DEMO_FOLDER

TRANSCRIPT = "Good morning this is the reference voice. "


def demo_clip(name):
    samples, rate = soundfile.read(DEMO_FOLDER / "voices" / f"{name}.wav", dtype="float32")
    return soxr.resample(samples, rate, 16000)


def speak(runner, takes, arrivals=None, first_slot=0):
    """Each take's audio and how it ended. `arrivals` gives the step at which each one starts."""
    arrivals = arrivals or [0] * len(takes)
    chunks, ends, live, step = [[] for _ in takes], [None] * len(takes), [], 0
    while not all(ends):
        for index in (index for index, arrival in enumerate(arrivals) if arrival == step):
            runner.start(first_slot + index, runner.prepare(takes[index]))
            live.append(index)
        for index, output in zip(live[:], runner.step([first_slot + index for index in live])(), strict=True):
            chunks[index].append(output.samples)
            if output.end:
                ends[index] = output.end
                live.remove(index)
                runner.release(first_slot + index)
        step += 1
    return [(np.concatenate(parts), end) for parts, end in zip(chunks, ends, strict=True)]
