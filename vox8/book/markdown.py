"""Reads a book in Markdown, by way of HTML."""

import contextlib

import yaml
from markdown_it import MarkdownIt

from vox8.book.document import Book, chapters_by_headings, one_line
from vox8.book.markup import page_blocks, parse_html
from vox8.text.marks import pattern

_FRONT_MATTER = pattern(r"(?s)---[ \t]*\n(.{0,8192}?)\n(?:---|\.\.\.)[ \t]*\n")
_FOOTNOTE = pattern(r"(?m)^\[\^[^\]\s]{1,40}\]:.*(?:\n+(?: {4}|\t).*)*|\[\^[^\]\s]{1,40}\]")  # a note, or its mark
_HEADING_ID = pattern(r"(?m)\{[#.-][^{}\n]{0,200}\}[ \t]*$")


def read_markdown(text: str) -> Book:
    fields: dict[str, str] = {}
    if front := _FRONT_MATTER.match(text):
        with contextlib.suppress(yaml.YAMLError, RecursionError):
            if isinstance(loaded := yaml.load(front[1], yaml.BaseLoader), dict):  # Every value stays text.
                fields, text = {name: _field(value) for name, value in loaded.items()}, text[front.end() :]
    html = (
        MarkdownIt("commonmark").enable(["table", "strikethrough"]).render(_HEADING_ID.sub("", _FOOTNOTE.sub("", text)))
    )
    blocks = page_blocks(parse_html(html, "its HTML"))
    is_titled = bool(blocks) and [block for block in blocks if block.level == 1] == blocks[:1]
    title = fields.get("title") or (one_line(blocks[0].text) if is_titled else "")
    language = fields.get("lang") or fields.get("language", "")
    return Book(title, chapters_by_headings(blocks), fields.get("author", ""), language)


def _field(value: object) -> str:
    return one_line(
        ", ".join(each for each in (value if isinstance(value, list) else [value]) if isinstance(each, str))
    )
