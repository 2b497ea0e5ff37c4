"""Text in which each character remembers where it came from, through every rewriting on its way to the model."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from vox8.request import Word
from vox8.text.marks import UNSPACED, is_speakable, pattern


@dataclass(eq=False, slots=True)
class Swap:
    """The origin that all characters of one replacement share."""

    written: str  # "" for a tag or phonemes that the caller wrote, which subtitles leave out
    start: int
    end: int


Origin = int | Swap | None  # an offset into the caller's text, a replacement, or a separator of ours
Edit = tuple[int, int, "Traced"]  # what takes the place of text[start:end]

_WORD = pattern(
    rf"[\p{{Ps}}\p{{Pi}}]*+(?:(?={UNSPACED})[เ-ไເ-ໄ]?\X(?:(?<=[\u17d2\u1039])\X)*+[ーゃゅょャュョะาະາ]*+"
    rf"[\p{{P}}--\p{{Ps}}--\p{{Pi}}]*+|[\S--{UNSPACED}--[「『（《]]++)|\S"
)


@dataclass(slots=True)
class Traced:
    text: str
    origins: Sequence[Origin]  # a range while nothing has been changed, which is cheap to slice

    @staticmethod
    def at(text: str, offset: int) -> "Traced":
        return Traced(text, range(offset, offset + len(text)))

    @staticmethod
    def inserted(text: str = "") -> "Traced":
        return Traced(text, [None] * len(text))

    def __len__(self) -> int:
        return len(self.text)

    def __getitem__(self, part: slice) -> "Traced":
        return Traced(self.text[part], self.origins[part])

    def __add__(self, other: "Traced") -> "Traced":
        if not (self.text and other.text):
            return self if self.text else other
        first, second = self.origins, other.origins
        if isinstance(first, range) and isinstance(second, range) and first.stop == second.start:
            return Traced(self.text + other.text, range(first.start, second.stop))
        return Traced(self.text + other.text, [*first, *second])

    def strip(self) -> "Traced":
        start, end = len(self.text) - len(self.text.lstrip()), len(self.text.rstrip())
        return self if end - start == len(self.text) else self[start:end]

    def edited(self, edits: Iterable[Edit]) -> "Traced":
        """`edits` come in order. One that starts inside an earlier one is dropped."""
        texts, origins, done = [], list[Origin](), 0
        for start, end, new in edits:
            if start >= done:
                texts += [self.text[done:start], new.text]
                origins += [*self.origins[done:start], *new.origins]
                done = end
        return Traced("".join(texts) + self.text[done:], [*origins, *self.origins[done:]]) if texts else self

    def swap(self, start: int, end: int, spoken: str, written: str | None = None) -> Edit:
        """The edit that has `spoken` said for text[start:end], which subtitles go on showing unless `written` does."""
        old = self[start:end]
        origin = Swap(old.written() if written is None else written, *old.span())
        return start, end, Traced(spoken, [origin] * len(spoken))

    def span(self) -> tuple[int, int]:
        """Where it lies in the caller's text."""
        if isinstance(self.origins, range):
            return self.origins.start, self.origins.stop
        first = next((origin for origin in self.origins if origin is not None), 0)
        last = next((origin for origin in reversed(self.origins) if origin is not None), -1)
        return first if isinstance(first, int) else first.start, last + 1 if isinstance(last, int) else last.end

    def written(self) -> str:
        if isinstance(self.origins, range) or (Swap not in map(type, self.origins) and None not in self.origins):
            return self.text
        return " ".join("".join(written for written, _, _ in self._pieces()).split())

    def words(self) -> tuple[Word, ...]:
        """The written words. A replacement stays whole, and a mark that stands alone joins the word before it."""
        pieces = [piece for piece in self._pieces() if piece[0]]
        # One character for each piece. A replacement is a word of its own among characters of an unspaced script.
        outline = "".join("x" if isinstance(origin, Swap) and text.strip() else text[0] for text, _, origin in pieces)
        words: list[Word] = []
        for found in _WORD.finditer(outline):
            texts, spokens, origins = zip(*pieces[found.start() : found.end()], strict=True)
            text, spoken = "".join(texts), "".join(spokens).strip()
            start, end = Traced("", origins).span()
            if words and not (is_speakable(text) and is_speakable(words[-1].spoken)) and _is_loose(spoken, words[-1]):
                last, space = words.pop(), " " * (outline[found.start() - 1] == " ")
                text, start, spoken = last.text + space + text, last.start, last.spoken + space + spoken
            words.append(Word(text, start, end, spoken))
        return tuple(words)

    def _pieces(self) -> Iterator[tuple[str, str, Origin]]:
        """What is written and what is said, for each character or replacement."""
        for origin, run in groupby(zip(self.text, self.origins, strict=True), lambda pair: pair[1]):
            spoken = "".join(character for character, _ in run)
            if isinstance(origin, Swap):
                yield origin.written, origin.written if "{" in spoken else spoken, origin
            elif origin is not None:
                yield spoken, spoken, origin
            elif " " in spoken:
                yield " ", " ", None


NOTHING = Traced.inserted()
_LOOSE = pattern(r"[\p{P}--[%&@#*/§]]+")


def _is_loose(spoken: str, before: Word) -> bool:
    return bool(_LOOSE.fullmatch(spoken) or _LOOSE.fullmatch(before.spoken))
