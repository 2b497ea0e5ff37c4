"""Dubbing: speech that starts at each cue's time, and is sped up to end with the cue."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from vox8.audio.pcm import Samples
from vox8.book.layout import place
from vox8.book.synthesis import SpokenPassage
from vox8.book.track import Mastering, render, silence
from vox8.request import Segment

TOLERANCE_SECONDS = 0.01  # by which speech may pass its cue's end unremarked

_QUIET = 0.02  # of a take's peak: below this, its ends are silence
_MARGIN_SECONDS = 0.03  # of that silence is kept, for soft consonants


class DubbedCue(NamedTuple):
    cue: Segment
    passages: Sequence[SpokenPassage]
    speed: float
    end: float  # of its speech


class Dubber:
    def __init__(self, mastering: Mastering, max_speed: float) -> None:
        """No cue is slower than `mastering.speed`."""
        self._mastering, self._max_speed = mastering, max(max_speed, mastering.speed)
        self.dubbed: list[DubbedCue] = []

    def track(self, cues: Iterable[tuple[Segment, Sequence[SpokenPassage]]]) -> Iterator[Samples]:
        """The audio up to the last cue's end. Speech that runs into the next cue is mixed with it: none starts late."""
        rate, position, length = self._mastering.sample_rate, 0, 0
        held: Samples = np.zeros(0, np.float32)  # the audio from `position` on, which a later cue may still overlap
        for cue, passages in cues:
            start, length = round(cue.start * rate), max(length, round(cue.end * rate))
            yield held[: start - position].clip(-1, 1)
            yield from silence(start - position - len(held))
            held, position, speech = held[start - position :], start, self._fitted(cue, passages)
            held = np.pad(held, (0, max(0, len(speech) - len(held))))
            held[: len(speech)] += speech
        yield held.clip(-1, 1)
        yield from silence(length - position - len(held))

    def _fitted(self, cue: Segment, passages: Sequence[SpokenPassage]) -> Samples:
        if not passages:
            return np.zeros(0, np.float32)
        rate = passages[0].audio.sample_rate
        placements = [placement for _, placement in place(passages, Mastering(rate), 0)]
        speech = _trimmed(np.concatenate(list(render(placements, 0, 0, Mastering(rate)))), rate)
        needed = len(speech) / rate / max(cue.end - cue.start, TOLERANCE_SECONDS)
        speed = min(max(needed, self._mastering.speed), self._max_speed)
        self.dubbed.append(DubbedCue(cue, passages, speed, cue.start + len(speech) / rate / speed))
        return self._mastering._replace(speed=speed).apply(speech, rate)


def _trimmed(samples: Samples, rate: int) -> Samples:
    level, margin = np.abs(samples), round(_MARGIN_SECONDS * rate)
    loud = np.flatnonzero(level >= _QUIET * level.max())
    return samples[max(0, loud[0] - margin) : loud[-1] + margin]
