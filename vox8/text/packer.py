"""Packing sentences into segments of about the wanted length."""

from collections.abc import Iterator

from vox8.text.cuts import TINY_SECONDS, Cut, Ending, choose_cut
from vox8.text.duration import expected_seconds
from vox8.text.marks import CJK, full_stop, is_speakable, pattern
from vox8.text.stage import BREAKS, CELL, LINE
from vox8.text.traced import NOTHING, Traced

_PUNCTUATED = pattern(r"""(?r)[\p{Terminal_Punctuation}…—–][\p{Pe}\p{Pf}"'“]*""")
_ONLY_MARKS = pattern(r"[\p{Sentence_Terminal}…,\s]*")
_CJK = pattern(CJK)


class Packer:
    def __init__(self, limit: float) -> None:
        self.limit = limit  # expected seconds of a segment
        self.pending = NOTHING  # spoken text that is in no segment yet
        self.whole = True  # It ends where a sentence does.
        self._seconds = 0.0
        self._bounds: list[Cut] = []
        self._break = ""  # the strongest since the last sentence

    def add_break(self, kind: str) -> None:
        self._break, self.whole = max(self._break or kind, kind, key=BREAKS.index), True

    def add(self, sentence: Traced, whole: bool, space: Traced, plain: bool) -> None:
        """`whole` says that it is not just a sentence's first part, and `space` is what came before it."""
        speakable = is_speakable(sentence.text)
        if not sentence or (not (speakable or plain) and _ONLY_MARKS.fullmatch(sentence.text)):
            return
        if self.pending:
            text, joint = self.pending.text, ""
            if self._break and not _PUNCTUATED.match(text) and is_speakable(text[-40:]):
                joint = full_stop(text) if self._break != CELL else "，" if _CJK.match(text[-1]) else ","
            if self.whole and speakable and self._break != CELL:
                ending: Ending = "sentence" if self._break in ("", LINE) else "paragraph"
                self._bounds.append(Cut(len(text) + len(joint), ending))
            if not space and (self._break or (self.whole and speakable)) and not _CJK.match((text + joint)[-1]):
                joint += " "
            sentence = Traced.inserted(joint) + space + sentence
        self.pending += sentence
        self._seconds += expected_seconds(sentence.text)
        self.whole, self._break = whole, ""

    def segments(self, language: str, ending: Ending | None = None) -> Iterator[tuple[Traced, Ending]]:
        """With an `ending` for the last one, all that is pending. Otherwise it keeps enough back to leave no scrap."""
        while self.pending and (ending or self._seconds > self.limit + TINY_SECONDS):
            whole = self._seconds <= self.limit and not self._bounds
            cut = None if whole else choose_cut(self.pending, self._bounds, self.limit, language)
            if cut is None:
                segment, self.pending, self._bounds, self._seconds = self.pending, NOTHING, [], 0.0
                yield segment, ending or "clause"
            else:
                segment, rest = self.pending[: cut.end].strip(), self.pending[cut.end :].strip()
                removed = len(self.pending) - len(rest)
                self._bounds = [Cut(at - removed, kind) for at, kind in self._bounds if at > removed]
                self.pending, self._seconds = rest, expected_seconds(rest.text)
                yield segment, cut.ending
