"""A folder of voices: `.voice` files, and clips with an optional `.txt` transcript and `.json` notes beside them."""

import json
import logging
import os
import re
import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal, NamedTuple

from vox8.audio.clip import read_clip
from vox8.errors import InvalidInput, StorageError
from vox8.settings.pronunciations import checked_entry
from vox8.system.files import FileCache, data_folder, utf8_text
from vox8.text.cleanup import clean
from vox8.text.pronunciations import PronunciationList
from vox8.voices import file
from vox8.voices.cloning import clip_notes, transcript_mismatch
from vox8.voices.voice import DEFAULT, RANDOM, STOCK_VOICES, EncodedClip, Voice

CLIP_SUFFIXES = frozenset(
    (".wav", ".mp3", ".m4a", ".mp4", ".aac", ".flac", ".ogg", ".oga", ".opus", ".webm", ".aif", ".aiff")
)

log = logging.getLogger(__name__)

_SUFFIXES = CLIP_SUFFIXES | {file.SUFFIX, ".txt", ".json"}
_LONGEST_NAME = 60  # characters of up to four bytes, within a file name's 255
_LONGEST_NOTE = 2**16  # bytes
_LARGEST_LIST = 2**18  # bytes of pronunciations
_NO_PRONUNCIATIONS = PronunciationList()
_NAMES_IN_AN_ERROR = 50
_CHECKING_RATE = 16000

Files = dict[str, Path]  # of one voice, by suffix in lower case


class UnknownVoice(InvalidInput):
    """No voice has this name."""


class VoiceExists(InvalidInput):
    """A saved voice already has this name."""

    code = "voice_exists"


class VoiceEntry(NamedTuple):
    name: str
    kind: Literal["saved", "model", "stock"]
    description: str = ""
    transcript: str = ""
    notes: tuple[str, ...] = ()  # from `add` alone: what of the clip and its transcript will not be used


class VoiceLibrary:
    """The voices by name, ignoring case: saved ones first, then the model's own, then the stock ones."""

    def __init__(self, folder: Path | str | None = None, model_voices: Path | None = None) -> None:
        self.folder = Path(folder or data_folder() / "voices").expanduser().absolute()
        self._model_voices = model_voices
        self._cached_scan = FileCache(self._scan, 4)
        self._list_file = self.folder / "pronunciations.txt"
        self._cached_list = FileCache(_read_pronunciations, 1)

    def pronunciations(self) -> PronunciationList:
        """The list that serves every voice."""
        try:
            return self._cached_list(self._list_file)
        except OSError:
            return _NO_PRONUNCIATIONS

    def list(self) -> list[VoiceEntry]:
        entries = {name: VoiceEntry(name, "stock", description) for name, description in STOCK_VOICES.items()}
        for folder in (self._model_voices, self.folder):
            for key, files in self._listing(folder).items():
                try:
                    path = source_of(files)
                    notes = file.read_header(path) if file.SUFFIX in files else read_notes(files)
                except (InvalidInput, OSError) as error:
                    log.warning("the voice %s cannot be used: %s", key, error)
                    continue
                kind: Literal["saved", "model"] = "saved" if folder == self.folder else "model"
                entries[key] = VoiceEntry(_name_of(path), kind, notes.description, notes.transcript)
        return sorted(entries.values(), key=lambda entry: (entry.kind == "stock", name_key(entry.name)))

    def find(self, name: str) -> Files | None:
        key = name_key(name)
        return self._listing(self.folder).get(key) or self._listing(self._model_voices).get(key)

    def add(
        self,
        name: str,
        clip: bytes | None = None,
        *,
        transcript: str = "",
        description: str = "",
        settings: Mapping[str, object] | None = None,
        replace: bool = False,
    ) -> VoiceEntry:
        """Saves a voice from an audio or `.voice` file. Without one, the description designs the speaker."""
        name = _checked_name(name)
        saved, facts = _checked_source(clip, transcript, description)
        given = {"transcript": _one_line(transcript), "description": _one_line(description), "settings": settings}
        header = file.checked_header(**saved.header.model_dump() | {key: note for key, note in given.items() if note})
        path = self.folder / (name + file.SUFFIX)
        with self._changing():
            old = self._scan(self.folder).get(name_key(name), {})
            if old and not replace:
                raise VoiceExists(f"there is already a voice named {name!r}; remove it or replace it")
            path = old.get(file.SUFFIX, path)
            saved._replace(header=header).write(path)
            _delete(other for other in old.values() if other != path)
        why_unused = transcript_mismatch(facts, clean(header.transcript)) if facts and header.transcript else ""
        notes = clip_notes(facts, why_unused) if facts else []
        return VoiceEntry(_name_of(path), "saved", header.description, header.transcript, tuple(notes))

    def pin(self, voice: Voice, encoder: str) -> None:
        """Writes a described voice's speaker into its own file, unless that has changed or holds one already."""
        with suppress(StorageError, InvalidInput, OSError):  # The store of pinned speakers has it too.
            path = self._listing(self.folder).get(voice.name, {}).get(file.SUFFIX)
            if path is None or file.read_header(path).pinned:
                return
            with self._changing():
                saved = file.parse(read_voice_bytes(path))
                unchanged = (saved.header.description, saved.header.settings) == (voice.description, voice.settings)
                if unchanged and not (saved.audio or saved.encoded):
                    file.VoiceFile.of(voice, encoder).write(path)

    def remove(self, name: str) -> None:
        if name_key(name) not in self._scan(self.folder):
            if self.find(name) or name_key(name) in STOCK_VOICES:
                raise InvalidInput(f"the voice {name!r} is built in and cannot be removed")
            raise self.unknown(name)
        with self._changing():
            files = self._scan(self.folder).get(name_key(name), {})
            _delete(files[suffix] for suffix in sorted(files, key=lambda suffix: suffix not in CLIP_SUFFIXES))

    def unknown(self, name: str) -> UnknownVoice:
        names = [*{*self._listing(self.folder), *self._listing(self._model_voices)} - set(STOCK_VOICES)]
        more = [f"{len(names) - _NAMES_IN_AN_ERROR} more"] * (len(names) > _NAMES_IN_AN_ERROR)
        known = ", ".join([*sorted(names)[:_NAMES_IN_AN_ERROR], *more, *STOCK_VOICES, DEFAULT, RANDOM])
        return UnknownVoice(f"unknown voice {name!r:.200}; the voices are {known}")

    def _listing(self, folder: Path | None) -> dict[str, Files]:
        try:
            return self._cached_scan(folder) if folder else {}
        except OSError:
            return {}

    def _scan(self, folder: Path) -> dict[str, Files]:
        found: dict[str, Files] = {}
        try:
            paths = sorted(folder.iterdir()) if folder.is_dir() else []
        except OSError as error:
            raise StorageError(f"cannot read the voices in {folder}: {error.strerror}") from None
        for path in paths:
            if path.suffix.lower() in _SUFFIXES and not path.name.startswith(".") and path.is_file():
                found.setdefault(name_key(_name_of(path)), {})[path.suffix.lower()] = path
        return {key: files for key, files in found.items() if files.keys() - {".txt", ".json"}}

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """One writer at a time, across processes."""
        from filelock import FileLock

        try:
            self.folder.mkdir(parents=True, exist_ok=True)
            with FileLock(self.folder / ".lock"):
                yield
        except OSError as error:
            raise StorageError(f"cannot change the voices in {self.folder}: {error.strerror}") from None


def name_key(name: str) -> str:
    return unicodedata.normalize("NFC", name.strip()).casefold()


def source_of(files: Files) -> Path:
    if file.SUFFIX in files:
        return files[file.SUFFIX]
    clips = [path for suffix, path in files.items() if suffix in CLIP_SUFFIXES]
    if len(clips) > 1:
        raise InvalidInput(f"{clips[0].name} and {clips[1].name} have the same voice name; rename one of them")
    return clips[0]


def read_voice_bytes(path: Path) -> bytes:
    with path.open("rb") as source:
        return source.read(file.LARGEST + 1)  # one more shows that it is too large


def transcript_beside(clip: Path) -> Files:
    for path in (clip.with_suffix(".txt"), clip.with_suffix(".TXT")):
        if path.is_file() and clip.suffix.lower() != file.SUFFIX:
            return {".txt": path}
    return {}


def read_notes(files: Files) -> file.Header:
    """The transcript, description and settings that lie beside a clip."""
    notes = {}
    if path := files.get(".json"):
        try:
            notes = json.loads(read_text(path))
        except (ValueError, RecursionError) as error:
            raise InvalidInput(f"{path.name} is not JSON: {error}") from None
        if not isinstance(notes, dict) or notes.keys() - {"transcript", "description", "settings"}:
            raise InvalidInput(f"{path.name} must be an object of transcript, description and settings, and no more")
    if path := files.get(".txt"):
        notes["transcript"] = _one_line(read_text(path))
    return file.checked_header(**notes)


def read_text(path: Path) -> str:
    with path.open("rb") as text:
        data = text.read(_LONGEST_NOTE + 1)
    if len(data) > _LONGEST_NOTE:
        raise InvalidInput(f"{path.name} is too long to describe a clip")
    return utf8_text(data, path.name)


def _read_pronunciations(path: Path) -> PronunciationList:
    """A fault in the file must not fail every request, so it is logged and the rest is used."""
    entries = []
    try:
        if not path.is_file() or path.stat().st_size > _LARGEST_LIST:
            raise InvalidInput(f"it must be a file of at most {_LARGEST_LIST // 1024} KiB")
        lines = utf8_text(path.read_bytes(), path.name).splitlines()
    except (InvalidInput, OSError) as error:
        log.warning("%s is not used: %s", path, error)
        return _NO_PRONUNCIATIONS
    for number, line in enumerate(lines, 1):
        if line.strip() and not line.lstrip().startswith("# "):
            try:
                entries.append(checked_entry(line.split("=", 1)))
            except ValueError as error:
                log.warning("line %d of %s is not used: %s", number, path, error)
    return PronunciationList(tuple(entries))


def _name_of(path: Path) -> str:
    """A file name that is not UTF-8 is read as Latin-1."""
    try:
        return path.stem.encode().decode()
    except UnicodeError:
        return os.fsencode(path.stem).decode("latin-1")


def _checked_name(name: str) -> str:
    name = unicodedata.normalize("NFC", name.strip())
    letters = "".join(character for character in name if not unicodedata.category(character).startswith("M"))
    if not re.fullmatch(r"\w[\w .'’()-]*", letters) or len(name) > _LONGEST_NAME:
        raise InvalidInput(
            f"{name!r:.80} cannot be a voice's name: use up to {_LONGEST_NAME} letters, digits, spaces, dots, "
            "hyphens, underscores, apostrophes and parentheses, starting with a letter or a digit"
        )
    if name_key(name) in (RANDOM, DEFAULT):
        raise InvalidInput(f"the name {name!r} is reserved")
    return name


def _checked_source(clip: bytes | None, transcript: str, description: str) -> tuple[file.VoiceFile, EncodedClip | None]:
    """The file to save, and the measurements of its clip if it has one."""
    if clip is None:
        if transcript.strip() or not description.strip():
            raise InvalidInput("a voice needs a clip, with or without its transcript, or else a description")
        return file.VoiceFile(file.Header()), None
    saved = file.parse_any(clip)
    if saved.header.pinned:  # A new description draws a new speaker.
        same = _one_line(description) in ("", saved.header.description)
        return saved if same else file.VoiceFile(file.Header(settings=saved.header.settings)), None
    if saved.audio is None:
        return saved, saved.clip_for(saved.header.encoder) if saved.header.seconds else None
    samples, complete, ends_cleanly = read_clip(saved.audio, _CHECKING_RATE)
    return saved, EncodedClip({}, len(samples) / _CHECKING_RATE, complete, ends_cleanly)


def _one_line(text: str) -> str:
    return " ".join(text.removeprefix("\ufeff").split())


def _delete(paths: Iterable[Path]) -> None:
    for path in paths:
        path.unlink(missing_ok=True)
