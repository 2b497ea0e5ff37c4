"""Choosing where a segment ends: at the strongest bound that leaves neither side too short."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

import regex

from vox8.text.abbreviations import is_sentence_stop
from vox8.text.duration import elapsed_seconds
from vox8.text.language import detect_language
from vox8.text.marks import BRACKETED, CLAUSE_MARK, CLOSER, SENTENCE_MARK, last_word, next_word, pattern
from vox8.text.traced import Swap, Traced
from vox8.text.vocabulary import CONNECTIVES, FUNCTION_WORDS, is_function_word

TINY_SECONDS = 1.0  # the model is unsteady on less

Ending = Literal["section", "paragraph", "turn", "sentence", "clause"]  # "turn": another voice follows
# By how a segment ends. It is added to the segment's own trailing silence.
GAP_SECONDS = {"clause": 0.0, "sentence": 0.12, "turn": 0.25, "paragraph": 0.4, "section": 0.9}

_UNBREAKABLE = pattern(
    rf"{BRACKETED}|\d(?:\d|[.,:/ \u00a0\u202f-](?=\d)){{1,40}}|\d \S|[\p{{Ps}}\p{{Pi}}\p{{Sc}}].|. ?[\p{{Sm}}*] ?."
)
_MARK = pattern(rf"(?:{CLAUSE_MARK}|{SENTENCE_MARK}| -| ?--)++{CLOSER}*+(?:(?= )|(?<!\p{{ASCII}})(?=\w)|(?<=--)(?=\w))")
_SPACE = pattern(r"[^ \u200b](?=[ \u200b])")
_WITHOUT_SPACES = [
    pattern(r".(?=但是|可是|然而|因为|所以|而且|并且|如果|虽然|或者|以及|然后|แต่|และ|เพราะ|หรือ)"),
    # Where a Japanese word, or a Thai, Lao or Burmese syllable, is sure to start.
    pattern(r"\p{Hiragana}(?=[\p{Han}\p{Katakana}])|[^เ-ไເ-ໄ](?=[เ-ไເ-ໄ])|[^\u1039](?=[က-အ](?!\u1037?[\u1039\u103a]))"),
    pattern(
        r"\X(?<![เ-ไເ-ໄ\u17d2\u1039和与及或])(?![\p{P}ะาๅະາーゃゅょっャュョッ])"
        r"(?!(?<=[\p{Latin}\p{Cyrillic}]) ?\w)"
    ),
    pattern(r"\X(?!\p{P})"),
]
_GENITIVES = ("of", "de", "del", "di", "do", "da", "van", "av", "af")


class Cut(NamedTuple):
    end: int
    ending: Ending


def choose_cut(pending: Traced, bounds: Sequence[Cut], limit: float, language: str) -> Cut | None:
    """None if the text is best spoken whole. `bounds` are the ends of its sentences, and `limit` is in seconds."""
    text, origins = pending.text, pending.origins
    elapsed = elapsed_seconds(text)
    total = elapsed[-1]
    if total <= limit and not bounds:
        return None
    tiny = min(TINY_SECONDS, limit / 3)
    earliest, third, latest = elapsed.searchsorted([tiny, limit / 3, min(limit, total - tiny)], "right").tolist()
    usable = [bound for bound in bounds if earliest <= bound.end <= latest]
    paragraph = next((bound for bound in usable if bound.ending == "paragraph"), None)
    if paragraph or total <= limit:
        return paragraph
    if usable:
        return usable[-1]
    language = language or detect_language(text[: latest + 100])
    spans = _UNBREAKABLE.finditer(text, 0, latest + 300)
    inside = {index for span in spans for index in range(span.start() + 1, span.end())}
    for end in _places(text, earliest, third, latest, language):
        in_swap = end < len(text) and isinstance(origins[end], Swap) and origins[end] is origins[end - 1]
        if end not in inside and not in_swap and (end > latest + 40 or may_end(text, end, language)):
            return Cut(end, "clause") if end < len(text) else None
    return None


def may_end(text: str, end: int, language: str) -> bool:
    """Whether a segment may end here: not on a conjunction, a preposition, an article or an abbreviation."""
    if text[end - 1] == ".":
        return bool(is_sentence_stop(text[: end - 1], next_word(text, end) or "0", language, False))
    word = last_word(text, end)
    return not is_function_word(word, language if language in FUNCTION_WORDS else "")


def _places(text: str, earliest: int, third: int, latest: int, language: str) -> Iterator[int]:
    """Where a sentence might be cut, from the best place to the worst."""

    def ends(kind: "regex.Pattern[str]", first: int = third) -> list[int]:
        found = kind.finditer(text, 0, latest + 4)
        return [end for each in found if first <= (end := each.end()) <= latest][::-1]

    yield from ends(_MARK)
    spaces, connectives = ends(_SPACE), CONNECTIVES.get(language, ())
    before_connective = [end for end in spaces if next_word(text, end) in connectives]
    # "Of" binds more tightly than the others.
    yield from sorted(before_connective, key=lambda end: next_word(text, end) in _GENITIVES)
    yield from spaces
    for kind in _WITHOUT_SPACES[:-1]:
        yield from ends(kind)
    yield from ends(_SPACE, earliest)
    yield from (found.end() for found in _SPACE.finditer(text, latest, latest + 40))
    yield from ends(_WITHOUT_SPACES[-1])
    yield from range(max(1, latest), len(text))  # past a span that is longer than a segment
