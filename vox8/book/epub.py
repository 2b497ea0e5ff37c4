"""Reads EPUB 2 and 3. Every name in a book is looked up in its archive, and nothing is unpacked to disk."""

import posixpath
import zipfile
import zlib
from collections.abc import Iterator
from itertools import pairwise
from typing import IO, NamedTuple
from unicodedata import normalize
from urllib.parse import unquote

from vox8.book.document import (
    MAX_TEXT_BYTES,
    Block,
    Book,
    Chapter,
    Cover,
    body_range,
    chapters_by_headings,
    one_line,
)
from vox8.book.markup import Element, page_blocks, parse_page, parse_xml, roles_of, tag_of, text_of
from vox8.errors import InvalidInput

MAX_UNPACKED_BYTES = 1 << 30
MAX_COVER_BYTES = 16 << 20

_PAGE_TYPES = ("html", "xml", "oeb1-document")  # how their media types end
_MOST_FALLBACKS = 8  # A chain of them may be a circle.
_ZIP_FAULTS = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, ValueError, OverflowError, OSError)


class _Item(NamedTuple):
    """A file in the package's manifest."""

    path: str
    media_type: str
    properties: list[str]
    fallback: str


def read_epub(file: IO[bytes]) -> Book:
    try:
        with zipfile.ZipFile(file) as archive:
            return _Package(_Archive(archive)).book()
    except _ZIP_FAULTS as error:
        raise InvalidInput(f"it is damaged, or was not downloaded to its end ({one_line(str(error))})") from None


class _Archive:
    """The ZIP file, behind the limits on size and the check for DRM."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self._archive, self._bytes_left = archive, MAX_TEXT_BYTES
        if sum(entry.file_size for entry in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise InvalidInput(f"it is too large: it unpacks to more than {MAX_UNPACKED_BYTES >> 20:,} MiB")
        # Books are often made on systems that ignore case, and that spell accents and flag UTF-8 in their own way.
        self._entries = {_loose(name): entry for entry in archive.infolist() for name in _spellings(entry)}
        self._entries |= {entry.filename: entry for entry in archive.infolist()}
        self._encrypted: set[zipfile.ZipInfo | None] = set()
        if self.find(listing := "META-INF/encryption.xml"):  # It also lists obfuscated fonts, which do no harm.
            references = _all(parse_xml(self.text(listing), listing), "cipherreference")
            self._encrypted = {self.find(_resolve("", each.get("URI", ""))[0]) for each in references}

    def find(self, path: str) -> zipfile.ZipInfo | None:
        return self._entries.get(path) or self._entries.get(_loose(path))

    def text(self, path: str) -> bytes:
        if not (entry := self.find(path)):
            raise InvalidInput(f"it is damaged: {path!r:.100} is not in it")
        self.check_text_size(entry.file_size)
        self._bytes_left -= entry.file_size
        return self.read(entry)

    def check_text_size(self, size: int) -> None:
        if size > self._bytes_left:
            raise InvalidInput(f"it is too large: its text unpacks to more than {MAX_TEXT_BYTES >> 20} MiB")

    def read(self, entry: zipfile.ZipInfo) -> bytes:
        if entry in self._encrypted or entry.flag_bits & 1:
            raise InvalidInput("it is protected by DRM or a password; vox8 reads only unprotected books")
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise InvalidInput(f"it is damaged: {entry.filename!r:.100} is packed in a way that EPUB forbids")
        with self._archive.open(entry) as file:
            return file.read(entry.file_size + 1)  # A bare `read` would inflate past the size that is claimed.


class _Package:
    """The package document: metadata, manifest and spine."""

    def __init__(self, archive: _Archive) -> None:
        if not archive.find(container := "META-INF/container.xml"):
            raise InvalidInput(f"it is a ZIP file but not an EPUB: it has no {container}")
        roots = [each.get("full-path", "") for each in _all(parse_xml(archive.text(container), container), "rootfile")]
        if not any(roots):
            raise InvalidInput(f"it is damaged: {container} names no package")
        self._path = _resolve("", next((root for root in roots if root.endswith(".opf")), roots[0]))[0]
        self._archive, self._root = archive, parse_xml(archive.text(self._path), self._path)
        self._items = {
            each.get("id", "").strip(): _Item(
                _resolve(self._path, each.get("href", ""))[0],
                each.get("media-type", "").partition(";")[0].strip(),
                each.get("properties", "").split(),
                each.get("fallback", ""),
            )
            for each in _all(self._root, "item")
        }

    def book(self) -> Book:
        book = Book(self._first("title"), self._chapters(), self._authors(), self._first("language"))
        if entry := self._cover_entry():
            book.cover = Cover.of(self._archive.read(entry)) if entry.file_size <= MAX_COVER_BYTES else None
            if not book.cover:
                book.notes.append(
                    f"the cover is left out: it is not a JPEG or PNG of up to {MAX_COVER_BYTES >> 20} MiB"
                )
        return book

    def _first(self, tag: str) -> str:
        return next((one_line(each.text) for each in _all(self._root, tag) if each.text), "")

    def _authors(self) -> str:
        roles = {
            each.get("refines", "").removeprefix("#"): (each.text or "").strip()
            for each in _all(self._root, "meta")
            if each.get("property") == "role"
        }
        creators = list(_all(self._root, "creator"))
        role = "{http://www.idpf.org/2007/opf}role"
        authors = [each for each in creators if each.get(role, roles.get(each.get("id"), "aut")) == "aut"]
        return one_line(", ".join(map(text_of, authors or creators)))

    def _cover_entry(self) -> zipfile.ZipInfo | None:
        named = (
            self._items.get(each.get("content")) for each in _all(self._root, "meta") if each.get("name") == "cover"
        )
        covers = [*(item for item in self._items.values() if "cover-image" in item.properties), *filter(None, named)]
        return self._archive.find(covers[0].path) if covers else None

    def _spine(self) -> list[str]:
        """The pages in reading order, less the navigation and those that only links lead to."""
        references = list(_all(self._root, "itemref"))
        paths = []
        for reference in [each for each in references if each.get("linear", "").strip() != "no"] or references:
            if not (item := self._items.get(name := reference.get("idref", "").strip())):
                raise InvalidInput(f"it is damaged: its spine names {name!r:.100}, which its manifest lacks")
            for _ in range(_MOST_FALLBACKS):
                item = item if item.media_type.endswith(_PAGE_TYPES) else self._items.get(item.fallback, item)
            if item.media_type.endswith(_PAGE_TYPES):
                paths.append(item.path)
        guides = (each.get("href", "") for each in _all(self._root, "reference") if each.get("type") == "toc")
        navigation = {path for path, anchor in (_resolve(self._path, href) for href in guides) if not anchor}
        navigation |= {item.path for item in self._items.values() if "nav" in item.properties}
        return list(dict.fromkeys([path for path in paths if path not in navigation] or paths))

    def _contents(self) -> Iterator[tuple[tuple[str, str], str]]:
        """Each entry's page, anchor and title, from EPUB 3's navigation document or else EPUB 2's NCX."""
        present = [item for item in self._items.values() if self._archive.find(item.path)]
        if nav := next((item.path for item in present if "nav" in item.properties), None):
            lists = list(_all(parse_page(self._archive.text(nav), nav), "nav"))
            for toc in ([each for each in lists if "toc" in roles_of(each)] or lists)[:1]:
                yield from ((_resolve(nav, link.get("href", "")), text_of(link)) for link in _all(toc, "a"))
        elif ncx := next((item.path for item in present if item.media_type == "application/x-dtbncx+xml"), None):
            for point in _all(parse_page(self._archive.text(ncx), ncx), "navpoint"):
                label, content = (next(_all(point, name), None) for name in ("navlabel", "content"))
                if label is not None and content is not None:
                    yield _resolve(ncx, content.get("src", "")), text_of(label)

    def _chapters(self) -> list[Chapter]:
        spine = self._spine()
        self._archive.check_text_size(sum(entry.file_size for entry in map(self._archive.find, spine) if entry))
        titles: dict[str, dict[str, str]] = {}
        for (path, anchor), title in self._contents():
            titles.setdefault(_loose(path), {})[anchor] = title  # Of a part and its first chapter, the latter stays.
        pages = [(path, page_blocks(parse_page(self._archive.text(path), path))) for path in spine]
        return _chapters(pages, titles)


def _chapters(pages: list[tuple[str, list[Block]]], titles: dict[str, dict[str, str]]) -> list[Chapter]:
    """Cuts where the contents point, and at a page that they miss if it opens with a heading.

    `titles` are by page and anchor. Where they name one place at most, the headings decide, or else the pages.
    """
    blocks = [block for _, page in pages for block in page]
    inner = body_range(blocks)
    starts: dict[int, str] = {}  # by index into `blocks`
    tops: list[int] = []
    index = 0
    for path, page in pages:
        places = {anchor: at for at, block in enumerate(page, index) for anchor in block.anchors}
        for anchor, title in titles.get(_loose(path), {}).items():
            if anchor in places or not anchor:
                starts[places.get(anchor, index)] = title
            else:  # A broken link means the page.
                starts.setdefault(index, title)
        tops += [index] if page else []
        index += len(page)
    starts = {at: title for at, title in starts.items() if at in inner}
    if len(starts) < 2 and len(by_headings := chapters_by_headings(blocks[inner.start : inner.stop])) > 1:
        return by_headings
    starts = {top: "" for top in tops if top in inner and (blocks[top].level or not starts)} | starts
    edges = sorted({inner.start, *starts, inner.stop})
    return [Chapter(starts.get(start, ""), blocks[start:end]) for start, end in pairwise(edges)]


def _all(root: Element, tag: str) -> Iterator[Element]:
    """The elements with this tag, in any namespace and case."""
    return (each for each in root.iter() if tag_of(each) == tag)


def _resolve(base: str, href: str) -> tuple[str, str]:
    """A link's path within the archive, and its anchor."""
    path, _, anchor = href.strip().partition("#")
    joined = posixpath.join(posixpath.dirname(base), unquote(path)) if path else base
    return posixpath.normpath(joined).lstrip("/"), unquote(anchor)


def _loose(path: str) -> str:
    return normalize("NFC", path.replace("\\", "/")).casefold()


def _spellings(entry: zipfile.ZipInfo) -> tuple[str, str]:
    """The name as Python read it, and as UTF-8 that was not flagged as such."""
    return entry.filename, entry.filename.encode("cp437", "replace").decode(errors="replace")
