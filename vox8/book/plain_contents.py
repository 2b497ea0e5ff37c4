"""Leaves the tables of contents and of illustrations out of plain text. In doubt, the words stay."""

from collections.abc import Sequence

from vox8.book.document import NUMBERED_HEADING, Block, is_contents_heading
from vox8.book.plain_headings import NUMERAL, Paragraph, is_numbered
from vox8.text.marks import pattern

_WITHIN = 100  # paragraphs of the start
_LONGEST_TABLE = 1000  # paragraphs
_LONGEST_ENTRY = 80  # characters
_ENTRIES_A_SENTENCE = 10
_ILLUSTRATIONS = pattern(r"(?i)(?:list of )?illustrations\W*")
_NUMBERED_ENTRY = pattern(rf"(?mi)^{NUMERAL}\.? +(.+)")
_RUNS_ON = pattern(r"(?m)^\p{Ll}|[,;]$")
_SENTENCE_END = pattern(r"(?r)\p{Sentence_Terminal}[\"'”’]?$")
_WORD = pattern(r"\w+")


def without_tables(paragraphs: Sequence[Paragraph]) -> list[Paragraph]:
    """Leaves out what is plainly a table: by its heading, or as a numbered list of titles that come again."""
    kept: list[Paragraph] = []
    at = 0
    while at < len(paragraphs) and len(kept) < _WITHIN:
        text = paragraphs[at].text
        if (is_contents_heading(text) or _ILLUSTRATIONS.fullmatch(text)) and (end := _table_end(paragraphs, at + 1)):
            at = end
        else:
            kept.append(paragraphs[at])
            at += 1
    titles = [each.text.casefold() for each in paragraphs if each.is_set_off and each.text.count("\n") < 2]
    return [*(each for each in kept if not _lists(each.text, titles)), *paragraphs[at:]]


def _lists(text: str, titles: Sequence[str]) -> bool:
    entries = _NUMBERED_ENTRY.findall(text.casefold())
    is_list = len(entries) == text.count("\n") + 1 > 2
    return is_list and all(any(title.endswith(entry) for title in titles) for entry in entries[:3])


def _table_end(paragraphs: Sequence[Paragraph], start: int) -> int | None:
    """The next paragraph that is set off, if only entries come before it. In a long table a few read as sentences."""
    sentences = 0
    for at in range(start, min(len(paragraphs), start + _LONGEST_TABLE)):
        if at > start and paragraphs[at].is_set_off:
            return at if sentences * _ENTRIES_A_SENTENCE < at - start else None
        if not _is_entry(text := paragraphs[at].text):
            sentences += 1
            if "\n" in text or len(text) > _LONGEST_ENTRY:
                break
    return None


def _is_entry(text: str) -> bool:
    words = _WORD.findall(text[:1000])
    has_capitals = len(words) > 1 and 2 * sum(not word[0].islower() for word in words) >= len(words)
    is_sentence = bool(words and _SENTENCE_END.search(text)) and not has_capitals
    return is_numbered(text) or not (is_sentence or _RUNS_ON.search(text))


def without_heading_runs(blocks: list[Block]) -> list[Block]:
    """Leaves out a table that is not set off: a run of headings near the start, each of which comes again later."""
    last = {_label(block): at for at, block in enumerate(blocks) if block.level}
    for start, first in enumerate(blocks[:_WITHIN]):
        if first.level:
            end, seen = start, set()
            while end < len(blocks) and blocks[end].level and last[label := _label(blocks[end])] > end:
                if label in seen and label == _label(first):  # the body's own first heading
                    break
                seen.add(label)
                end += 1
            titled = start and is_contents_heading(blocks[start - 1].text)
            if end - start >= (1 if titled else 3) or (end - start == 2 and blocks[end].level):
                return blocks[:start] + blocks[end:]
    return blocks


def _label(heading: Block) -> str:
    """A heading's word and number, which the contents may follow with another title or a page."""
    opening = NUMBERED_HEADING.match(heading.text) or _WORD.search(heading.text)
    return " ".join(opening[0].casefold().split()) if opening else ""
