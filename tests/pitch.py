"""Median pitch, which tells a low voice from a high one."""

import numpy as np
import soxr

from vox8.audio.pcm import Samples

_RATE = 8000
_FRAME, _HOP = 512, 160
_LOWEST, _HIGHEST = 60, 400  # Hz


def median_pitch(samples: Samples, sample_rate: int) -> float:
    """In Hz, by autocorrelation over the voiced frames. 0 if there are none."""
    samples = np.pad(soxr.resample(samples, sample_rate, _RATE), (0, _FRAME))
    frames = np.lib.stride_tricks.sliding_window_view(samples, _FRAME)[::_HOP]
    frames = frames - frames.mean(1, keepdims=True)
    # [frames, lags]. Longer lags overlap less, which favours the period over its multiples.
    correlation = np.fft.irfft(np.abs(np.fft.rfft(frames, 2 * _FRAME)) ** 2)[:, : _RATE // _LOWEST]
    shortest = _RATE // _HIGHEST
    energy, peaks = correlation[:, 0], correlation[:, shortest:]
    voiced = (energy > energy.max() / 100) & (peaks.max(1) > energy / 2)
    return float(_RATE / np.median(peaks[voiced].argmax(1) + shortest)) if voiced.any() else 0.0
