"""The two forms of a finished book: one M4B file, or a folder with a tagged file for each chapter."""

import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import Protocol

from vox8.audio.aac_parts import FRAME, AacPart, write_part
from vox8.audio.encode import Format
from vox8.audio.m4b import ChapterMark, write_m4b
from vox8.audio.tagged import write_tagged
from vox8.book.document import Book
from vox8.book.encoding import Stretch, StretchEncoder
from vox8.book.track import Mastering, Placement
from vox8.book.work import Position
from vox8.system.files import whole_file
from vox8.text.marks import pattern

_PART_SECONDS = 120  # Short enough that the last parts are soon done, when speaking has ended.
_LONGEST_NAME = 120  # bytes of a title in a file's name
_NOT_IN_NAMES = pattern(r"[\s/\\:*?\"<>|\p{C}]+")


class Output(Protocol):
    """Takes each chapter's passages in turn. Their places count from the chapter's start."""

    def add(self, placement: Placement) -> None: ...

    def end_chapter(self, number: int, length: int) -> tuple[Path, int]:
        """Gives the file that will hold the chapter, and the sample at which it starts there.

        `length` is a whole number of AAC frames, and the first and the last are silent.
        """

    def write(self) -> None:
        """Writes the output, once the encoder has finished."""


class _Writer:
    def __init__(
        self, path: Path, book: Book, audio_format: Format, mastering: Mastering, encoder: StretchEncoder
    ) -> None:
        assert audio_format.codec
        self._path, self._book, self._mastering, self._encoder = path, book, mastering, encoder
        self._format, self._codec = audio_format, audio_format.codec
        self._cover = book.cover.data if book.cover else None
        self._placements: list[Placement] = []  # not yet with the encoder

    def _tags(self, title: str) -> dict[str, str]:
        author = dict.fromkeys(("artist", "album_artist"), self._book.author) if self._book.author else {}
        return {"title": title, "album": self._book.title, "genre": "Audiobook"} | author


class M4bOutput(_Writer):
    """Cuts chapters into parts in the silence between passages, so that even one chapter is encoded side by side."""

    def __init__(
        self, path: Path, book: Book, audio_format: Format, mastering: Mastering, encoder: StretchEncoder
    ) -> None:
        super().__init__(path, book, audio_format, mastering, encoder)
        self._parts: list[AacPart] = []
        self._marks: list[ChapterMark] = []
        self._chapter_start = self._part_start = 0  # in the book, and in the chapter

    def add(self, placement: Placement) -> None:
        cut = (placement.start // FRAME - 1) * FRAME
        is_due = cut - self._part_start >= _PART_SECONDS * self._mastering.sample_rate
        if is_due and self._placements and self._placements[-1].end <= cut - FRAME:
            self._end_part(cut)
        self._placements.append(placement)

    def end_chapter(self, number: int, length: int) -> tuple[Path, int]:
        self._end_part(length)
        self._marks.append(ChapterMark(self._book.chapters[number - 1].title, self._chapter_start))
        self._chapter_start, self._part_start = self._chapter_start + length, 0
        return self._path, self._marks[-1].start

    def write(self) -> None:
        rate, tags = self._mastering.sample_rate, self._tags(self._book.title)
        with whole_file(self._path.resolve()) as file:
            write_m4b(file, self._parts, rate, self._codec, self._marks, tags, self._cover)

    def _end_part(self, end: int) -> None:
        stretch = Stretch(self._placements, self._part_start, end, self._mastering, write_part, (self._codec,))
        self._parts.append(AacPart(self._encoder.submit(stretch), (end - self._part_start) // FRAME))
        self._placements, self._part_start = [], end


class FolderOutput(_Writer):
    def __init__(
        self, path: Path, book: Book, audio_format: Format, mastering: Mastering, encoder: StretchEncoder
    ) -> None:
        super().__init__(path, book, audio_format, mastering, encoder)
        self._encoded: dict[Path, Path] = {}  # by where each goes

    def add(self, placement: Placement) -> None:
        self._placements.append(placement)

    def end_chapter(self, number: int, length: int) -> tuple[Path, int]:
        title, count = self._book.chapters[number - 1].title, len(self._book.chapters)
        arguments = self._codec, self._tags(title) | {"track": f"{number}/{count}"}, self._cover
        name = _NOT_IN_NAMES.sub(" ", title).encode()[:_LONGEST_NAME].decode(errors="ignore").strip(" .")
        path = self._path / (f"{number:0{max(2, len(str(count)))}} {name}".strip() + self._format.extensions[0])
        stretch = Stretch(self._placements, 0, length, self._mastering, write_tagged, arguments)
        self._encoded[path], self._placements = self._encoder.submit(stretch), []
        return path, 0

    def write(self) -> None:
        self._path.mkdir(exist_ok=True)
        for path, encoded in self._encoded.items():
            with encoded.open("rb") as source, whole_file(path) as file:
                shutil.copyfileobj(source, file)


def remove_renamed(earlier: Sequence[Position], now: Sequence[Position], chapters: int) -> None:
    """Removes the last run's file of a chapter that now has another name or number, which a player would also play."""
    files = {each.chapter: Path(each.file) for each in now}
    sample, kept = Path(now[0].file), set(files.values())
    for number, file in {each.chapter: Path(each.file) for each in earlier}.items():
        is_sibling = (file.parent, file.suffix) == (sample.parent, sample.suffix)
        if is_sibling and file not in kept and (number in files or number > chapters):
            for suffix in (file.suffix, ".srt", ".vtt"):
                file.with_suffix(suffix).unlink(missing_ok=True)
