"""Mixes a recording's channels to mono at the level of its speech."""

import numpy as np
from numpy.typing import NDArray

from vox8.audio.pcm import Samples

# A channel with less than this share of the loudest one's power is left out.
_QUIET_IN_STEREO = 1e-3
_QUIET_IN_SURROUND = 0.1
_INVERTED = -0.5  # correlation with the loudest channel
_LFE = 3  # the low-frequency channel's place in 5.1, 6.1 and 7.1
_SPEECH_DETAIL = 0.01  # the share of the loudest channel's high frequencies below which that one holds only rumble


def downmix(channels: NDArray[np.float32]) -> Samples:
    """The mean of [samples, channels], without quiet channels and with inverted ones turned back."""
    if channels.shape[1] == 1:
        return channels[:, 0]
    with np.errstate(all="ignore"):  # The caller refuses samples that are not finite.
        if channels.shape[1] >= 6:
            detail = np.square(np.diff(channels, axis=0)).sum(0)
            if detail[_LFE] < _SPEECH_DETAIL * detail.max():
                channels = np.delete(channels, _LFE, axis=1)
        centred = channels - channels.mean(0, np.float64).astype(np.float32)
        covariance = centred.T @ centred
        power = covariance.diagonal()
        loudest = power.argmax()
        quiet = power < power[loudest] * (_QUIET_IN_STEREO if len(power) == 2 else _QUIET_IN_SURROUND)
        inverted = covariance[loudest] < _INVERTED * np.sqrt(power * power[loudest])
        return np.where(inverted, -channels, channels)[:, ~quiet].mean(1)
