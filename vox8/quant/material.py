"""What a model is given to say, and in whose voice, when it is calibrated."""

from collections.abc import Sequence
from typing import NamedTuple


class Clip(NamedTuple):
    audio: bytes  # a file's content
    transcript: str  # Without one, the clip serves as a reference only.


class Material(NamedTuple):
    texts: Sequence[str]
    clips: Sequence[Clip]
    max_patches: int  # of each take
