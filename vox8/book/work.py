"""The work folder, which keeps what is finished under a digest of its content.

vox8-work.json       the format's version
speech/KEY.json      a passage's `Record`; it is written after the audio, so it never names half a file
speech/KEY-N.wav     its take number N
encoded/KEY          a stretch of finished output
timeline.json        where each passage lay in the last output
"""

import contextlib
import hashlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
from filelock import FileLock, Timeout
from pydantic import BaseModel, TypeAdapter, ValidationError

from vox8.audio.encode import FORMATS
from vox8.audio.pcm import FULL_SCALE, Samples
from vox8.errors import InvalidInput
from vox8.system.files import whole_file, write_whole

VERSION = 1

_MARKER, _LOCK, _DRAFTS = "vox8-work.json", ".lock", ".*.part"
_WAV_HEADER = 44  # bytes


class Record(BaseModel, frozen=True):
    """What is known of a passage. With neither samples nor a failure, it is still to be spoken."""

    takes: int = 0  # made so far, so also the number of the next
    kept: int = 0  # the number of the one that is stored
    samples: int = 0
    sample_rate: int = 0
    failure: str = ""  # why no take could be made
    listener: str = ""  # the Whisper that has heard it
    differences: tuple[tuple[str, str], ...] = ()  # from the text: the words that should be, and those that were heard


class StoredAudio(NamedTuple):
    path: Path
    samples: int
    sample_rate: int

    def read(self) -> Samples:
        return np.fromfile(self.path, "<i2", offset=_WAV_HEADER) / FULL_SCALE


class Position(NamedTuple):
    """Where a passage lies in the output."""

    key: str
    chapter: int  # its number
    file: str
    start: float  # seconds into it
    end: float


_TIMELINE = TypeAdapter(list[Position])


def content_key(*content: object) -> str:
    """Changing how keys are made needs a new `VERSION`, or finished work is spoken again."""
    return hashlib.sha256(json.dumps(content, sort_keys=True, default=str).encode()).hexdigest()[:32]


class WorkFolder:
    def __init__(self, path: Path) -> None:
        self.path, self._speech, self.encoded = path, path / "speech", path / "encoded"

    @classmethod
    @contextlib.contextmanager
    def opened(cls, path: Path) -> Iterator["WorkFolder"]:
        """Makes or checks the folder, holds it against other runs, and clears away what a killed one left."""
        marker = path / _MARKER
        if path.exists() and not marker.exists() and not (path.is_dir() and all(map(_is_ours, path.iterdir()))):
            raise InvalidInput(f"{path} is not a work folder; name another with --work")
        path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(path / _LOCK).acquire(blocking=False)
        except Timeout:
            raise InvalidInput(f"another run is using the work folder {path}") from None
        with lock:
            if not marker.exists():
                write_whole(marker, json.dumps({"version": VERSION}).encode())
            if (version := _version(marker)) != VERSION:
                why = "is from a newer vox8" if isinstance(version, int) else f"has a damaged {_MARKER}"
                raise InvalidInput(f"the work folder {path} {why}; delete it, or name another with --work")
            work = cls(path)
            for folder in (path, work._speech, work.encoded):
                folder.mkdir(exist_ok=True)
                for draft in folder.glob(_DRAFTS):
                    draft.unlink(missing_ok=True)
            yield work

    def record(self, key: str) -> Record:
        """A passage whose files are missing or cut short, as after a power cut, is to be spoken again."""
        try:
            record = Record.model_validate_json((self._speech / f"{key}.json").read_bytes())
        except (FileNotFoundError, ValidationError):
            return Record()
        if record.samples and _size(self.audio(key, record).path) != _WAV_HEADER + 2 * record.samples:
            return Record(takes=record.kept)
        return record

    def audio(self, key: str, record: Record) -> StoredAudio:
        return StoredAudio(self._speech / f"{key}-{record.kept}.wav", record.samples, record.sample_rate)

    def keep(self, key: str, record: Record, samples: Samples | None = None) -> None:
        """Stores a record, with its take if that is new, and removes the take that it replaces."""
        earlier = self.record(key)
        if samples is not None:
            FORMATS["wav"].save(self.audio(key, record).path, [samples], record.sample_rate)
        with whole_file(self._speech / f"{key}.json") as file:
            file.write(record.model_dump_json(exclude_defaults=True).encode())
        if earlier.samples and (earlier.kept != record.kept or not record.samples):
            self.audio(key, earlier).path.unlink(missing_ok=True)

    def discard(self, key: str) -> None:
        """Has a passage spoken again, with a seed that it has not had."""
        self.keep(key, Record(takes=self.record(key).takes))

    def timeline(self) -> list[Position]:
        try:
            return _TIMELINE.validate_json((self.path / "timeline.json").read_bytes())
        except (FileNotFoundError, ValidationError):
            return []

    def keep_timeline(self, positions: list[Position]) -> None:
        write_whole(self.path / "timeline.json", _TIMELINE.dump_json(positions))


def _is_ours(path: Path) -> bool:
    return path.name == _LOCK or path.match(_DRAFTS)


def _version(marker: Path) -> object:
    try:
        return json.loads(marker.read_bytes())["version"]
    except (ValueError, LookupError, TypeError):
        return None


def _size(path: Path) -> int | None:
    return path.stat().st_size if path.exists() else None
