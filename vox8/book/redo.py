"""Finding the passages that `--redo` names, by a time in the last output or by their words."""

from collections.abc import Sequence

from vox8.book.passages import Passage
from vox8.book.work import Position
from vox8.errors import InvalidInput
from vox8.text.marks import pattern

_PLACE = pattern(r"(?:(\d{1,6})@)?(?:(\d{1,4}):)?(\d{1,6}):([0-5]?\d(?:\.\d+)?)")
_NOT_LETTERS = pattern(r"[^\p{L}\p{M}\p{N}]+|(?=[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}])")


def is_time(wanted: str) -> bool:
    return _PLACE.fullmatch(wanted) is not None


def key_at(wanted: str, timeline: Sequence[Position], in_one_file: bool) -> str:
    """The key of the passage at `[CHAPTER@][H:]M:S`. The silence after a passage belongs to it."""
    found = _PLACE.fullmatch(wanted)
    assert found
    chapter, seconds = found[1], 3600 * int(found[2] or 0) + 60 * int(found[3]) + float(found[4])
    if not timeline:
        raise InvalidInput(f"--redo {wanted} is a time in the last output, and this work folder has made none")
    if bool(chapter) == in_one_file and (chapter or timeline[0].chapter != timeline[-1].chapter):
        advice = "an M4B file takes a bare time, as in 1:02:03" if chapter else "name the chapter too, as in 3@12:05"
        raise InvalidInput(f"cannot place --redo {wanted}: {advice}")
    positions = [each for each in timeline if not chapter or each.chapter == int(chapter)]
    if not positions or seconds > positions[-1].end + 2:
        raise InvalidInput(f"--redo {wanted} is not within the last output")
    starts = [round(each.start, 3) for each in positions]
    # The first of those that start together: one that was left out has no length.
    return positions[
        starts.index(max((start for start in starts if start <= round(seconds, 3)), default=starts[0]))
    ].key


def passages_with(wanted: str, passages: Sequence[Passage]) -> list[Passage]:
    """Every passage that holds these words, or a part of them where they run from one into the next."""
    words, texts = _words(wanted), [_words(passage.text) for passage in passages]
    found = [passage for passage, text in zip(passages, texts, strict=True) if words.strip() and words in text]
    for at in range(len(passages) - 1) if words.strip() and not found else ():
        found += passages[at : at + 2] if words in texts[at] + texts[at + 1][1:] else []
    if not found:
        raise InvalidInput(f"--redo {wanted!r:.80} is neither words of the chosen chapters nor a time such as 12:05")
    return found


def _words(text: str) -> str:
    return f" {' '.join(_NOT_LETTERS.sub(' ', text.casefold()).split())} "
