"""Cutting one request's text into segments and pauses, only as fast as they are asked for."""

import math
from collections import deque
from collections.abc import Iterator
from typing import NamedTuple

from vox8.errors import InvalidInput
from vox8.request import Word
from vox8.settings import SpeechOptions
from vox8.text import MAX_CHARACTERS
from vox8.text.cleanup import clean
from vox8.text.cuts import TINY_SECONDS, Cut, Ending, choose_cut
from vox8.text.duration import densest_stretch, expected_seconds
from vox8.text.language import detect_language, language_code
from vox8.text.marks import close_sentence, is_speakable, pattern
from vox8.text.sentences import WINDOW, Bound, first_bound
from vox8.text.tags import LONGEST_PAUSE_TAG, PAUSE_TAG, pause_seconds, split_description, without_opening_parenthesis

MAX_TOTAL_PAUSE_SECONDS = 3600

_PAUSE = pattern(PAUSE_TAG)


class TextSegment(NamedTuple):
    """A stretch of text that the model speaks in one pass."""

    text: str  # for subtitles
    spoken: str  # for the model
    seconds: float  # expected
    ending: Ending
    position: int  # about how many characters of the request end with this segment
    last: bool  # nothing can follow
    style: str = ""
    voice: str = ""

    def language(self) -> str:
        return detect_language(self.text)

    def words(self) -> tuple[Word, ...]:
        found = pattern(r"[\p{Han}\p{Hiragana}\p{Katakana}]\p{P}*|\S+").finditer(self.text)
        start = max(0, self.position - len(self.text) - 1)
        return tuple(Word(word[0], start + word.start(), start + word.end(), word[0]) for word in found)


class Wait(NamedTuple):
    seconds: float


class Pause(NamedTuple):
    seconds: float


class Segmenter:
    """Text in, segments out. One thread may write while another calls `next_item`."""

    def __init__(self, limit: float, options: SpeechOptions, described: bool = True, *_: object) -> None:
        self.style, self.notes = "", list[str]()
        self.language, normalize = language_code(options.language), options.normalize
        self.written = 0
        self._limit, self._normalize, self._described = limit, normalize, described
        self._inbox: deque[str | None] = deque()  # None is a flush
        self._ended = self._said = False
        self._last_written = ""  # character, since the last flush
        self._unchecked, self._paused = "", 0.0
        self._raw, self._read = "\n", 0  # taken from the inbox; the text starts a line
        self._pending, self._pending_seconds = "", 0.0  # clean, and not yet in a segment
        self._bounds: list[Cut] = []  # within `_pending`
        self._last_kind = ""
        self._items, self.finished = self._cut(), False

    def write(self, text: str) -> None:
        if self._ended:
            raise InvalidInput("the text has already been ended")
        if self.written + len(text) > MAX_CHARACTERS:
            raise InvalidInput(f"the text is longer than {MAX_CHARACTERS:,} characters")
        try:
            text.encode()
        except UnicodeEncodeError:
            raise InvalidInput("the text is not valid Unicode") from None
        self._check_pauses(text)
        # A byte order mark, or the second half of a line break that two fragments share.
        surplus = "\ufeff" if not self.written else "\n" * (self._last_written == "\r")
        self.written, self._last_written = self.written + len(text), text[-1:] or self._last_written
        text = text.removeprefix(surplus).replace("\r\n", "\n").replace("\r", "\n")
        self._inbox.extend([text[start : start + WINDOW] for start in range(0, len(text), WINDOW)])

    def flush(self) -> None:
        if self._last_written:
            self._inbox.append(None)
            self._last_written = ""

    def end(self) -> None:
        self._ended = True

    def next_item(self) -> TextSegment | Pause | None:
        """None if it needs more text, or has `finished`."""
        return next(self._items, None)

    def _cut(self) -> Iterator[TextSegment | Pause | None]:
        while True:
            ended = self._ended  # read first: whatever was written before the end is then in the inbox
            while len(self._raw) < WINDOW and self._inbox and (fragment := self._inbox[0]) is not None:
                self._raw += fragment
                self._inbox.popleft()
            flushed = bool(self._inbox) and self._inbox[0] is None
            final = ended and not self._inbox
            if bound := self._next_bound(flushed or final):
                yield from self._take(bound)
            elif final:
                yield from self._segments(everything=True, last=True)
                if not self._said and self.written:
                    yield Pause(0.2)
                self.finished = True
                return
            elif flushed:
                self._inbox.popleft()
                yield from self._segments(everything=True)
            elif not self._inbox:
                yield from self._segments(everything=self._last_kind != "part")
                yield None

    def voices(self) -> list[str]:
        return []

    def ready(self) -> Iterator[TextSegment | Pause]:
        return iter(self.next_item, None)

    def largest_segment(self, first: TextSegment) -> str:
        """Estimates the segment with the most tokens. Text that is not written yet is taken to be like `first`."""
        if first.last:
            return first.spoken
        seconds = self._limit + TINY_SECONDS
        known = [first.spoken * (1 if self._ended else math.ceil(seconds / first.seconds)), self._pending, self._raw]
        text = "".join(filter(None, [*known, *self._inbox.copy()]))
        return densest_stretch(text[:WINDOW] if text.isascii() else text, seconds)

    def _check_pauses(self, text: str) -> None:
        text, paused, checked = self._unchecked + text, self._paused, 0
        for tag in _PAUSE.finditer(text) if "]" in text else ():
            paused, checked = paused + pause_seconds(tag[0]), tag.end()
        if paused > MAX_TOTAL_PAUSE_SECONDS:
            raise InvalidInput(f"the pauses add up to more than {MAX_TOTAL_PAUSE_SECONDS} s")
        self._unchecked, self._paused = text[checked:][-LONGEST_PAUSE_TAG:], paused

    def _next_bound(self, finished: bool) -> Bound | None:
        if self._described and self._raw.strip():
            opening = split_description(self._raw)
            if not (opening or finished or len(self._raw) >= WINDOW):
                return None
            self.style, self._raw = opening or ("", self._raw)
            self._described = False
        return first_bound(self._raw, finished) if self._raw else None

    def _take(self, bound: Bound) -> Iterator[TextSegment | Pause]:
        if self._normalize and not self.language:
            self.language = detect_language(self._raw)
        raw, self._raw = self._raw[: bound.end], self._raw[bound.end :]
        self._read += bound.end
        if bound.kind == "pause":
            yield from self._segments(everything=True)
            self._said = True
            yield Pause(pause_seconds(raw.lstrip()))
            return
        sentence, indent = clean(raw), raw[: len(raw) - len(raw.lstrip())]
        if self._pending and self._last_kind != "part" and indent.count("\n") > 1:
            self._last_kind = "paragraph"
        if not is_speakable(sentence):
            return
        if self._normalize:
            from vox8.text.numbers import spell_numbers

            sentence = spell_numbers(sentence, self.language)
        if self._pending:
            if self._last_kind in ("line", "paragraph"):
                self._pending = close_sentence(self._pending)
            if self._last_kind != "part":
                ending: Ending = "paragraph" if self._last_kind == "paragraph" else "sentence"
                self._bounds.append(Cut(len(self._pending), ending))
            spaced = indent or (self._last_kind != "part" and self._pending[-1].isascii())
            sentence = f" {sentence}" if spaced else sentence
        self._pending += sentence
        self._pending_seconds += expected_seconds(sentence)
        self._last_kind = bound.kind
        yield from self._segments(everything=False)

    def _segments(self, everything: bool, last: bool = False) -> Iterator[TextSegment]:
        """Short of `everything`, it keeps enough back to see that a cut leaves no tiny fragment."""
        while self._pending and (everything or self._pending_seconds > self._limit + TINY_SECONDS):
            end, ending = choose_cut(self._pending, self._bounds, self._limit) or (len(self._pending), "sentence")
            text, rest = self._pending[:end].strip(), self._pending[end:].lstrip()
            removed = len(self._pending) - len(rest)
            self._bounds = [Cut(at - removed, kind) for at, kind in self._bounds if at > removed]
            self._pending, self._pending_seconds = rest, expected_seconds(rest)
            if is_speakable(text):
                spoken = close_sentence(without_opening_parenthesis(text))
                self._said = True
                position = self._read - len(rest)
                yield TextSegment(text, spoken, expected_seconds(text), ending, position, last and not rest, self.style)
