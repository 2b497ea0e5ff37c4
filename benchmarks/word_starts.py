"""How far the aligner's word starts are from the silences between the demo model's words."""

import numpy as np

from benchmarks.work import Figures, sentences
from vox8.audio.pcm import Samples


def word_starts(samples: Samples, rate: int) -> np.ndarray:
    """The start of each run of sound, in seconds, after more than 30 ms at 55 dB or more below the peak."""
    frame = rate // 100
    power = np.square(samples[: len(samples) // frame * frame]).reshape(-1, frame).mean(1)
    loud = np.flatnonzero(power > power.max() * 10**-5.5)
    return np.array([loud[0], *loud[1:][np.diff(loud) > 3]]) / 100


def errors() -> Figures:
    """A sentence counts if it has as many runs of sound as words."""
    from vox8 import Aligner, Engine, Timestamps

    distances, counted, estimated = [], 0, 0
    with Engine("demo") as engine, Aligner() as aligner:
        speeches = [
            engine.say(sentences(1, 3 + seed % 8, seed)[0], voice=("man", "woman")[seed // 8 % 2], seed=seed)
            for seed in range(1000, 1032)
        ]
        followed = [
            (Timestamps(speech, aligner), word_starts(speech.samples(), speech.sample_rate)) for speech in speeches
        ]
        for times, truth in followed:
            segments = times.wait()
            starts = [word.start for segment in segments for word in segment.words]
            estimated += sum(segment.estimated for segment in segments)
            if len(starts) == len(truth):
                distances, counted = [*distances, *abs(starts - truth) * 1e3], counted + 1
    figures = {f"word starts, p{at} ms": np.percentile(distances, at) for at in (50, 95, 100)}
    return figures | {"sentences of 32 that count": counted, "words": len(distances), "estimated segments": estimated}
