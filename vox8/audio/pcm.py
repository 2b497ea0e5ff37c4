"""Samples as raw bytes: linear PCM, and the telephone's G.711."""

import numpy as np
from numpy.typing import NDArray

Samples = NDArray[np.float32]  # mono, within [-1, 1]

FULL_SCALE = np.float32(32767)


def pcm16(samples: Samples) -> bytes:
    """Little-endian 16-bit samples, rounded to the nearest step. Anything past full scale is clipped."""
    scaled = samples * FULL_SCALE
    np.rint(scaled, out=scaled)
    return scaled.clip(-FULL_SCALE, FULL_SCALE, out=scaled).astype("<i2").tobytes()


def ulaw(samples: Samples) -> bytes:
    """G.711 µ-law: a sign, a 3-bit exponent and a 4-bit mantissa of the biased magnitude, all inverted."""
    linear = np.frombuffer(pcm16(samples), "<i2").astype(np.int32)
    magnitude = np.minimum(np.abs(linear) + 0x84, 0x7FFF)
    exponent = np.frexp(magnitude)[1] - 8
    return _packed(linear < 0, exponent, magnitude >> (exponent + 3), 0xFF)


def alaw(samples: Samples) -> bytes:
    """G.711 A-law. Its two lowest exponents have the same step, and every other bit is inverted."""
    linear = np.frombuffer(pcm16(samples), "<i2").astype(np.int32)
    magnitude = np.abs(linear)
    exponent = np.maximum(np.frexp(magnitude)[1] - 8, 0)
    return _packed(linear >= 0, exponent, magnitude >> (np.maximum(exponent, 1) + 3), 0x55)


def _packed(sign: NDArray[np.bool_], exponent: NDArray[np.int32], mantissa: NDArray[np.int32], flip: int) -> bytes:
    return ((sign * 0x80 | exponent << 4 | mantissa & 0xF) ^ flip).astype(np.uint8).tobytes()
