"""Laying spoken passages out in time, chapter by chapter, as they come."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from vox8.audio.aac_parts import FRAME
from vox8.book.outputs import Output
from vox8.book.passages import Passage
from vox8.book.synthesis import SpokenPassage
from vox8.book.track import Mastering, Placement

_LEAD_SECONDS = 0.3  # before a chapter's first word: at any rate, more than a frame
_TAIL_SECONDS = 1.5


class Entry(NamedTuple):
    """A passage in the output."""

    spoken: SpokenPassage
    chapter: int
    file: Path
    start: float  # seconds into the file
    end: float


def lay_out(
    chapters: Mapping[int, Sequence[Passage]], speech: Iterator[SpokenPassage], mastering: Mastering, output: Output
) -> list[Entry]:
    """Hands each passage to `output` as soon as it is spoken. `speech` holds the chapters' passages, in order."""
    entries, rate = [], mastering.sample_rate
    for number, passages in chapters.items():
        placed, end = [], 0
        for spoken, placement in place(islice(speech, len(passages)), mastering, round(_LEAD_SECONDS * rate)):
            output.add(placement)
            placed.append((spoken, placement))
            end = placement.end + round(max(_TAIL_SECONDS, spoken.passage.pause) * rate)
        file, offset = output.end_chapter(number, -(-end // FRAME) * FRAME)
        entries += [
            Entry(each, number, file, (offset + at.start) / rate, (offset + at.end) / rate) for each, at in placed
        ]
    return entries


def place(
    speech: Iterable[SpokenPassage], mastering: Mastering, start: int
) -> Iterator[tuple[SpokenPassage, Placement]]:
    """One passage after another, with their pauses. The first is at sample `start`, or after the pause before it."""
    for spoken in speech:
        start += round(spoken.passage.lead * mastering.sample_rate)
        placement = Placement(spoken.audio, start, start + mastering.length_of(spoken.audio))
        yield spoken, placement
        start = placement.end + round(spoken.passage.pause * mastering.sample_rate)
