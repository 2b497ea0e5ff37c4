"""Samples as raw bytes."""

import numpy as np

from vox8.runner import Samples


def pcm16(samples: Samples) -> bytes:
    """Little-endian 16-bit samples, rounded to the nearest step. Anything past full scale is clipped."""
    scaled = samples * np.float32(32767)
    np.rint(scaled, out=scaled)
    return scaled.clip(-32767, 32767, out=scaled).astype("<i2").tobytes()
