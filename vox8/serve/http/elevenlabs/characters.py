"""Word times as ElevenLabs gives them: a start and an end for every character of the caller's text."""

import re
from itertools import pairwise
from typing import NamedTuple

from vox8.timestamps.times import TimedSegment

_AFTER_A_WORD = re.compile(r"[^\w\s]*\s*")


class Characters(NamedTuple):
    text: str
    edges: list[float]  # seconds; character i lasts from edge i to edge i + 1
    estimated: bool

    def in_seconds(self) -> dict[str, object]:
        """For HTTP."""
        alignment = {
            "characters": list(self.text),
            "character_start_times_seconds": self.edges[:-1],
            "character_end_times_seconds": self.edges[1:],
        }
        return {"alignment": alignment, "normalized_alignment": alignment, "estimated": self.estimated}

    def in_milliseconds(self, since: float) -> dict[str, object]:
        """For a WebSocket."""
        edges = [round(edge * 1000) - round(since * 1000) for edge in self.edges]
        alignment = {
            "chars": list(self.text),
            "charStartTimesMs": edges[:-1],
            "charDurationsMs": [end - start for start, end in pairwise(edges)],
        }
        return {"alignment": alignment, "normalizedAlignment": alignment, "estimated": self.estimated}


class CharacterTimer:
    """Goes through a text once. Each stretch of it starts where the one before ended. That was at `seconds`."""

    def __init__(self, text: str = "") -> None:
        self.text, self.seconds, self._position = text, 0.0, 0

    def advance(self, *segments: TimedSegment, to_the_end: bool = False) -> Characters:
        """The characters up to the word after these segments. A word's characters share its time evenly."""
        first, edges = self._position, [self.seconds]

        def extend(position: int, seconds: float) -> None:
            count, start, seconds = position - self._position, edges[-1], max(seconds, edges[-1])
            edges.extend(round(start + (seconds - start) * (step + 1) / count, 3) for step in range(count))
            edges[-1], self._position = round(seconds, 3), max(position, self._position)

        for word in (word for segment in segments for word in segment.words):
            extend(word.text_start, word.start)
            extend(word.text_end, word.end)
        after = _AFTER_A_WORD.match(self.text, self._position)
        assert after
        extend(len(self.text) if to_the_end else after.end(), segments[-1].end if segments else 0)
        self.seconds = edges[-1]
        return Characters(self.text[first : self._position], edges, any(each.estimated for each in segments))
