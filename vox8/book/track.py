"""Stored passages laid out in time, and their audio at its final tempo, rate and loudness.

Each passage is mastered by itself, so any stretch of a track can be rendered apart from the rest, in any process.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from vox8.audio.effects import Effects
from vox8.audio.loudness import normalized
from vox8.audio.pcm import Samples
from vox8.book.work import StoredAudio
from vox8.settings import SpeechOptions

_FADE_SECONDS = 0.005  # at both ends of a passage, against clicks
_SILENCE_CHUNK = 1 << 18  # samples


class Mastering(NamedTuple):
    sample_rate: int  # of the output
    speed: float = 1.0
    loudness: float | None = None  # LUFS

    def length_of(self, audio: StoredAudio) -> int:
        return round(audio.samples * self.sample_rate / (audio.sample_rate * self.speed)) if audio.samples else 0

    def apply(self, samples: Samples, rate: int) -> Samples:
        """Gives exactly the length that `length_of` promises, which the tempo filter alone does not."""
        length = round(len(samples) * self.sample_rate / (rate * self.speed))
        effects = Effects(rate, SpeechOptions(speed=self.speed, sample_rate=self.sample_rate))
        made = np.concatenate([*effects.apply([samples]), np.zeros(self.sample_rate // 10, np.float32)])[:length]
        fade = np.linspace(0, 1, min(round(_FADE_SECONDS * self.sample_rate), length // 2), dtype=np.float32)
        made[: len(fade)] *= fade
        made[length - len(fade) :] *= fade[::-1]
        return made if self.loudness is None else normalized(made, self.sample_rate, self.loudness)


class Placement(NamedTuple):
    audio: StoredAudio
    start: int  # in samples of the output
    end: int


def render(placements: Sequence[Placement], start: int, end: int, mastering: Mastering) -> Iterator[Samples]:
    """The track from `start` to `end`, which hold all of `placements`."""
    for audio, first, last in placements:
        if audio.samples:
            yield from silence(first - start)
            yield mastering.apply(audio.read(), audio.sample_rate)
            start = last
    yield from silence(end - start)


def silence(length: int) -> Iterator[Samples]:
    for start in range(0, length, _SILENCE_CHUNK):
        yield np.zeros(min(_SILENCE_CHUNK, length - start), np.float32)
