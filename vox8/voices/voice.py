"""What a voice is, once it is ready for the model."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from vox8.errors import InvalidInput
from vox8.models.interface import ClipFeatures
from vox8.models.registry import AnySpeechOptions
from vox8.settings import SpeechOptions
from vox8.settings.pronunciations import parse_entries

RANDOM = "random"
DEFAULT = "default"

# OpenAI's names, which its clients send unasked. These are our own speakers, not imitations of theirs.
STOCK_VOICES = {
    "alloy": "a woman with an even, neutral voice",
    "ash": "a man with a clear, direct voice",
    "ballad": "a man with a gentle, melodic voice",
    "cedar": "a man with a relaxed, natural voice",
    "coral": "a woman with a warm, friendly voice",
    "echo": "a man with a calm, steady voice",
    "fable": "a man with an expressive storyteller's voice",
    "marin": "a woman with a fresh, natural voice",
    "nova": "a woman with a bright, lively voice",
    "onyx": "a man with a deep, firm voice",
    "sage": "a woman with a soft, thoughtful voice",
    "shimmer": "a woman with a light, airy voice",
    "verse": "a man with a lively, confident voice",
}

_NOT_SETTINGS = ("voice", "ref_text", "sample_rate")


class EncodedClip(NamedTuple):
    """A clip's features, with what was measured of its audio."""

    encoded: ClipFeatures
    seconds: float
    complete: bool  # as in `DecodedClip`
    ends_cleanly: bool
    pinned: bool = False  # It is no recording, but the speaker that a model drew from the voice's description.


@dataclass(frozen=True)
class Voice:
    """A clip or a description, with its transcript and its own settings."""

    name: str = ""
    clip: EncodedClip | None = None
    transcript: str = ""
    description: str = ""  # designs the speaker if there is no recording, and is only a label if there is one
    settings: Mapping[str, object] = field(default_factory=dict)  # `SpeechOptions` that a request may override

    @property
    def recording(self) -> EncodedClip | None:
        """The clip that the user gave, if any."""
        return None if self.clip is None or self.clip.pinned else self.clip


def checked_settings(settings: Mapping[str, object]) -> dict[str, object]:
    for name in _NOT_SETTINGS:
        if name in settings:
            raise InvalidInput(f"{name} cannot be one of a voice's settings")
    return AnySpeechOptions().updated(settings).model_dump(exclude_unset=True)


def given_options(options: Mapping[str, object]) -> dict[str, object]:
    """The options that were really given. Clients send an empty text, or null, for the default."""
    blank = ("voice", "ref_text", "instructions", "language", "pronunciations")
    return {
        name: os.fspath(value) if isinstance(value, Path) else value
        for name, value in options.items()
        if name not in blank or str(value or "").strip()
    }


def options_with(defaults: SpeechOptions, voice: Voice, given: Mapping[str, object]) -> SpeechOptions:
    """The request's options over the voice's settings, and those over the defaults. Pronunciations add up."""
    options = defaults.updated({**voice.settings, **given})
    if not options.pronunciations:
        return options
    lists = (defaults.pronunciations, voice.settings.get("pronunciations", ()), given.get("pronunciations", ()))
    return options.model_copy(update={"pronunciations": sum(map(parse_entries, lists), ())})
