"""Giving the Markdown parser pieces of a line, each as soon as nothing in it is still open."""

from itertools import islice

from vox8.settings import SpeechOptions
from vox8.text.markdown import InlineParser
from vox8.text.marks import pattern
from vox8.text.stage import BREAKS, WINDOW, Edge, Stage
from vox8.text.traced import NOTHING, Traced

_MOST_MARKS = 48  # in one piece, which bounds the parser's time
_MOST_TRIES = 4  # of pieces that end at a clause. After them, a piece runs to the end of its block.
_CONTEXT = 24  # characters

_MARK = pattern(r"[*_~`\[<&\\]")
_ANY_MARK = pattern(r"[*_~`\[\]<>&\\)]")
_PLAIN_END = pattern(rf"(?r)[\s{BREAKS}[\p{{P}}--\p{{ASCII}}--’]]")
_BREAK = pattern(rf"[{BREAKS}]")
_CLOSERS = r"""*_~`)\]"'”’»」』）"""
_PIECE_END = pattern(
    rf"[.!?,;:…][{_CLOSERS}]{{0,8}}(?=\s)|[。！？，；：](?:[{_CLOSERS}]{{0,8}}(?=[^{_CLOSERS}(\[]))?|>(?=.)"
)
_WIDE_MARK = pattern(r"[。！？，；：]")


class Inline(Stage):
    def __init__(self, options: SpeechOptions) -> None:
        super().__init__()
        self._parser = InlineParser(options)
        self._before = ""  # the last characters that were given out
        self._tried = self._tries = 0  # the end of the last piece that left something open, and how many did

    def step(self, edge: Edge) -> Traced | None:
        text = self.buffer.text[:WINDOW]
        if not text:
            return None
        mark = _MARK.search(text)
        if plain := _PLAIN_END.search(text, 0, mark.start() if mark else WINDOW):
            return self._give(self._take(plain.end()))
        if not mark:
            return self._give(self._take(WINDOW)) if edge or len(text) == WINDOW else None
        too_many = next(islice(_MARK.finditer(text), _MOST_MARKS, None), None)
        limit = too_many.start() if too_many else WINDOW
        block_end = _BREAK.search(text, 0, limit)
        if self._tries < _MOST_TRIES and (end := self._next_end(text, block_end.start() if block_end else limit)):
            piece, still_open = self._parse(end)
            self._tried, self._tries = end, self._tries + 1
            return NOTHING if still_open else self._accept(piece, end)
        if block_end:
            return self._accept(self._parse(block_end.start())[0], block_end.start())
        if len(text) >= limit:
            piece, still_open = self._parse(limit)
            # What opens late may close just past the limit, and gets another try.
            end = next((start for start in still_open if start > limit // 2), limit)
            return self._accept(piece if end == limit else self._parse(end)[0], end)
        if edge:
            piece, still_open = self._parse(len(text))
            if edge >= Edge.FLUSH or not still_open:
                return self._accept(piece, len(text))
        return None

    def _next_end(self, text: str, limit: int) -> int:
        """The next place where a piece may end, past a mark that the last try did not see. 0 if there is none yet."""
        if not (mark := (_ANY_MARK if self._tried else _MARK).search(text, self._tried, limit)):
            return 0
        wide = _WIDE_MARK.search(text, mark.start(), limit)
        for found in _PIECE_END.finditer(text, max(0, min(mark.start(), self._tried) - 9), min(limit + 1, WINDOW)):
            if found.end() > mark.start():
                return min(found.end(), wide.end() if wide else limit)
        return 0

    def _parse(self, end: int) -> tuple[Traced, list[int]]:
        following = self.buffer.text[end : end + 1] if self.buffer.text[end - 1] == ">" else ""
        return self._parser.parse(self.buffer[:end], self._before, following)

    def _accept(self, piece: Traced, end: int) -> Traced:
        self._take(end)
        self._tried = self._tries = 0
        return self._give(piece)

    def _give(self, piece: Traced) -> Traced:
        self._before = (self._before + piece.text)[-_CONTEXT:]
        return piece
