"""From the rows that a segment samples to frames, and on to the windows in which they are decoded.

Codebook c lags by c rows. The codec is not causal, so a window has real frames on both sides of those that it keeps,
except at the segment's true start and end. The audio then equals one decoding of the whole segment.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vox8.models.zonos2.config import CODEBOOKS, END_OF_AUDIO
from vox8.models.zonos2.dac import CONTEXT_FRAMES
from vox8.models.zonos2.prompt import DELAY

# In frames, and few, since each is a graph. The first gives 163 ms of audio soon; later ones waste less on context.
WINDOWS = (24, 36, 52, 84)

_CODEBOOKS = np.arange(CODEBOOKS)


class Window(NamedTuple):
    frames: NDArray[np.int64]  # [frames, codebooks]
    kept: range


class Frames:
    def __init__(self, limit: int) -> None:
        self._rows = np.empty((limit, CODEBOOKS), np.int64)
        self._count = self._decoded = self._windows = 0
        self.end: int | None = None  # the frame before which the model has stopped

    @property
    def finished(self) -> bool:
        return self._count == len(self._rows) or (self.end is not None and self._count >= self.end + DELAY)

    @property
    def whole(self) -> int:
        """Frames that have all of their codes."""
        count = max(0, self._count - DELAY)
        return count if self.end is None else min(count, self.end)

    def add(self, row: list[int]) -> None:
        if self.end is None and END_OF_AUDIO in row:
            self.end = max(0, self._count - (DELAY - row[::-1].index(END_OF_AUDIO)))
        self._rows[self._count] = row
        self._count += 1

    def windows(self) -> Iterator[Window]:
        """The windows that have become ready to decode."""
        whole, finished = self.whole, self.finished
        while self._decoded < whole:
            start, size = max(0, self._decoded - CONTEXT_FRAMES), WINDOWS[min(self._windows, len(WINDOWS) - 1)]
            if start + size > whole:
                if not finished:
                    return
                # The last window reaches further back than it must, if that gives it one of the usual sizes.
                size = next((size for size in WINDOWS if whole - start <= size <= whole), 0)
                size = size or max((size for size in WINDOWS if size <= whole - start), default=whole)
                start = min(start, whole - size)
            stop = start + size
            until = stop if finished and stop == whole else stop - CONTEXT_FRAMES
            frames = self._rows[np.arange(start, stop)[:, None] + _CODEBOOKS, _CODEBOOKS]
            kept = range(self._decoded - start, until - start)
            self._decoded, self._windows = until, self._windows + 1
            yield Window(frames, kept)
