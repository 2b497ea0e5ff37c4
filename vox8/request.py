"""What a front asks of the engine, and what it is told of the result."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from vox8.system.allowed_paths import AllowedPaths


@dataclass(frozen=True)
class Request:
    text: str
    # `SpeechOptions` by name, typed or as text. They override the engine's defaults.
    options: Mapping[str, object] = field(default_factory=dict)
    # An audio file's bytes to clone, in place of the `voice` option.
    clip: bytes | None = None
    # The files that `voice` may name: any, none, or those on a list. Fronts that strangers can reach never allow all.
    allow_paths: bool | AllowedPaths = False
    # The caller plays nothing until the end, so any bad segment can still be redone.
    whole: bool = False


class Segment(NamedTuple):
    """A finished segment, as callers see it."""

    text: str
    start: float  # seconds into the output
    end: float


class Word(NamedTuple):
    """A word of the caller's text, with the marks that cling to it. In a script without spaces it is one character."""

    text: str  # as written, less any markup inside it
    start: int  # characters into the caller's whole text
    end: int
    spoken: str  # what the model got for it; for phonemes, the written word


class SpokenSegment(NamedTuple):
    """What the model got for a finished segment."""

    spoken: str
    language: str  # a code, or "" if it was not given and the words do not tell
    voice: str  # its name, or "" for a clip that has none
    words: tuple[Word, ...]
