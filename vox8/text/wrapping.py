"""Undoing the hyphens and the widths of wrapped text."""

from vox8.text.marks import pattern

NARROWEST, WIDEST = 40, 120  # characters: the widths at which text is taken to be wrapped

_LAST_WORD = pattern(r"(?r)[\p{L}\p{M}\p{N}'’-]+")
_FIRST_WORD = pattern(r"[\p{L}\p{M}\p{N}-]*")
# Without a dictionary, these are how a compound's own hyphen is told from one that breaks a word.
_HEADS = (
    "well|self|half|all|ill|non|ex|semi|high|low|long|short|full|old|good|bad|best|first|second|third|so|far|much|two|"
    "three|four|five|six|seven|eight|nine|twenty|thirty|forty|fifty|sixty|seventy|eighty|ninety|great|cross|open|"
    "real|world|middle|dix|vingt|peut|est|au|celui|celle|ceux|кто|что|где|как|из|кое"
)
_TAILS = (
    "known|based|like|free|made|looking|minded|hearted|haired|eyed|shaped|sized|fashioned|room|term|time|up|off|old|"
    "year|friendly|class|level|scale|hand|être|même|là|vous|nous|moi|toi|elle|ils|elles|il|je|то|нибудь|либо"
)
_COMPOUND = pattern(rf"(?i)(?:{_HEADS}|\p{{L}}|.*[\d-].*)\n.*|.*\n(?:{_TAILS}|.*-.*)|(.+)\n\1")
_SUFFIX = pattern(r"ing|e[dnrs]|est|ly|ness|ment|teen|th|ty|ish|ows?|owed")
_CONJUNCTIONS = ("und", "oder", "bzw", "sowie", "and", "or", "och", "og", "eller")  # as in "Ein- und Ausgang"


def joins_hyphenated(before: str, after: str) -> str | None:
    """What follows the hyphen between two lines: "" or a space. None if the hyphen only breaks a word, and goes."""
    last, first = _LAST_WORD.match(before), _FIRST_WORD.match(after)
    head, tail = last[0] if last else "", first[0] if first else ""
    if tail in _CONJUNCTIONS and "-" not in head and (tail != "or" or head in ("pre", "short", "two")):
        return " "
    capitals = head.isupper() and tail.isupper() and len(head) > 1
    if not (tail[:1].islower() or capitals) or (head.isupper() and not capitals):
        return ""
    return "" if _COMPOUND.fullmatch(f"{head}\n{tail}") and not _SUFFIX.fullmatch(tail) else None
