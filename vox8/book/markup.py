"""XML and HTML from a book, parsed without opening anything else, and the blocks of text that a page holds."""

import codecs
from html.entities import html5
from typing import Any

from lxml import etree

from vox8.book.document import SCENE_BREAK, Block
from vox8.errors import InvalidInput
from vox8.text.marks import is_speakable, pattern

Element = Any  # lxml has no types of its own

_HEADINGS = {f"h{level}": level for level in range(1, 7)}
_BLOCKS = {
    *_HEADINGS, "address", "article", "aside", "blockquote", "body", "caption", "center", "dd", "div", "dl", "dt",
    "figcaption", "figure", "footer", "header", "hgroup", "hr", "li", "main", "ol", "p", "pre", "section", "table",
    "tr", "ul",
}  # fmt: skip
_SILENT_TAGS = {
    "annotation", "annotation-xml", "audio", "case", "desc", "head", "iframe", "metadata", "nav", "noscript", "rp",
    "rt", "script", "style", "template", "title", "video",
}  # fmt: skip
# By `epub:type` or ARIA `role`, and then by the classes that common converters write.
_SILENT_ROLES = {
    "backlink", "footnote", "footnotes", "index", "landmarks", "loi", "lot", "navigation", "noteref", "page-list",
    "pagebreak", "pagelist", "toc",
}  # fmt: skip
_SILENT_CLASSES = {
    "fnanchor", "footnote", "footnote-ref", "footnotes", "linenum", "noteref", "page-number", "pagenum", "pageno",
    "pg-boilerplate", "toc", "x-ebookmaker-pageno",
}  # fmt: skip
# Other names for the number of a page or a line. They count only around a bare number.
_NUMBER_CLASS = pattern(r"(?i)(?<!\S)(?:(?:l|line|p|pg|page|verse)[-_]?(?:n|no|nr|num|number|break)|page|pb)(?!\S)")
_BARE_NUMBER = pattern(r"(?i)\W*+(?:(?:page|pg|p)\W*+)?(?:\d{1,5}|[ivxlc]{2,7})\W*+")
_HIDDEN = pattern(r"(?i)display\s*:\s*none")
_NOTE_MARK = pattern(r"\s*(?:\[\w{1,4}\]|\(\d{1,4}\)|[*†‡§↩↑¹²³⁰⁴-⁹\ufe0e]+)\s*")
_RAISED_NOTE_MARK = pattern(r"\s*(?:\d{1,4}|[a-z]|[ivx]{1,5})\s*")
_LETTER = pattern(r"\p{L}")
_SPACES = pattern(r"\s+")
_INVISIBLE = dict.fromkeys(map(ord, "\u00ad\u200b\u2060\ufeff"))  # soft hyphens and the like, which split words
_SELF_CLOSED = pattern(r"<(?!br\b)(\w++)((?:\s[^<>]*)?)/>")
_DECLARED_ENCODING = pattern(r"""(?i)(?:encoding|charset)\s*=\s*["']?([\w-]+)""")


def parse_xml(data: bytes, name: str, recover: bool = True) -> Element:
    """Entities are not expanded and no DTD is loaded, so a document cannot name a file or a URL to read."""
    parser = etree.XMLParser(resolve_entities=False, load_dtd=False, no_network=True, recover=recover)
    try:
        if (root := etree.fromstring(data.lstrip(), parser)) is not None:
            return root
    except etree.XMLSyntaxError:
        pass
    raise InvalidInput(f"it is damaged: {name!r:.100} is not XML")


def parse_page(data: bytes, name: str) -> Element:
    """XHTML, or else the HTML that many books hold in its place."""
    try:
        return parse_xml(data, name, recover=False)
    except InvalidInput:
        declared = _DECLARED_ENCODING.search(data[:1024].decode("latin-1"))
        wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
        try:
            return parse_html(data.decode("utf-16" if wide else declared[1] if declared else "utf-8-sig"), name)
        except (UnicodeError, LookupError):
            raise InvalidInput(f"it is damaged or protected: {name!r:.100} is not text") from None


def parse_html(text: str, name: str) -> Element:
    parser = etree.HTMLParser(encoding="utf-8", no_network=True)
    # HTML would take `<title/>` or `<script/>` for an opening tag, and swallow the page.
    root = etree.fromstring(_SELF_CLOSED.sub(r"<\1\2></\1>", text).encode() or b" ", parser)
    if fatal := parser.error_log.filter_from_fatals():
        raise InvalidInput(f"it is damaged: {name!r:.100} cannot be read to its end ({fatal[0].message.strip()})")
    return etree.Element("html") if root is None else root


def tag_of(element: Element) -> str:
    """Without its namespace. A comment or an entity has none."""
    return element.tag.rpartition("}")[2].rpartition(":")[2].lower() if isinstance(element.tag, str) else ""


def roles_of(element: Element) -> set[str]:
    words = (element.get(name, "") for name in ("{http://www.idpf.org/2007/ops}type", "epub:type", "role"))
    return {word.removeprefix("doc-") for word in " ".join(words).split()}


def text_of(element: Element) -> str:
    """The words of a title or a label, which may be all link."""
    return " ".join(block.text for block in _BlockReader(element, drop_links=False).blocks)


def page_blocks(root: Element) -> list[Block]:
    """What a narrator would read: no navigation, page numbers, note marks or footnotes."""
    return _BlockReader(root, drop_links=True).blocks


class _BlockReader:
    def __init__(self, root: Element, drop_links: bool) -> None:
        """`drop_links` leaves out paragraphs whose only words link into the book, as a table of contents' do."""
        self.blocks: list[Block] = []
        self._drop_links = drop_links
        self._parts: list[str] = []
        self._anchors: list[str] = []  # of the block that is being read
        self._waiting: list[str] = []  # ids that belong to the next words
        self._linked = self._unlinked = False  # whether the block has such words
        dtd = root.getroottree().docinfo.internalDTD
        self._entities = {each.name: each.content or "" for each in dtd.entities()} if dtd is not None else {}
        self._walk(root, level=0, in_link=False, verbatim=False)
        self._end_block(0)

    def _walk(self, element: Element, level: int, in_link: bool, verbatim: bool) -> None:
        """The parsers' limit on depth bounds the recursion."""
        tag = tag_of(element)
        if element.tag is etree.Entity:
            own = self._entities.get(element.name, "")
            self._add(html5.get(f"{element.name};", "" if "&" in own or len(own) > 100 else own), in_link, verbatim)
        if not tag:
            return
        if tag in _BLOCKS:
            self._end_block(level)
        if _is_silent(element, tag):
            self._waiting += filter(None, (each.get("id") for each in element.iter(etree.Element)))
            return
        self._waiting += filter(None, (element.get("id"), element.get("name") if tag == "a" else None))
        level, verbatim = _HEADINGS.get(tag, level), verbatim or tag == "pre"
        in_link = in_link or (tag == "a" and ":" not in element.get("href", ":"))
        self._parts.append({"br": "\n", "hr": SCENE_BREAK, "td": " ", "th": " ", "text": " "}.get(tag, ""))
        self._add(element.text, in_link, verbatim)
        for child in element:
            self._walk(child, level, in_link, verbatim)
            self._add(child.tail, in_link, verbatim)
        if tag in _BLOCKS:
            self._end_block(level)

    def _add(self, text: str | None, in_link: bool, verbatim: bool) -> None:
        if not text:
            return
        self._parts.append(text if verbatim else _SPACES.sub(" ", text))
        if not text.isspace():
            self._anchors += self._waiting
            self._waiting.clear()
            self._linked |= in_link
            self._unlinked |= not in_link and _LETTER.search(text) is not None

    def _end_block(self, level: int) -> None:
        lines = (" ".join(line.split()) for line in "".join(self._parts).translate(_INVISIBLE).splitlines())
        text = "\n".join(filter(None, lines))
        if text and not (self._drop_links and self._linked and not self._unlinked and not level):
            self.blocks.append(Block(text, level if is_speakable(text) else 0, tuple(self._anchors)))
            self._anchors = []
        self._parts, self._linked, self._unlinked = [], False, False


def _is_silent(element: Element, tag: str) -> bool:
    if tag in _SILENT_TAGS or roles_of(element) & _SILENT_ROLES:
        return True
    if _SILENT_CLASSES.intersection(element.get("class", "").lower().split()):
        return True
    if len(element) < 2 and _NUMBER_CLASS.search(element.get("class", "")) and _BARE_NUMBER.fullmatch(_words(element)):
        return True
    if element.get("hidden") is not None or _HIDDEN.search(element.get("style", "")):
        return True
    if tag not in ("a", "sup") or len(element) > 2:
        return False
    family = [element, *element, element.getparent()]
    linked = any(each is not None and tag_of(each) == "a" and each.get("href") for each in family)
    raised = any(each is not None and tag_of(each) == "sup" for each in family)
    text = _words(element)
    if linked and raised and _RAISED_NOTE_MARK.fullmatch(text):  # Unlinked, it may be a power.
        return True
    return (linked or raised) and _NOTE_MARK.fullmatch(text) is not None


def _words(element: Element) -> str:
    return "".join(element.itertext())
