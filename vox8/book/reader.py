"""From a file to a `Book`, by whichever reader suits it."""

from pathlib import Path

from vox8.book.document import MAX_TEXT_BYTES, Book, finished_chapters, one_line
from vox8.book.epub import MAX_UNPACKED_BYTES, read_epub
from vox8.book.markdown import read_markdown
from vox8.book.plain_text import read_plain_text
from vox8.errors import InvalidInput
from vox8.system.files import utf8_text

_MARKDOWN_SUFFIXES = (".md", ".markdown")
_OTHER_FORMATS = (".azw", ".azw3", ".doc", ".docx", ".fb2", ".htm", ".html", ".kfx", ".mobi", ".odt", ".pdf", ".rtf")


def read_book(path: Path, title: str = "") -> Book:
    """`title` replaces the book's own."""
    if path.is_dir():  # Apple Books keeps an EPUB unpacked.
        raise InvalidInput(f"{path} is a folder; if it is an unpacked EPUB, zip what is in it")
    if not path.is_file():
        raise InvalidInput(f"there is no file {path}")
    try:
        book = _read(path)
        book.title = title or book.title or one_line(path.stem)
        book.chapters = finished_chapters(book.chapters, book.title)
        if not book.chapters:
            raise InvalidInput("it has no text to speak, or only pictures of text")
    except InvalidInput as error:
        raise InvalidInput(f"cannot read {path}: {error}") from None
    return book


def _read(path: Path) -> Book:
    suffix, size = path.suffix.lower(), path.stat().st_size
    if suffix in _OTHER_FORMATS:
        raise InvalidInput("vox8 reads EPUB, Markdown and plain text; convert it to one of those")
    with path.open("rb") as file:
        is_epub = suffix == ".epub" or file.read(4) == b"PK\x03\x04"
        if size > (limit := MAX_UNPACKED_BYTES if is_epub else MAX_TEXT_BYTES):
            raise InvalidInput(f"it is too large: the limit is {limit >> 20:,} MiB")
        file.seek(0)
        if is_epub:
            return read_epub(file)
        text = utf8_text(file.read(), "it").replace("\r\n", "\n").replace("\r", "\n")
    return read_markdown(text) if suffix in _MARKDOWN_SUFFIXES else read_plain_text(text)
