"""Finds the headings in plain text, by their words and by the blank lines before them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from vox8.book.document import NUMBERED_HEADING, ROMAN_NUMERAL, Block
from vox8.text.marks import pattern

NUMERAL = rf"(?:{ROMAN_NUMERAL}|\d{{1,3}})"

_LONGEST_HEADING = 120  # characters
_NAMED_HEADING = pattern(r"(?i)(?:prologue|epilogue|preface|foreword|afterword|introduction|conclusion|appendix)\b")
_NUMERAL_HEADING = pattern(rf"{NUMERAL}\.?|{ROMAN_NUMERAL}\. +\P{{Ll}}+")
_NUMBERED_TITLE = pattern(rf"(?:\p{{Lu}}\p{{L}}+ )?{NUMERAL}(?:$|[.:—]| ?--|\n| +\p{{Lu}})")  # "ADVENTURE II. ..."
_BARE_NUMERAL = pattern(rf"{NUMERAL}\.?")
_PART = pattern(r"(?i)(?:book|part|volume|teil|buch|livre|partie|parte|libro|часть|книга)\b")
_RUNS_ON = pattern(r"[,;]| +\p{Ll}.*[.!?,;:\"”]$|\p{Han}.*[。！？，]")  # "Part two was better." is no heading.
_UNSPACED_BREAK = pattern(r"(?<=[\p{Han}\p{Hiragana}\p{Katakana}，。！？、])\n")


class Paragraph(NamedTuple):
    text: str  # with its line breaks
    is_set_off: bool  # by more blank lines than paragraphs have between them


def with_headings(paragraphs: Sequence[Paragraph]) -> list[Block]:
    """Marks the headings, and unwraps the rest. Titles with no number count only in a book that numbers none."""
    numbered = [each.text for each in paragraphs if _is_numbered_title(each)]
    has_numbers = len(numbered) > 1 or sum(_opens_chapter(each.text) for each in paragraphs) > 1
    has_sections = sum(not (_BARE_NUMERAL.fullmatch(text) or _PART.match(text)) for text in numbered) > 1
    blocks: list[Block] = []
    for at, paragraph in enumerate(paragraphs):
        text, is_inner = paragraph.text, 0 < at < len(paragraphs) - 1  # not the book's title, nor "THE END"
        if _is_numbered_title(paragraph) or (is_inner and not has_numbers and paragraph.is_set_off and _is_title(text)):
            blocks.append(Block(text, 1))
        elif has_sections and _BARE_NUMERAL.fullmatch(text):
            blocks.append(Block(text))
        elif is_inner and blocks and _is_bare(blocks[-1]) and _is_title(text) and not _is_heading(text):
            blocks[-1] = Block(f"{blocks[-1].text}\n{text}", 1)
        else:
            blocks += _split(text)
    return blocks


def is_numbered(text: str) -> bool:
    return bool(NUMBERED_HEADING.match(text) or _NUMBERED_TITLE.match(text))


def _is_numbered_title(paragraph: Paragraph) -> bool:
    text, lines = paragraph.text, paragraph.text.split("\n")
    if not paragraph.is_set_off or len(text) > _LONGEST_HEADING or len(lines) > 2 or not is_numbered(text):
        return False
    return (len(lines) == 1 and _is_heading(text)) or _is_subtitle(lines[-1])


def _is_bare(block: Block) -> bool:
    """Whether it is a heading with nothing but its number."""
    label = block.text.rstrip(".:")
    return bool(block.level and (NUMBERED_HEADING.fullmatch(label) or _BARE_NUMERAL.fullmatch(label)))


def _split(paragraph: str) -> Iterator[Block]:
    """A heading that has no blank line around it must follow a sentence's end."""
    lines = paragraph.split("\n")
    if len(lines) == 2 and _is_heading(lines[0]) and not _is_heading(lines[1]) and _is_subtitle(lines[1]):
        yield Block(paragraph, 1)
        return
    run: list[str] = []
    for line in lines:
        among_text = len(lines) > 1 and not NUMBERED_HEADING.match(line)
        if _is_heading(line) and not among_text and (not run or not run[-1][-1].islower()):
            yield from _unwrapped(run)
            yield Block(line, 1)
            run = []
        else:
            run.append(line)
    yield from _unwrapped(run)


def _unwrapped(lines: list[str]) -> Iterator[Block]:
    if lines:
        yield Block(_UNSPACED_BREAK.sub("", "\n".join(lines)).replace("\n", " "))


def _opens_chapter(paragraph: str) -> bool:
    """Whether it opens with a heading such as "Chapter 3"."""
    return bool(NUMBERED_HEADING.match(paragraph)) and _is_heading(paragraph.partition("\n")[0])


def _is_heading(line: str) -> bool:
    if len(line) > _LONGEST_HEADING or line[0].islower():
        return False
    opening = NUMBERED_HEADING.match(line) or _NAMED_HEADING.match(line)
    return not _RUNS_ON.match(line, opening.end()) if opening else _NUMERAL_HEADING.fullmatch(line) is not None


def _is_subtitle(line: str) -> bool:
    """Whether a line may be a title: it has no full stop, or most of its words have capitals."""
    words = line.split()
    return line[-1].isalnum() or 2 * sum(word[0].isupper() for word in words) > len(words)


def _is_title(text: str) -> bool:
    """Whether a paragraph is surely no sentence: it is short, and in capitals or with no mark at its end."""
    if len(text) > _LONGEST_HEADING or text.count("\n") > text.isupper() or not text[0].isupper():
        return False
    return text[-1].isalnum() or (text.isupper() and text[-1] == ".")
