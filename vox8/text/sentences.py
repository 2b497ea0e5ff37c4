"""Finding where a sentence ends, in text that may still be arriving."""

from typing import Literal, NamedTuple

from vox8.text.duration import expected_seconds
from vox8.text.marks import ABBREVIATION_STOP, BRACKETED, CLOSER, SENTENCE_MARK, pattern
from vox8.text.tags import PAUSE_TAG

_LONGEST = 1000  # characters: a longer sentence comes in parts
WINDOW = _LONGEST + 700  # enough to see the end of any span that starts within a part
_WRAPPED_LINE_SECONDS = 2.5  # a shorter line was broken on purpose

_CANDIDATE = pattern(
    r"(?=[^\p{L}\p{N} ,]| [\p{Thai}\p{Lao}])"  # skips ahead quickly
    rf"(?:(?P<pause>{PAUSE_TAG})|(?P<span>{BRACKETED}|{ABBREVIATION_STOP})|(?P<mark>{SENTENCE_MARK}++{CLOSER}*+)|"
    r"(?P<line>\n\s*+)|(?P<space>(?<=[\p{Thai}\p{Lao}]) (?=[[\p{Thai}\p{Lao}]--[ๆฯໆ\d]])))"
)
_BLOCK = pattern(r"\s*+(?:[-*+•]\s|[#|]|```|~~~|\d{1,3}[.)]\s|[-=*_]{3})")
_LONGEST_BLOCK_MARK = 5
_NEXT_CHARACTER = pattern(r"\s*+(.)")
_LAST_SPACE = pattern(r"(?r)(?<=\D)\s")
_SPAN = pattern(BRACKETED)


class Bound(NamedTuple):
    end: int
    # "line": a heading, a list item or a paragraph ends, maybe with no mark. "pause": the text is one pause tag.
    kind: Literal["sentence", "line", "pause", "part"]


def first_bound(text: str, finished: bool) -> Bound | None:
    """Where the first sentence of `text` ends, or None if only more text can tell. White space goes with the next."""
    finished, full, text = finished and len(text) <= WINDOW, len(text) >= WINDOW, text[:WINDOW]
    start = len(text) - len(text.lstrip())
    for found in _CANDIDATE.finditer(text, start):
        kind, end = found.lastgroup, found.end()
        if found.start() > _LONGEST:
            break
        if kind == "pause":
            return Bound(end, "pause") if found.start() == start else Bound(found.start(), "sentence")
        if kind == "space":
            return Bound(found.start(), "sentence")
        if kind == "line":
            paragraph = found[0].count("\n") > 1
            if not (paragraph or finished or len(text) - end >= _LONGEST_BLOCK_MARK):
                break
            if paragraph or _ends_line(text[: found.start()].rpartition("\n")[2], text[end:]):
                return Bound(found.start(), "line")
        if kind == "mark":
            following = _NEXT_CHARACTER.match(text, end)
            if following and following[1] == "»" and following.end() == len(text) and not finished:
                break
            if following and _ends_sentence(text[start], found[0], following[0]):
                return Bound(end, "sentence")
    if finished and len(text) < WINDOW:
        return Bound(len(text), "sentence")
    return Bound(_end_of_part(text), "part") if full else None


def _ends_line(line: str, following: str) -> bool:
    if _BLOCK.match(following):
        return True
    deliberate = _BLOCK.match(line) or expected_seconds(line) < _WRAPPED_LINE_SECONDS
    return line.lstrip().startswith(("#", "```")) or bool(deliberate and not following[:1].islower())


def _ends_sentence(first: str, mark: str, following: str) -> bool:
    if mark[0] not in ".!?…．":
        return True
    if not following[0].isspace():  # as in 3.14, example.com and "Yes!", she said
        return mark[0] != "." and following.isalpha() and not following.isascii()
    return "\n" in following or first.islower() or not following[-1].islower()


def _end_of_part(text: str) -> int:
    space = _LAST_SPACE.search(text, _LONGEST // 2, _LONGEST)
    index = space.start() if space else _LONGEST
    return next((span.end() for span in _SPAN.finditer(text) if span.start() < index < span.end()), index)
