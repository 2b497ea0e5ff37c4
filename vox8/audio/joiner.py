"""Joining segments and pauses into one track without clicks."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from vox8.audio.pcm import Samples

_RAMP_SECONDS = 0.005


class Joiner:
    """Slopes down into each silence and fades in after it, so that no audio has to be held back."""

    def __init__(self, rate: int, chunk_seconds: float) -> None:
        """Silence comes in chunks of `chunk_seconds`."""
        self._chunk = math.ceil(chunk_seconds * rate)
        self._rate, self._last_sample, self._fade_in = rate, 0.0, False

    def speech(self, chunk: Samples) -> Samples:
        if self._fade_in:
            ramp = np.arange(len(chunk), dtype=np.float32) / np.float32(_RAMP_SECONDS * self._rate)
            chunk, self._fade_in = chunk * ramp.clip(max=1), False
        self._last_sample = float(chunk[-1])
        return chunk

    def gap(self, seconds: float) -> Iterator[Samples]:
        """The silence between two segments. If it has no length, it is only the slope down to zero."""
        self._fade_in = True
        return self.pause(seconds) if seconds or self._last_sample else iter(())

    def pause(self, seconds: float) -> Iterator[Samples]:
        ramp = np.linspace(self._last_sample, 0, round(_RAMP_SECONDS * self._rate), dtype=np.float32)
        self._last_sample, self._fade_in = 0.0, True
        yield ramp
        remaining = round(seconds * self._rate) - len(ramp)
        for start in range(0, remaining, self._chunk):
            yield np.zeros(min(self._chunk, remaining - start), np.float32)


def rechunked(chunks: Iterable[Samples], size: int) -> Iterator[Samples]:
    """The same samples in chunks of `size`, but for the last. Each is made only when it is asked for."""
    parts, room = list[Samples](), size
    for chunk in chunks:
        while len(chunk) >= room:
            yield np.concatenate([*parts, chunk[:room]])
            chunk, parts, room = chunk[room:], [], size
        if len(chunk):
            parts, room = [*parts, chunk], room - len(chunk)
    if parts:
        yield parts[0] if len(parts) == 1 else np.concatenate(parts)
