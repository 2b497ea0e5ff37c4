"""What the aligner's process is given, and what it answers."""

from typing import NamedTuple

from vox8.audio.pcm import Samples

DEFAULT_ALIGNER = "openai/whisper-base"

Span = tuple[float, float]  # a word's start and end, in seconds


class Clip(NamedTuple):
    """One segment's audio at the model's own tempo, and the words that it says."""

    samples: Samples
    sample_rate: int
    words: list[str]
    language: str
