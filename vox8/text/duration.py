"""How long text takes to say. Counting characters will not do: a Chinese one lasts as long as three Latin ones."""

import numpy as np
from numpy.typing import NDArray

_LETTER = 0.068  # about 150 words a minute, spaces included
# The first code point of each range, and the seconds that one of its characters takes.
_RANGES = {
    0x0000: _LETTER,
    0x0030: 0.3,  # digits
    0x003A: _LETTER,
    0x0590: 0.09,  # Hebrew and Arabic leave their vowels out
    0x0900: 0.08,  # Devanagari, Thai, Lao, Burmese, Khmer
    0x1800: _LETTER,
    0x2E80: 0.24,  # Chinese punctuation
    0x3040: 0.13,  # kana
    0x3100: 0.24,  # Chinese characters
    0xAC00: 0.19,  # Korean syllables
    0xF900: 0.24,
    0xFB00: 0.09,
    0xFF00: 0.2,  # full-width forms
    0x10000: _LETTER,
    0x20000: 0.24,
}
_STARTS = np.array(list(_RANGES)[1:], np.uint32)
_SECONDS = np.array(list(_RANGES.values()))


def elapsed_seconds(text: str) -> NDArray[np.float64]:
    """When each character is expected to end."""
    return _SECONDS[_STARTS.searchsorted(np.frombuffer(text.encode("utf-32-le"), np.uint32), "right")].cumsum()


def densest_stretch(text: str, seconds: float) -> str:
    """The stretch of at most `seconds` that has the most bytes in UTF-8, and so about the most tokens."""
    ends = np.concatenate([[0], elapsed_seconds(text)])
    points = np.frombuffer(text.encode("utf-32-le"), np.uint32)
    sizes = np.concatenate([[0], np.searchsorted([0, 0x80, 0x800, 0x10000], points, "right").cumsum()])
    stops = ends.searchsorted(ends + seconds, "right") - 1
    start = (sizes[stops] - sizes).argmax()
    return text[start : stops[start]]


def expected_seconds(text: str) -> float:
    return float(elapsed_seconds(text)[-1]) if text else 0.0
