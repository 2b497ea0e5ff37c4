"""A short text, such as a transcript or a style, as one line of plain words."""

from functools import lru_cache

from vox8.settings import SpeechOptions
from vox8.text.marks import pattern
from vox8.text.reader import Reader
from vox8.text.spoken import tidied
from vox8.text.stage import BREAKS, Edge
from vox8.text.styles import without_parentheses
from vox8.text.traced import Traced

_OPTIONS = SpeechOptions(code_blocks="read", actions="read")
_BREAK = pattern(rf"[{BREAKS}]")


@lru_cache(256)
def clean(text: str) -> str:
    reader = Reader(_OPTIONS)
    reader.write(text)
    line = "".join(piece.text for piece in iter(lambda: reader.read(Edge.END), None))
    return tidied(Traced.at(_BREAK.sub(" ", line), 0)).text


def bare_description(description: str) -> str:
    return clean(without_parentheses(description))
