"""A runner whose tones show what it was asked for, and ways to look at a finished book."""

from pathlib import Path

import av
import numpy as np

from tests.fronts.rig import HUM, PATCH, RATE, Hummer, decode
from vox8.models.interface import StepOutput

WORD_SECONDS = 0.48


class Reader(Hummer):
    """Hums at a pitch from the seed. "softly" lowers the level, and it cannot say "unsayable"."""

    def said(self):
        """The texts since the last call."""
        texts, self.takes = [take.text for take in self.takes], []
        return texts

    def prepare(self, take):
        level = 0 if "unsayable" in take.text else 0.02 if "softly" in take.text else 0.3
        tone = level * np.cos(2 * np.pi * (200 + take.seed % 16 * 25) / RATE * np.arange(PATCH))
        return super().prepare(take), tone.astype(HUM.dtype)

    def start(self, slot, prompt):
        self.left[slot] = list(prompt)

    def step(self, slots):
        for slot in slots:
            self.left[slot][0] -= 1
        outputs = [StepOutput(tone.copy(), None if left > 0 else "done") for left, tone in map(self.left.get, slots)]
        return lambda: outputs


def markdown(*chapters, name="book.md"):
    """Each chapter is its title and then its paragraphs."""
    Path(name).write_text("\n\n".join("# " + "\n\n".join(chapter) for chapter in chapters), encoding="utf-8")
    return name


def samples_of(path):
    return decode(Path(path).read_bytes())[0]


def chapters_of(path):
    """Each one's title, start and end, by FFmpeg."""
    with av.open(str(path)) as file:
        return [
            (
                each["metadata"]["title"],
                float(each["start"] * each["time_base"]),
                float(each["end"] * each["time_base"]),
            )
            for each in file.chapters()
        ]


def sounds_in(samples, rate=RATE):
    """The start and end, in seconds, of each stretch that is not silence."""
    loud = np.flatnonzero(np.abs(samples) > 0.004)
    breaks = np.flatnonzero(np.diff(loud) > 0.05 * rate)
    return np.stack([loud[[0, *breaks + 1]], loud[[*breaks, -1]]], axis=1) / rate
