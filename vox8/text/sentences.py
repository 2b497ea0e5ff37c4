"""Finding where a sentence ends, in text that may still be arriving."""

from typing import Literal, NamedTuple

from vox8.text.abbreviations import is_sentence_stop
from vox8.text.marks import BRACKETED, CLOSER, EMOJI, SENTENCE_MARK, pattern
from vox8.text.stage import BREAKS, Edge
from vox8.text.tags import PAUSE_TAG, VOICE_TAG

_LONG = 200  # characters: a sentence that goes on comes in parts, from its next clause mark
_LONGEST = 400  # and past this, from a space
_WINDOW = _LONGEST + 300  # enough to see the end of any tag that starts within a part

_CANDIDATE = pattern(
    r"(?=[^\p{L}\p{N} ]| [\p{Thai}\p{Lao}])"  # skips ahead quickly
    rf"(?:(?P<stop>[{BREAKS}])|(?P<tag>{PAUSE_TAG}|{VOICE_TAG})|(?P<span>{BRACKETED})"
    rf"|(?P<mark>[{SENTENCE_MARK}❗❓]++\ufe0f?{CLOSER}*+)|(?P<clause>(?<!\d)[,;:]{CLOSER}*+(?= )|[，；：、،](?!\d))"
    r"|(?P<space>(?<=[\p{Thai}\p{Lao}]) (?=[[\p{Thai}\p{Lao}]--[ๆฯໆ\d]])))"
)
_NEXT_WORD = pattern(rf"([\s--\n]*+)([{BREAKS}]|[^\s{BREAKS}]{{0,40}})")
_RUNS_ON = pattern(  # as in "Hello world.Please listen", but not System.Console.Write
    rf"""(?<=(?<![^\s("“])\p{{L}}\p{{Ll}}+[.!?])\p{{Lu}}['’]?\p{{Ll}}[\p{{Ll}}'’]*+[.,!?:;]*+(?![^\s{BREAKS}])"""
)
_OPEN_QUOTE = pattern(r"(?r)[「『“（][^」』”）]*")
_EMOJI = pattern(EMOJI)
_LAST_SPACE = pattern(r"(?r)(?<=\D)\s")
_SPAN = pattern(BRACKETED)


class Bound(NamedTuple):
    end: int
    kind: Literal["sentence", "part"]


def first_bound(text: str, edge: Edge, language: str, tags: bool) -> Bound | None:
    """Where the first sentence of `text` ends, or None if only more text can tell. It opens with no break or tag."""
    full, text = len(text) >= _WINDOW, text[:_WINDOW]
    for found in _CANDIDATE.finditer(text):
        kind, (start, end) = found.lastgroup, found.span()
        if start > _LONGEST:
            break
        if kind in ("stop", "space") or (kind == "tag" and tags):
            return Bound(start, "sentence")
        if kind == "clause" and start > _LONG and end < len(text):
            return Bound(end, "part")
        if kind == "mark":
            ends = _ends_sentence(text, start, end, Edge.FLUSH if full else edge, language)
            if ends is None:
                return None
            if ends:
                return Bound(end, "sentence")
    if full or (edge >= Edge.FLUSH and len(text) > _LONGEST):
        return Bound(_end_of_part(text), "part")
    return Bound(len(text), "sentence") if edge >= Edge.FLUSH else None


def first_clause(text: str, earliest: int) -> int:
    """Where the first clause that holds text[earliest] ends, or 0."""
    for found in _CANDIDATE.finditer(text):
        if found.lastgroup in ("stop", "tag"):
            break
        if found.lastgroup == "clause" and found.end() > earliest:
            return found.end()
    return 0


def _ends_sentence(text: str, start: int, end: int, edge: Edge, language: str) -> bool | None:
    """Whether the mark at text[start:end] does. None if only more text can tell."""
    mark, following = text[start:end], _NEXT_WORD.match(text, end)
    assert following is not None
    space, word = following.groups()
    if end == len(text) and edge >= Edge.FLUSH:
        return True
    if mark[0] not in ".!?…．":
        return True if end < len(text) or edge or not _OPEN_QUOTE.match(text, 0, end) else None
    if word[:1] and word[0] in BREAKS:
        return True
    complete = following.end() < len(text) or bool(edge)
    if word and not space:  # as in 3.14, example.com and "Yes!", she said
        if _EMOJI.match(word) or word[0] == "[" or (mark[0] != "." and word[0].isalpha() and not word[0].isascii()):
            return True
        if not word[0].isupper():
            return False
        runs_on = _RUNS_ON.match(text, end) and is_sentence_stop(text[:start], word, language, True)
        return bool(runs_on) if complete else None
    if not (space or edge) or (word == "»" and not complete):
        return None
    if word[:1].islower() and not text[0].islower():
        return False
    if mark.startswith(".") and not mark.startswith(".."):
        stop = is_sentence_stop(text[:start], word if complete else "", language, bool(edge))
        if not stop:
            return stop
    # A quotation, an aside or an ellipsis may go on in lower case, and in French a closing quote follows a space.
    doubtful = mark[-1] not in ".!?" or mark.startswith("..") or text.count("«", 0, end) > text.count("»", 0, end)
    return None if doubtful and not (word or edge) else True


def _end_of_part(text: str) -> int:
    space = _LAST_SPACE.search(text, _LONG, _LONGEST)
    index = space.start() if space else _LONGEST
    return next((span.end() for span in _SPAN.finditer(text) if span.start() < index < span.end()), index)
