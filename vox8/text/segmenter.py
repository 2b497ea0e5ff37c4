"""Cutting a request's text, which may still be arriving, into segments and pauses.

write -> Reader (hidden spans, blocks, inline markup) -> sentences -> spoken form -> Packer -> next_item
"""

import math
from collections.abc import Callable, Generator, Iterator
from time import monotonic, perf_counter
from typing import NamedTuple

from vox8.errors import InvalidInput
from vox8.request import Word
from vox8.settings import SpeechOptions
from vox8.text import MAX_CHARACTERS
from vox8.text.abbreviations import may_be_abbreviated
from vox8.text.cleanup import bare_description
from vox8.text.cuts import TINY_SECONDS, Ending, may_end
from vox8.text.duration import densest_stretch, elapsed_seconds, expected_seconds
from vox8.text.language import detect_language, language_code
from vox8.text.marks import CLOSER, SENTENCE_MARK, is_speakable, pattern
from vox8.text.packer import Packer
from vox8.text.pronunciations import PronunciationList, pronunciation_list
from vox8.text.reader import Reader
from vox8.text.sentences import Bound, first_bound, first_clause
from vox8.text.spoken import for_the_model, needs_language, spoken_form
from vox8.text.stage import BREAKS, HEADING, SECTION, WINDOW, Edge
from vox8.text.styles import leading_style
from vox8.text.tags import (
    LONGEST_TAG,
    MAX_VOICES,
    PAUSE_TAG,
    VOICE_TAG,
    pause_seconds,
    total_pause_seconds,
    voice_name,
    voice_names,
)
from vox8.text.traced import NOTHING, Traced

MAX_TOTAL_PAUSE_SECONDS = 3600
QUIET_SECONDS = 0.4  # after which a sentence mark that nothing has followed ends its sentence
DOUBTFUL_QUIET_SECONDS = 1.2  # the same after a digit or an abbreviation, as "3." may become "3.5"

_SILENCE_SECONDS = 0.2  # for a text with nothing to say
_SECTION_SECONDS = 0.9  # for a rule that no segment's ending can carry
_FIRST_CLAUSE_SECONDS = 1.5  # the least that is spoken ahead of its sentence's end
_SLICE_SECONDS = 0.001  # of work, after which `next_item` lets other work run
_CONTEXT = 300  # characters that may tell the language of the next sentence
_MOST_STYLES = 32  # that are reported

_SPACE = Traced.inserted(" ")
# Words with single spaces and commas, and a sentence mark only at the end: nothing in it is read or changed.
_ONE_PLAIN_SENTENCE = pattern(r"\p{L}(?:[\p{L}\p{N}'’，、-]++|,? (?=[\p{L}\p{N}]))*+(?<!-)[.!?。！？]?")
_BETWEEN = pattern(rf"(?P<space>[\s{BREAKS}]++)|(?P<pause>{PAUSE_TAG})|(?P<voice>{VOICE_TAG})")
_AT_A_SENTENCE_MARK = pattern(rf"(?r)({SENTENCE_MARK}+)(?:{CLOSER}|</\w+>|[\s»\p{{So}}\ufe0f])*")
_SIGN = pattern(r"[\p{S}*#&@/_]")
_MAY_HIDE_TAGS = pattern(r"```|~~|<!--|<think")


class TextSegment(NamedTuple):
    """A stretch of text that the model speaks in one pass."""

    text: str  # as written, for subtitles
    spoken: str  # for the model
    seconds: float  # expected
    ending: Ending
    position: int  # about how many characters of the request end with this segment
    last: bool  # nothing can follow
    style: str  # from the parenthesis that opens the text, or this voice's turn
    voice: str  # the name in the last voice tag, or "" for the request's voice
    given_language: str
    traced: Traced

    def language(self) -> str:
        return self.given_language or detect_language(self.text)

    def words(self) -> tuple[Word, ...]:
        return self.traced.words()


class Pause(NamedTuple):
    seconds: float


class Wait(NamedTuple):
    """Call again after this long, or when more is written. With 0, the segmenter only lets other work run."""

    seconds: float


Item = TextSegment | Pause


class Segmenter:
    """Text in, segments out. One thread may write while another calls `next_item`."""

    def __init__(
        self,
        limit: float,
        options: SpeechOptions,
        takes_style: bool = True,
        pronunciations: PronunciationList | None = None,
        options_of: Callable[[str], SpeechOptions | None] | None = None,
    ) -> None:
        """`limit` is a segment's expected seconds, and `pronunciations` lie under those in the options.

        `options_of` gives the options of the voice that a tag names, or None while that voice is being found.
        """
        self.written = 0
        self._reader, self._packer = Reader(options), Packer(limit)
        self.notes = self._reader.notes  # what of the text is not spoken
        self._plain = options.text_format == "plain"
        self._shared, self._options_of = pronunciations, options_of or (lambda _: options)
        self._takes_style = self._may_be_styled = takes_style and not self._plain
        self._styles: dict[str, None] = {}
        self._style = self._voice = ""
        self._voices: set[str] = set()
        self._use(options)
        # The writer's side.
        self._ended = self._unflushed = False
        self._tail, self._written_at = "", 0.0
        self._unchecked, self._checked_pauses = "", 0.0
        # The reader's side.
        self._text = NOTHING  # with no markup, and not yet in a sentence
        self._context = ""  # the last sentences
        self._space = NOTHING  # since the last sentence
        self._said = self._paused = False
        self._pauses = 0.0  # seconds so far
        self._items, self.finished = self._run(), False

    @property
    def style(self) -> str:
        """What of the text has been taken as a style. The first is known before the first segment is."""
        return "; ".join(self._styles)

    def write(self, text: str) -> None:
        if self._ended:
            raise InvalidInput("the text has already been ended")
        if self.written + len(text) > MAX_CHARACTERS:
            raise InvalidInput(f"the text is longer than {MAX_CHARACTERS:,} characters")
        try:
            text.encode()
        except UnicodeEncodeError:
            raise InvalidInput("the text is not valid Unicode") from None
        if "\0" in text:
            raise InvalidInput("the text holds a NUL character; if it is UTF-16, save it as UTF-8")
        if not self._plain:
            self._check_pauses(text)
        if text:
            self._tail, self._written_at, self._unflushed = (self._tail + text[-40:])[-40:], monotonic(), True
            self.written += len(text)
            self._reader.write(text)

    def flush(self) -> None:
        if self._unflushed:
            self._reader.inbox.append(None)
            self._unflushed = False

    def end(self) -> None:
        self._ended = True

    def voices(self) -> list[str]:
        """The names in the voice tags of the unread text, as far as they will surely be acted on."""
        text = "" if self._plain else "".join(filter(None, self._reader.inbox))
        if "[" not in text:
            return []
        names = voice_names(text)
        if _MAY_HIDE_TAGS.search(text):
            return []
        _check_voices(len(names))
        return names

    def next_item(self) -> Item | Wait | None:
        """None if it needs more text or a voice, or has `finished`."""
        self._deadline = perf_counter() + _SLICE_SECONDS
        return next(self._items, None)

    def ready(self) -> Iterator[Item]:
        """The items that need no waiting."""
        while (item := self.next_item()) is not None and not (isinstance(item, Wait) and item.seconds):
            if not isinstance(item, Wait):
                yield item

    def largest_segment(self, first: TextSegment) -> str:
        """Estimates the segment with the most tokens. Text that is not written yet is taken to be like `first`."""
        if first.last:
            return first.spoken
        seconds = self._packer.limit + TINY_SECONDS
        known = [first.spoken * (1 if self._ended else math.ceil(seconds / first.seconds)), self._packer.pending.text]
        text = "".join(filter(None, [*known, self._text.text, *self._reader.unread()]))
        return densest_stretch(text[:WINDOW] if text.isascii() else text, seconds)

    def _use(self, options: SpeechOptions) -> None:
        self._language, self._normalize = language_code(options.language), options.normalize
        own = pronunciation_list(options.pronunciations) if options.pronunciations else None
        self._lists = [each for each in (own, self._shared) if each]

    def _check_pauses(self, text: str) -> None:
        """So that a bad pause is refused before any audio is sent."""
        text, paused = self._unchecked + text, self._checked_pauses
        if "[" not in text and "<" not in text:
            return
        if end := max(text.rfind("]"), text.rfind(">")) + 1:
            paused = _checked_total(paused + total_pause_seconds(text))
        self._unchecked, self._checked_pauses = text[end:][-LONGEST_TAG:], paused

    def _run(self) -> Iterator[Item | Wait | None]:
        inbox, quiet_at = self._reader.inbox, -1  # how much had been written when the text last fell quiet
        if segment := self._lone_sentence():
            yield segment
        while True:
            if perf_counter() > self._deadline:
                yield Wait(0)
            ended, written = self._ended, self.written  # read first: what came before the end is then in the inbox
            if inbox and inbox[0] is None:
                edge = Edge.FLUSH
            else:
                edge = Edge.END if ended else Edge.QUIET if quiet_at == written and not inbox else Edge.OPEN
            # The next word may show that a mark ends no sentence, so what has been written is read first.
            text = self._text.text
            waits = len(text) < WINDOW and text[-1:] == " " and not text[-2:-1].isalnum()
            if text and not waits and (yield from self._advance(Edge.OPEN)):
                continue
            if (more := self._reader.read(edge)) is not None:
                self._text += more
            elif text and (edge or waits) and (yield from self._advance(edge)):
                pass
            elif edge is Edge.END:
                yield from self._segments("sentence", last=True)
                if self.written and not (self._said or self._paused):
                    yield Pause(_SILENCE_SECONDS)
                self.finished = True
                return
            elif edge is Edge.FLUSH:
                inbox.popleft()
                yield from self._segments("sentence")
            elif not inbox:
                yield from self._while_waiting()
                seconds = self._seconds_to_quiet() if quiet_at != written else None
                if seconds is not None and seconds <= 0:
                    quiet_at = written
                elif not (inbox or self._ended):
                    yield None if seconds is None else Wait(seconds)

    def _lone_sentence(self) -> TextSegment | None:
        """A short way for the commonest request, with the same result as the long one."""
        inbox = self._reader.inbox
        if not self._ended or len(inbox) != 1 or self._lists or self._normalize:
            return None
        text = inbox[0] or ""
        if not _ONE_PLAIN_SENTENCE.fullmatch(text) or (seconds := expected_seconds(text)) > self._packer.limit:
            return None
        inbox.clear()
        self._said, spoken, traced = True, for_the_model(text), Traced.at(text, 0)
        return TextSegment(text, spoken, seconds, "sentence", len(text), True, "", "", self._language, traced)

    def _seconds_to_quiet(self) -> float | None:
        tail = self._tail
        if not (mark := _AT_A_SENTENCE_MARK.match(tail)):
            return None
        doubtful = mark[1] == "." and may_be_abbreviated(tail[: mark.start()])
        return self._written_at + (DOUBTFUL_QUIET_SECONDS if doubtful else QUIET_SECONDS) - monotonic()

    def _while_waiting(self) -> Iterator[TextSegment]:
        """Speaks the sentences that are over, or else the text's first clause."""
        text = self._text.text
        # Numbers and symbols are read in the language of their whole sentence.
        if text and not (self._said or self._packer.pending or self._may_be_styled):
            end = first_clause(text, int(elapsed_seconds(text).searchsorted(_FIRST_CLAUSE_SECONDS)))
            if (
                end
                and may_end(text, end, self._language)
                and (self._language or not needs_language(text[:end], self._normalize))
            ):
                self._add(Bound(end, "part"))
                yield from self._segments("clause")
        pending = self._packer.pending.text  # Signs with no word wait for the next one.
        over = self._packer.whole and (is_speakable(pending) or not _SIGN.search(pending))
        yield from self._segments("sentence" if over else None)

    def _advance(self, edge: Edge) -> Generator[Item | None, None, bool]:
        """Reads what opens the text: a break, a tag, a style or a sentence. False if only more text can tell."""
        text = self._text.text
        between = None if text[0].isalnum() else _BETWEEN.match(text)
        if between and (between["space"] or not self._plain):
            taken, self._text = self._text[: between.end()], self._text[between.end() :]
            if between[0] == " ":
                self._space = taken
            elif between["space"]:
                yield from self._read_breaks(between[0])
            elif between["pause"]:
                yield from self._segments("sentence")
                self._paused, seconds = True, pause_seconds(between[0])
                self._pauses = _checked_total(self._pauses + seconds)  # Markup may hide a tag from `write`.
                yield Pause(seconds)
            else:
                yield from self._switch_voice(voice_name(between[0]))
            return True
        if self._may_be_styled:
            if text[0] == "[" and "]" not in text and len(text) < LONGEST_TAG and edge < Edge.FLUSH:
                return False  # A style may follow a tag.
            if (end := leading_style(text, edge >= Edge.FLUSH)) is None:
                return False
            self._may_be_styled = False
            if end:
                self._style, self._text = bare_description(text[:end]), self._text[end:]
                if len(self._styles) < _MOST_STYLES:
                    self._styles[self._style] = None
                return True
        if not (bound := first_bound(text, edge, self._language, tags=not self._plain)):
            return False
        self._add(bound)
        yield from self._segments()
        return True

    def _read_breaks(self, space: str) -> Iterator[Item]:
        self._space = _SPACE if space.strip(BREAKS) else self._space
        for kind in BREAKS:
            if kind in space:
                self._packer.add_break(kind)
                self._context += "\n"
        if SECTION in space and self._said and not self._packer.pending:
            if not self._paused:
                yield Pause(_SECTION_SECONDS)
            self._paused = True
        elif SECTION in space or HEADING in space:
            yield from self._segments("section" if SECTION in space else "paragraph")
            self._paused = self._paused or (SECTION in space and self._said)

    def _switch_voice(self, name: str) -> Iterator[Item | None]:
        yield from self._segments("turn")
        self._voices.add(name)
        _check_voices(len(self._voices - {""}))
        while (options := self._options_of(name)) is None:
            yield None
        self._use(options)
        self._voice, self._may_be_styled, self._context = name, self._takes_style, ""
        self._style = self._style if not self._said else ""

    def _add(self, bound: Bound) -> None:
        written, self._text, context = self._text[: bound.end], self._text[bound.end :], self._context
        sentence = spoken_form(written, context, self._language, self._lists, self._normalize, self._plain)
        self._packer.add(sentence, bound.kind == "sentence", self._space, self._plain)
        self._context = f"{context} {written.text}"[-_CONTEXT:]
        self._space = _SPACE if written.text[-1].isspace() else NOTHING

    def _segments(self, ending: Ending | None = None, last: bool = False) -> Iterator[TextSegment]:
        for traced, ends in self._packer.segments(self._language, ending):
            if is_speakable(traced.text):
                self._said, self._paused = True, False
                spoken, seconds = for_the_model(traced.text, self._plain), expected_seconds(traced.text)
                place = traced.span()[1], last and not self._packer.pending
                voice = self._style, self._voice, self._language
                yield TextSegment(traced.written(), spoken, seconds, ends, *place, *voice, traced)


def _check_voices(count: int) -> None:
    if count > MAX_VOICES:
        raise InvalidInput(f"the text names more than {MAX_VOICES} voices")


def _checked_total(seconds: float) -> float:
    if seconds > MAX_TOTAL_PAUSE_SECONDS:
        raise InvalidInput(f"the pauses add up to more than {MAX_TOTAL_PAUSE_SECONDS} s")
    return seconds
