"""Choosing where a segment ends: at the strongest bound that leaves neither side too short."""

from collections.abc import Iterator, Sequence
from typing import Literal, NamedTuple

from vox8.text.duration import elapsed_seconds
from vox8.text.marks import ABBREVIATION_STOP, BRACKETED, CLAUSE_MARK, CLOSER, SENTENCE_MARK, pattern

TINY_SECONDS = 1.0  # the model is unsteady on less

Ending = Literal["section", "paragraph", "turn", "sentence", "clause"]

_UNBREAKABLE = pattern(
    rf"{BRACKETED}|\d(?:\d|[.,:/ \u00a0\u202f-](?=\d)){{1,40}}|.(?:{ABBREVIATION_STOP} ?.){{1,6}}|[\p{{Ps}}\p{{Pi}}]."
)
# Each matches up to a place to cut, from the best kind to the worst.
_INSIDE_A_SENTENCE = [
    pattern(rf"(?:{CLAUSE_MARK}|{SENTENCE_MARK})++{CLOSER}*+(?:(?= )|(?<!\p{{ASCII}})(?=\w))"),
    pattern(r"[^ \u200b](?=[ \u200b])"),
    # Without spaces: where a Japanese word, or a Thai, Lao or Burmese syllable, is sure to start.
    pattern(r"\p{Hiragana}(?=[\p{Han}\p{Katakana}])|[^เ-ไເ-ໄ](?=[เ-ไເ-ໄ])|[^\u1039](?=[က-အ](?!\u1037?[\u1039\u103a]))"),
    pattern(r"\X(?<![เ-ไເ-ໄ\u17d2\u1039])(?![\p{P}ะาๅະາーゃゅょっャュョッ])"),
]


class Cut(NamedTuple):
    end: int
    ending: Ending


def choose_cut(text: str, bounds: Sequence[Cut], limit: float) -> Cut | None:
    """None if `text` is best spoken whole. `bounds` are the ends of its sentences, and `limit` is in seconds."""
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
    inside = {index for span in _UNBREAKABLE.finditer(text) for index in range(span.start() + 1, span.end())}
    end = next((end for end in _places(text, third, latest) if end not in inside), len(text))
    return Cut(end, "clause") if end < len(text) else None


def _places(text: str, earliest: int, latest: int) -> Iterator[int]:
    for kind in _INSIDE_A_SENTENCE:
        ends = [found.end() for found in kind.finditer(text, 0, latest + 4)]
        yield from (end for end in reversed(ends) if earliest <= end <= latest)
    yield from range(latest, len(text))  # past a span that is longer than a segment
