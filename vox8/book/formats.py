"""Where a book is written, in which format and at which bit rate."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from vox8.audio.encode import FORMATS, Format
from vox8.errors import InvalidInput

M4B = "m4b"
BOOK_FORMATS = {M4B: FORMATS["aac"]} | {name: FORMATS[name] for name in ("mp3", "opus", "flac")}

_MP4_SUFFIXES = (".m4b", ".m4a")
_DEFAULT_KILOBITS = {M4B: 64, "mp3": 64, "opus": 32}
_USUAL_RATE = 48_000  # It stands for the model's own, which is not known before it loads.
_MPEG1_KILOBITS = (32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320)
_MPEG2_KILOBITS = (8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160)


class Target(NamedTuple):
    path: Path  # an M4B file, or else a folder
    kind: str  # a key of `BOOK_FORMATS`
    format: Format
    work: Path

    @classmethod
    def of(
        cls, path: Path, kind: str | None, kilobits: int | None, sample_rate: int | None, work: Path | None
    ) -> "Target":
        """Checks what was chosen, and fills in the rest."""
        suffix = "" if path.is_dir() else path.suffix.lower()
        kind = kind or (M4B if suffix in _MP4_SUFFIXES else "mp3")
        names_audio = suffix in _MP4_SUFFIXES or any(suffix in each.extensions for each in FORMATS.values())
        if kind != M4B and (names_audio or path.is_file()):
            raise InvalidInput(f"cannot write {path}: name an .m4b file, or a folder for the chapters")
        if kind == M4B and path.exists() and not (path.is_file() or path.is_dir()):
            raise InvalidInput(f"cannot write {path}: an M4B must be an ordinary file")
        whole = path.resolve()
        work = work or whole.parent / f"{whole.stem if kind == M4B else whole.name}.work"
        if work.resolve() in (whole, *whole.parents):
            raise InvalidInput("the output cannot be in the work folder")
        BOOK_FORMATS[kind].check_rate(sample_rate or _USUAL_RATE)
        return cls(path, kind, _at_bit_rate(kind, kilobits, sample_rate or _USUAL_RATE), work)


def _at_bit_rate(kind: str, kilobits: int | None, sample_rate: int) -> Format:
    """A codec would take the nearest rate that it has, and say nothing."""
    if kind not in _DEFAULT_KILOBITS:
        if kilobits is not None:
            raise InvalidInput(f"{kind} is lossless, and takes no --bit-rate")
        return BOOK_FORMATS[kind]
    allowed = _kilobits(kind, sample_rate)
    if (kilobits := min(_DEFAULT_KILOBITS[kind], allowed[-1]) if kilobits is None else kilobits) not in allowed:
        choices = f"{allowed[0]} to {allowed[-1]}" if isinstance(allowed, range) else ", ".join(map(str, allowed))
        raise InvalidInput(f"{kind} at {sample_rate} Hz cannot have a --bit-rate of {kilobits}; it takes {choices}")
    return BOOK_FORMATS[kind].at_bit_rate(1000 * kilobits)


def _kilobits(kind: str, sample_rate: int) -> Sequence[int]:
    if kind == "mp3":
        return _MPEG1_KILOBITS if sample_rate >= 32_000 else _MPEG2_KILOBITS[: None if sample_rate >= 16_000 else 8]
    return range(16, min(256, 6 * sample_rate // 1000) + 1) if kind == M4B else range(8, 257)
