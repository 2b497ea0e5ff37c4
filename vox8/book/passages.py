"""Passages: the segments of a long text, each of which is spoken by a request of its own.

Paragraphs are cut one by one, so an edit moves no cut outside its own paragraph.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from vox8.book.document import Block
from vox8.errors import InvalidInput
from vox8.text import MAX_CHARACTERS
from vox8.text.cuts import GAP_SECONDS
from vox8.text.duration import expected_seconds
from vox8.text.language import detect_language, language_code
from vox8.text.marks import is_speakable, pattern
from vox8.text.segmenter import Pause
from vox8.text.spoken import for_the_model
from vox8.text.styles import leading_style
from vox8.voices.dry_run import PlannedSegment, dry_run

VERBATIM = {"text_format": "plain", "segment_seconds": 30}  # options that leave a passage whole and as it is

_SCENE_BREAK_SECONDS = 1.5
_LANGUAGE_SAMPLE = 20_000  # characters
# As much of a paragraph as one request takes, up to the end of a sentence or else of a word.
_STRETCH = f".{{1,{MAX_CHARACTERS // 4}}}"
_PIECE = pattern(rf"(?s){_STRETCH}\Z|{_STRETCH}(?:\p{{Sentence_Terminal}}\s|[。！？])|{_STRETCH}\s|{_STRETCH}")
_LETTERS = pattern(r"[\p{L}\p{N}]+")
_RANGE = pattern(r"(?=.*[0-9])([0-9]{1,9})?(-)?([0-9]{1,9})?")


class Passage(NamedTuple):
    text: str  # as written
    spoken: str  # as the model gets it
    voice: str  # if a tag names one
    style: str
    respelled_twice: bool = False  # A pronunciation list would change `spoken` again, as "C=C sharp" does.
    lead: float = 0.0  # seconds of silence before it
    pause: float = 0.0  # and after it

    @property
    def seconds(self) -> float:
        """Expected, at the model's own tempo."""
        return expected_seconds(self.spoken)


class Planner:
    """Cuts text as the engine would, with no model loaded."""

    def __init__(self, model: str, options: Mapping[str, object], speed: float) -> None:
        """`options` are load and speech options. Gaps shorten with `speed`, and a text's own pauses do not."""
        self._model, self._options, self._speed = model, options, speed
        plain = next(each for each in dry_run("Text", model, **{**options, **VERBATIM}) if not isinstance(each, Pause))
        self._own_voice, self.own_style = plain.voice, plain.style  # of text that has no tags

    def passages(self, text: str) -> list[Passage]:
        """Of one text, as `say` takes it. Only a pause that it asks for follows its end."""
        items = list(self._items(text))
        if items and isinstance(last := items[-1], Passage):
            items[-1] = last._replace(pause=0.0)
        return self._joined(items)

    def chapter(self, blocks: Iterable[Block]) -> list[Passage]:
        """A `[voice:NAME]` tag holds to the chapter's end. A paragraph's opening parenthesis is no style."""
        items: list[Passage | Pause] = []
        voice, after_break = "", False
        for block in blocks:
            if not is_speakable(block.text):
                items += [] if after_break else [Pause(_SCENE_BREAK_SECONDS)]
            after_break = not is_speakable(block.text)
            text = for_the_model(block.text) if leading_style(block.text, finished=True) else block.text
            for piece in () if after_break else _PIECE.findall(text):
                items += self._items(f"[voice:{voice}] {piece}" if voice else piece)
                voice = next((item.voice for item in reversed(items) if isinstance(item, Passage)), "")
            if items and isinstance(last := items[-1], Passage):
                items[-1] = last._replace(pause=GAP_SECONDS["section" if block.level else "paragraph"] / self._speed)
        return self._joined(items)

    def _items(self, text: str) -> Iterator[Passage | Pause]:
        for item in dry_run(text, self._model, **self._options) if is_speakable(text) else ():
            if isinstance(item, Pause):
                yield item
            else:
                voice = "" if item.voice == self._own_voice else item.voice
                is_respelled = _LETTERS.findall(item.text) != _LETTERS.findall(item.spoken) or "{" in item.spoken
                twice = is_respelled and self._respoken(item) != [item.spoken]
                gap = GAP_SECONDS[item.ending] / self._speed
                yield Passage(item.text, item.spoken, voice, item.style, twice, pause=gap)

    def _respoken(self, segment: PlannedSegment) -> list[str]:
        options = {**self._options, **VERBATIM} | ({} if segment.voice == self._own_voice else {"voice": segment.voice})
        return [each.spoken for each in dry_run(segment.spoken, self._model, **options) if not isinstance(each, Pause)]

    @staticmethod
    def _joined(items: Iterable[Passage | Pause]) -> list[Passage]:
        """A pause takes the place of the gap after the passage before it."""
        passages: list[Passage] = []
        asked = 0.0
        for item in items:
            if isinstance(item, Passage):
                passages.append(item if passages else item._replace(lead=asked))
                asked = 0.0
            else:
                asked += item.seconds
                passages[-1:] = [last._replace(pause=asked) for last in passages[-1:]]
        return passages


def language_of(texts: Sequence[str], stated: str = "") -> str:
    """One language for all the texts, as a short passage does not tell its own. Much text outranks what is `stated`."""
    sample = ""
    for text in texts[len(texts) // 2 :] if sum(map(len, texts)) > 2 * _LANGUAGE_SAMPLE else texts:
        if len(sample := f"{sample} {text[:_LANGUAGE_SAMPLE]}") >= _LANGUAGE_SAMPLE:
            return detect_language(sample) or language_code(stated)
    return language_code(stated) or detect_language(sample)


def chosen_chapters(choice: str, count: int) -> list[int]:
    """The numbers in a choice such as `1,4-6,9-`, in the book's order."""
    numbers: set[int] = set()
    for part in choice.split(","):
        if not (found := _RANGE.fullmatch(part.replace(" ", ""))):
            raise InvalidInput(f"cannot read --chapters {choice!r:.60}; write it as 1,4-6,9-")
        first, last = int(found[1] or 1), int(found[3] or (count if found[2] else found[1]))
        if not 1 <= first <= last <= count:
            raise InvalidInput(f"--chapters {part.strip()} is not within this book's 1-{count}; --list shows them")
        numbers.update(range(first, last + 1))
    return sorted(numbers)
