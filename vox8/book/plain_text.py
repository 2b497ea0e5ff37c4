"""Reads a book in plain text, laid out as Project Gutenberg does it or with a paragraph on each line."""

from collections.abc import Iterator, Sequence

from vox8.book.document import (
    NUMBERED_HEADING,
    ROMAN_NUMERAL,
    Block,
    Book,
    body_range,
    chapters_by_headings,
    is_contents_heading,
    one_line,
)
from vox8.text.marks import pattern

_LONGEST_HEADING = 120  # characters
_WIDEST_WRAPPED_LINE = 100
_CONTENTS_WITHIN = 100  # paragraphs of the start
_BLANK_LINES = pattern(r"\n(?:[^\S\n]*\n)+")
_HEADER_FIELD = pattern(r"(?m)^(Title|Author|Language): +(.+(?:\n +\S.*)*)")
_NAMED_HEADING = pattern(r"(?i)(?:prologue|epilogue|preface|foreword|afterword|introduction|conclusion|appendix)\b")
_NUMERAL_HEADING = pattern(rf"(?:{ROMAN_NUMERAL}|\d{{1,3}})\.?|{ROMAN_NUMERAL}\. +\P{{Ll}}+")
_RUNS_ON = pattern(r"[,;]| +\p{Ll}.*[.!?,;:\"”]$|\p{Han}.*[。！？，]")  # "Part two was better." is no heading.
# A picture and its caption, a footnote, a page number or a note mark.
_NOT_READ = pattern(
    r"\[(?:Illustration|Footnote|Sidenote)(?:[^\[\]]|\[[^\[\]]*+\]){0,4000}+\]|\[(?:Pg|Page) ?\w{1,6}\]"
    r"|\[(?:\d{1,4}|[A-Z*])\](?<=\S\[\w*\*?\])|\{\d{1,4}\}"
)
_ITALICS = pattern(r"(?<![\p{L}\p{N}])_+|_+(?![\p{L}\p{N}])")
_UNSPACED_BREAK = pattern(r"(?<=[\p{Han}\p{Hiragana}\p{Katakana}，。！？、])\n")
_WORD = pattern(r"\w+")


def read_plain_text(text: str) -> Book:
    text = text.replace("\u00a0", " ")
    blocks = [Block(paragraph) for paragraph in _paragraphs(_NOT_READ.sub("", text))]
    body = body_range(blocks)
    header = dict(_HEADER_FIELD.findall(text[:4096])) if body.start else {}
    blocks = _without_contents(list(_with_headings(blocks[body.start : body.stop])))
    title, author, language = (one_line(header.get(name, "")) for name in ("Title", "Author", "Language"))
    return Book(title, chapters_by_headings(blocks), author, language)


def _paragraphs(text: str) -> Iterator[str]:
    """A line break ends a paragraph where the lines are too long to have been wrapped."""
    for stretch in _BLANK_LINES.split(text):
        lines = list(filter(None, (_ITALICS.sub("", line).strip() for line in stretch.split("\n"))))
        if any(len(line) > _WIDEST_WRAPPED_LINE for line in lines):
            yield from lines
        elif lines:
            yield "\n".join(lines)


def _with_headings(paragraphs: Sequence[Block]) -> Iterator[Block]:
    """Marks the headings, and unwraps the rest. One that has no blank line around it must follow a sentence's end."""
    for paragraph in paragraphs:
        lines = paragraph.text.split("\n")
        if len(lines) == 2 and _is_heading(lines[0]) and not _is_heading(lines[1]) and _is_subtitle(lines[1]):
            yield Block(paragraph.text, 1)
            continue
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


def _is_heading(line: str) -> bool:
    if len(line) > _LONGEST_HEADING or line[0].islower():
        return False
    opening = NUMBERED_HEADING.match(line) or _NAMED_HEADING.match(line)
    return not _RUNS_ON.match(line, opening.end()) if opening else _NUMERAL_HEADING.fullmatch(line) is not None


def _is_subtitle(line: str) -> bool:
    """Whether a line reads as a title: it has no full stop, or most of its words have capitals."""
    words = line.split()
    return line[-1].isalnum() or 2 * sum(word[0].isupper() for word in words) > len(words)


def _without_contents(blocks: list[Block]) -> list[Block]:
    """Leaves out a table of contents: a run of headings near the start, each of which comes again later."""
    last = {_label(block): at for at, block in enumerate(blocks) if block.level}
    for start, first in enumerate(blocks[:_CONTENTS_WITHIN]):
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
