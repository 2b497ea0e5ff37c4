"""Where the demo model's words start, by the silences between them. It shares nothing with the aligner."""

import numpy as np


def word_starts(samples, rate):
    """The start of each run of sound, in seconds, after more than 30 ms at 55 dB or more below the peak."""
    frame = rate // 100
    power = np.square(samples[: len(samples) // frame * frame]).reshape(-1, frame).mean(1)
    loud = np.flatnonzero(power > power.max() * 10**-5.5)
    return np.array([loud[0], *loud[1:][np.diff(loud) > 3]]) / 100
