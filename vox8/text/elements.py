"""HTML and SSML: what each tag and entity gives. Angle brackets around any other word, as in `List<T>`, are text."""

import html
from html.entities import html5
from html.parser import HTMLParser

from vox8.text.marks import pattern
from vox8.text.stage import CELL, HEADING, LINE, PARAGRAPH, SECTION
from vox8.text.tags import break_seconds
from vox8.text.traced import NOTHING, Edit, Traced

_ATTRIBUTES = r"""(?:\s++[\w:-]++(?:\s*+=\s*+(?:"[^"]*+"|'[^']*+'|[^\s"'<>]++))?)*+"""
_TAG = pattern(rf"<(/?)([A-Za-z][\w:-]*+){_ATTRIBUTES}\s*+(/?)>")
MAY_BE_A_TAG = pattern(rf"""<[A-Za-z][\w:-]*+{_ATTRIBUTES}(?:\s*+=\s*+(?:"[^"]*+|'[^']*+))?\s*+\Z""")
_ENTITY = pattern(r"&(?:#[0-9]{1,7}|#[xX][0-9a-fA-F]{1,6}|(\w{2,32}));")
_INVISIBLE = pattern(r"[\p{Cc}\p{Cf}\p{Co}]")

_GIVES = {
    name: gives
    for gives, names in {
        "": "a abbr b bdi big cite code del dfn em font i ins kbd mark q ruby s samp small span strike strong sub sup "
        "time tt u var wbr rt rp html body meta link picture source speak say-as prosody emphasis phoneme "
        "voice lang audio break img button label select textarea video iframe svg noscript colgroup",
        CELL: "td th",
        LINE: "br li tr dt dd div caption figcaption summary thead tbody tfoot center legend hgroup",
        PARAGRAPH: "p blockquote ul ol dl table pre section article aside header footer main nav figure details "
        "form fieldset think",
        HEADING: "h1 h2 h3 h4 h5 h6 title",
        SECTION: "hr",
    }.items()
    for name in names.split()
}
_NEVER_MENTIONED = ("br", "hr", "p", "li", "td", "th", "b", "i", "em", "strong", "break", "speak")
_SWITCHES = ("open", "hidden", "controls", "checked", "disabled", "nowrap", "noshade")  # attributes with no value
_AFTER_A_WORD = pattern(r"(?r)\p{L} ")
_UNSPOKEN = ("del", "strike", "rt", "rp")
_SPELLED = ("characters", "spell-out", "verbatim", "letters", "digits", "telephone")
_SUPERSCRIPTS = str.maketrans("0123456789+-−", "⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁻")
_POWER = pattern(r"[-+−]?[0-9]+")
_ENDING = pattern(r"st|nd|rd|th|e|er|re|ère|ème|me|lle|o|a|[^\p{L}\p{N}-].*|TM|")  # as in 1st, or a note's mark


class _StartTag(HTMLParser):
    def __init__(self, tag: str) -> None:
        super().__init__()
        self.attributes: dict[str, str | None] = {}
        self.feed(tag)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.attributes = dict(attrs)


class Elements:
    def __init__(self, ssml: bool, doubting: bool) -> None:
        self._ssml, self._doubting = ssml, doubting

    def read(self, piece: Traced, start: int, before: str, following: str) -> tuple[Edit | None, bool]:
        """The edit for the tag at `start`, if it is one, and whether it waits for its closing tag."""
        text = piece.text
        if not (tag := _TAG.match(text, start)):
            return None, False
        name, end, opens = tag[2].lower(), tag.end(), not (tag[1] or tag[3])
        attributes = _StartTag(tag[0]).attributes if " " in tag[0] else {}
        self._ssml = self._ssml or name == "speak"
        if not self._ssml and self._is_text(tag[2], attributes, opens, before + text[:start], text[end:] + following):
            return None, False
        squeezed = (before + text[:start])[-1:].isalnum() and (text[end:] + following)[:1].isalnum()
        if (
            self._doubting
            and opens
            and squeezed
            and tag[0] in ("<a>", "<b>", "<i>")
            and f"</{tag[2]}>" not in text[end:]
        ):
            return None, True  # a<b>c, unless it is closed
        if name == "break" and not tag[1]:
            return piece.swap(start, end, f"[pause:{break_seconds(tag[0]):.3f}s]", ""), False
        if name == "img":
            return piece.swap(start, end, alt := _words(attributes.get("alt") or ""), alt), False
        if opens and (name in (*_UNSPOKEN, "sup", "say-as") or attributes.get("alias")):
            if closing := pattern(rf"(?i)</{name}\s*>").search(text, end):
                return _whole_element(piece, name, attributes, (start, end), closing.span()), False
            return (start, end, NOTHING), True
        gives = LINE if self._ssml and name == "s" else _GIVES.get(name, "")
        return (start, end, Traced.inserted(gives)), False

    def _is_text(self, name: str, attributes: dict[str, str | None], opens: bool, before: str, after: str) -> bool:
        if not self._doubting:
            return False
        if name.lower() not in _GIVES and not any(attributes.values()):
            return True
        if any(value is None and key not in _SWITCHES for key, value in attributes.items()):  # a<b and c>d
            return True
        if not opens or attributes or name.lower() in _NEVER_MENTIONED[:6]:
            return False
        generic = name[0].isupper() and before[-1:].isalnum()  # Box<A>
        mentioned = _AFTER_A_WORD.match(before) and after[:1] in " .,?" and name not in _NEVER_MENTIONED
        return bool(generic or mentioned)


def entity(piece: Traced, start: int) -> Edit | None:
    found = _ENTITY.match(piece.text, start)
    if not found or (found[1] and f"{found[1]};" not in html5):
        return None
    character = html.unescape(found[0])
    if character.isspace():
        return start, found.end(), Traced.inserted(" ")
    return piece.swap(start, found.end(), character := _INVISIBLE.sub("", character), character)


def _whole_element(
    piece: Traced, name: str, attributes: dict[str, str | None], opening: tuple[int, int], closing: tuple[int, int]
) -> Edit:
    written = spoken = _words(html.unescape(_TAG.sub("", piece.text[opening[1] : closing[0]])))
    if name in _UNSPOKEN:
        spoken = ""
    elif alias := attributes.get("alias"):
        spoken = _words(alias)
    elif attributes.get("interpret-as") in _SPELLED:
        spoken = " ".join(written.replace(" ", ""))
    elif name == "sup" and not _ENDING.fullmatch(written):
        power = f"^{written}" if written.isalnum() else f"^({written})"
        written = spoken = written.translate(_SUPERSCRIPTS) if _POWER.fullmatch(written) else power
    return opening[0], closing[1], piece.swap(opening[1], closing[0], spoken, written)[2]


def _words(text: str) -> str:
    return _INVISIBLE.sub("", " ".join(text.split()))
