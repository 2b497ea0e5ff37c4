"""Samples as raw bytes."""

import numpy as np
from numpy.typing import NDArray

Samples = NDArray[np.float32]  # mono, within [-1, 1]

FULL_SCALE = np.float32(32767)


def pcm16(samples: Samples) -> bytes:
    """Little-endian 16-bit samples, rounded to the nearest step. Anything past full scale is clipped."""
    scaled = samples * FULL_SCALE
    np.rint(scaled, out=scaled)
    return scaled.clip(-FULL_SCALE, FULL_SCALE, out=scaled).astype("<i2").tobytes()
