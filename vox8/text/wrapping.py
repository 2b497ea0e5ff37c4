"""Undoing the hyphens and the widths of wrapped text."""

import gzip
import pkgutil
from bisect import bisect_left
from functools import cache

from vox8.text.marks import pattern

NARROWEST = 20  # characters: no text is taken to be wrapped more narrowly, until one of its lines shows that it is
FULL = 40  # A line this long may be wrapped even if others are longer, as in proportional type.

_LAST_WORD = pattern(r"(?r)[\p{L}\p{M}\p{N}'’-]+")
_FIRST_WORD = pattern(r"[\p{L}\p{M}\p{N}-]*")
# Parts of compounds that the English dictionary cannot tell.
_HEADS = "well|self|half|non|semi|mid|dix|vingt|peut|celui|celle|ceux|кто|что|где|как|из|кое"
_TAILS = "être|même|là|vous|nous|moi|toi|elle|ils|elles|то|нибудь|либо"
_COMPOUND = pattern(rf"(?i)(?:{_HEADS}|\p{{L}}|.*[\d-].*)\n.*|.*\n(?:{_TAILS}|.*-.*)|(.+)\n\1")
_SHORT_WORDS = ("up", "in", "on", "to", "by", "so", "no", "ex", "co", "of", "go", "do")
_CONJUNCTIONS = ("und", "oder", "bzw", "sowie", "and", "or", "och", "og", "eller")  # as in "Ein- und Ausgang"


def joins_hyphenated(before: str, after: str) -> str | None:
    """What follows the hyphen between two lines: "" or a space. None if the hyphen only breaks a word, and goes."""
    last, first = _LAST_WORD.match(before), _FIRST_WORD.match(after)
    head, tail = last[0] if last else "", first[0] if first else ""
    if tail in _CONJUNCTIONS and "-" not in head and (tail != "or" or head in ("pre", "short", "two")):
        return " "
    if head in ("A", "B", "AB", "O", "C", "D"):  # a blood type or a grade
        return " "
    capitals = head.isupper() and tail.isupper() and len(head) > 1
    if not (tail[:1].islower() or capitals) or (head.isupper() and not capitals):
        return ""
    if _is_english(head + tail):
        return None
    parts = all(_is_english(part) and (len(part) > 2 or part.lower() in _SHORT_WORDS) for part in (head, tail))
    return "" if parts or _COMPOUND.fullmatch(f"{head}\n{tail}") else None


def _is_english(word: str) -> bool:
    words, key = _dictionary(), f'"{word.lower()}"'.encode()

    def line_after(offset: int) -> bytes:
        start = words.find(b'"', words.find(b"\n", offset))
        return words[start : start + len(key)] if start >= 0 else b"\xff"

    return line_after(bisect_left(range(len(words)), key, key=line_after)) == key


@cache
def _dictionary() -> bytes:
    """pyspellchecker's English words: JSON with one sorted key on each line, searched as it is to spare parsing it."""
    return gzip.decompress(pkgutil.get_data("spellchecker", "resources/en.json.gz") or b"")
