"""Loudness normalisation by ITU-R BS.1770, with a look-ahead peak limiter."""

import contextlib
import math
from fractions import Fraction

import numpy as np

from vox8.audio.pcm import Samples

PEAK_DB = -3.0  # what audiobook shops ask for; it also leaves room for a codec's overshoot

_PEAK = 10 ** (PEAK_DB / 20)
_BLOCK_SECONDS = 0.4  # the shortest audio that the standard measures
_MOST_GAIN_DB = 30.0  # More would only raise noise.
_TOLERANCE_LU = 0.2
_ROUNDS = 8


def loudness_of(samples: Samples, rate: int) -> float:
    """Integrated loudness in LUFS, which is minus infinity for silence."""
    import pyloudnorm

    missing = max(0, math.ceil(_BLOCK_SECONDS * rate) + 1 - len(samples))
    with np.errstate(divide="ignore"):
        return float(pyloudnorm.Meter(rate).integrated_loudness(np.pad(samples, (0, missing))))


def normalized(samples: Samples, rate: int, target: float) -> Samples:
    """The audio at `target` LUFS, with no peak over `PEAK_DB`. What the limiter takes away is made up for."""
    result, gain_db = samples, 0.0
    for round_number in range(_ROUNDS):
        shortfall = target - loudness_of(result, rate)
        if not math.isfinite(shortfall) or (round_number and shortfall < _TOLERANCE_LU):
            break
        gain_db = min(gain_db + shortfall, _MOST_GAIN_DB)
        result = samples * np.float32(10 ** (gain_db / 20))
        if np.abs(result).max() <= _PEAK:
            break
        result = _limited(result, rate)
    return result


def _limited(samples: Samples, rate: int) -> Samples:
    """FFmpeg's alimiter, with its delay taken out."""
    import av.filter

    graph = av.filter.Graph()
    graph.threads = 1
    graph.link_nodes(
        graph.add_abuffer(sample_rate=rate, format="flt", layout="mono", time_base=Fraction(1, rate)),
        graph.add("alimiter", f"limit={_PEAK}:level=0:latency=1"),
        graph.add("aformat", "sample_fmts=flt"),
        graph.add("abuffersink"),
    ).configure()
    frame = av.AudioFrame.from_ndarray(samples[None], format="flt", layout="mono")
    frame.sample_rate, frame.pts = rate, 0
    graph.push(frame)
    graph.push(None)
    made = []
    with contextlib.suppress(EOFError):
        while True:
            made.append(graph.pull().to_ndarray()[0])  # type: ignore[union-attr]
    return np.concatenate(made)
