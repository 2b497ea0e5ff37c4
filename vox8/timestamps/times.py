"""Times as callers see them."""

from typing import Any, NamedTuple


class TimedWord(NamedTuple):
    text: str  # as it was written
    start: float  # seconds into the output
    end: float
    text_start: int  # characters into the caller's whole text
    text_end: int


class TimedSegment(NamedTuple):
    text: str
    start: float
    end: float
    words: list[TimedWord]
    estimated: bool  # The words' times are spread by their lengths, and were not measured.

    def as_json(self) -> dict[str, Any]:
        return self._asdict() | {"words": [word._asdict() for word in self.words]}

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "TimedSegment":
        words = [TimedWord(*(word[name] for name in TimedWord._fields)) for word in fields["words"]]
        return cls(fields["text"], fields["start"], fields["end"], words, fields["estimated"])
