"""Dropping what a reader never sees: control characters, a chat model's reasoning, comments and front matter."""

from collections import deque

import regex

from vox8.text.marks import pattern
from vox8.text.stage import WINDOW, Edge, Stage
from vox8.text.traced import NOTHING, Traced

_INVISIBLE = pattern(
    r"(?P<line>\r\n?|[\v\x85\u2028])|(?P<paragraph>[\f\u2029])|\u00ad(?:\r\n?|\n)[ \t]{0,40}|\x1b\[[0-9;]{0,20}m"
    r"|(?P<space>[\p{Cc}--[\n\r\x1b]])"
    # The zero-width space and joiners stay: they are spelling in Khmer, Hindi and others.
    r"|[[\x1b\p{Cf}\p{Co}\p{Noncharacter_Code_Point}]--[\u200b-\u200d]]"
)
_UNFINISHED = pattern(r"(?r)(?:\u00ad(?:(?:\r\n?|\n)[ \t]{0,40})?|(?<!\u00ad)\r|\x1b(?:\[[0-9;]{0,20})?)\Z")
_IN_THEIR_PLACE = {"line": "\n", "paragraph": "\n\n", "space": " "}

_OPENING = pattern(
    r"(?i)<(?:(?P<reasoning>think|thinking|thought|reasoning)>|(?P<element>script|style|head)[\s>]"
    r"|(?P<comment>!--)|(?P<declaration>!doctype|\?xml))|(?P<data>;base64,)"
)
_MAY_OPEN = pattern(r"(?r)(?:<[!?a-zA-Z-]{0,10}|(?<=\w);(?:b[ase64]{0,5})?)\Z")
_CLOSINGS = {"comment": "-->", "declaration": ">", "data": "(?=[^A-Za-z0-9+/=])"}
_LONGEST_CLOSING = 16
_FRONT_MATTER = pattern(
    r"\n*+---\ *\n(?:\#.*\n)*+(?:[a-z_][\w-]*|Title|Author|Date):(?:\ .*)?\n"
    r"(?:[\w-]++(?:\ [\w-]++)?:(?:\ .*)?\n|(?:[ \#]|-\ ).*\n|\n)*+(?:---|\.\.\.)\ *\n"
)
_LONGEST_FRONT_MATTER = 4 * WINDOW


class InvisibleCharacters(Stage):
    """Also gives every kind of line break as a line feed."""

    def step(self, edge: Edge) -> Traced | None:
        if self.buffer.text.isprintable():
            return self._take(len(self.buffer)) or None
        unfinished = None if edge else _UNFINISHED.match(self.buffer.text)
        if not (taken := self._take(unfinished.start() if unfinished else len(self.buffer))):
            return None
        return taken.edited(
            (found.start(), found.end(), Traced.inserted(_IN_THEIR_PLACE.get(found.lastgroup or "", "")))
            for found in _INVISIBLE.finditer(taken.text)
        )


class HiddenSpans(Stage):
    """A span that is never closed is text after all, unless it is reasoning that opens a line and was cut short."""

    def __init__(self) -> None:
        super().__init__()
        self._started = False
        self._before = "\n"  # the last character that was read, other than a space
        self._closing: regex.Pattern[str] | None = None
        self._held: deque[Traced] = deque()  # of the open span
        self._surely_hidden = False

    def step(self, edge: Edge) -> Traced | None:
        text = self.buffer.text
        if self._closing:
            return self._skip(self._closing, edge)
        if not text:
            return None
        if not self._started:
            return self._front_matter(edge)
        if not (opening := _OPENING.search(text)):
            unfinished = None if edge else _MAY_OPEN.match(text)
            return self._show(unfinished.start() if unfinished else len(text)) or None
        if opening.start():
            return self._show(opening.start())
        kind = opening.lastgroup or ""
        if self._before in "`\\" and kind != "data":  # It is quoted.
            return self._show(1)
        self._closing = pattern(_CLOSINGS.get(kind) or rf"(?i)</{opening[kind]} ?>")
        self._surely_hidden = kind == "reasoning" and self._before == "\n"
        self._held.append(self._take(opening.end()))
        return NOTHING

    def _show(self, count: int) -> Traced:
        taken = self._take(count)
        self._before = taken.text.rstrip(" ")[-1:] or self._before
        return taken

    def _front_matter(self, edge: Edge) -> Traced | None:
        text = self.buffer.text[:_LONGEST_FRONT_MATTER]
        found = _FRONT_MATTER.match(text + "\n" * (edge is Edge.END), partial=True)
        if found and found.partial and edge < Edge.FLUSH and len(text) < _LONGEST_FRONT_MATTER:
            return None
        self._started = True
        if found and not found.partial:
            self._take(found.end())
        return NOTHING

    def _skip(self, closing: "regex.Pattern[str]", edge: Edge) -> Traced | None:
        if found := closing.search(self.buffer.text):
            self._take(found.end())
            self._closing, self._held = None, deque()
            return NOTHING
        if edge is not Edge.END:
            if len(self.buffer) > 2 * _LONGEST_CLOSING:
                self._held.append(self._take(len(self.buffer) - _LONGEST_CLOSING))
            return None
        if self._surely_hidden:
            return None
        return self._held.popleft() if self._held else self._take(len(self.buffer)) or None
