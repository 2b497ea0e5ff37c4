"""Reads a book in plain text, laid out as Project Gutenberg does it or with a paragraph on each line."""

from collections.abc import Iterator
from statistics import median_low

from vox8.book.document import Block, Book, body_range, chapters_by_headings, one_line
from vox8.book.plain_contents import without_heading_runs, without_tables
from vox8.book.plain_headings import Paragraph, with_headings
from vox8.text.marks import pattern

_WIDEST_WRAPPED_LINE = 100  # characters
_SET_OFF = 2  # blank lines more than usual. Project Gutenberg has four before a chapter, and two before a section.
_BLANK_LINES = pattern(r"\n((?:[^\S\n]*\n)+)")
_HEADER_FIELD = pattern(r"(?m)^(Title|Author|Language): +(.+(?:\n +\S.*)*)")
# A picture and its caption, a footnote, a page number or a note mark.
_NOT_READ = pattern(
    r"\[(?:Illustration|Footnote|Sidenote)(?:[^\[\]]|\[[^\[\]]*+\]){0,4000}+\]|\[(?:Pg|Page) ?\w{1,6}\]"
    r"|\[(?:\d{1,4}|[A-Z*])\](?<=\S\[\w*\*?\])|\{\d{1,4}\}"
)
_REMOVED = "\0"  # in their place, so that the blank lines around them do not add up
_ITALICS = pattern(r"(?<![\p{L}\p{N}])_+|_+(?![\p{L}\p{N}])")


def read_plain_text(text: str) -> Book:
    text = text.replace("\u00a0", " ")
    paragraphs = _paragraphs(text)
    body = body_range([Block(each.text) for each in paragraphs])
    header = dict(_HEADER_FIELD.findall(text[:4096])) if body.start else {}
    blocks = without_heading_runs(with_headings(without_tables(paragraphs[body.start : body.stop])))
    title, author, language = (one_line(header.get(name, "")) for name in ("Title", "Author", "Language"))
    return Book(title, chapters_by_headings(blocks), author, language)


def _paragraphs(text: str) -> list[Paragraph]:
    found = list(_with_blank_lines(_NOT_READ.sub(_REMOVED, text)))
    usual = max(1, median_low([blank for _, blank in found] or [1]))
    return [Paragraph(words, not at or blank >= usual + _SET_OFF) for at, (words, blank) in enumerate(found)]


def _with_blank_lines(text: str) -> Iterator[tuple[str, int]]:
    """Each paragraph, with the blank lines before it. Lines that are too long to have been wrapped are paragraphs."""
    pieces, blank = ["", *_BLANK_LINES.split(text)], 0
    for before, stretch in zip(pieces[::2], pieces[1::2], strict=True):
        blank = max(blank, before.count("\n"))
        lines = [_ITALICS.sub("", line).strip() for line in stretch.replace(_REMOVED, "").split("\n")]
        is_wrapped = all(len(line) <= _WIDEST_WRAPPED_LINE for line in lines)
        for paragraph in filter(None, ["\n".join(filter(None, lines))] if is_wrapped else lines):
            yield paragraph, blank
            blank = 0
