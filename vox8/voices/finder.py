"""From a request's `voice`, or its clip's bytes, to a `Voice`. Each clip is decoded and encoded once."""

import hashlib
import os
import threading
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from cachetools import LRUCache, cached

from vox8.audio.clip import DecodedClip, read_clip
from vox8.errors import InvalidInput, Vox8Error
from vox8.models.interface import RunnerInfo
from vox8.system.allowed_paths import AllowedPaths
from vox8.system.files import FileCache
from vox8.voices import file
from vox8.voices.library import (
    CLIP_SUFFIXES,
    Files,
    UnknownVoice,
    VoiceLibrary,
    name_key,
    read_notes,
    read_voice_bytes,
    source_of,
    transcript_beside,
)
from vox8.voices.voice import DEFAULT, RANDOM, STOCK_VOICES, EncodedClip, Voice

CACHED_VOICES = 64  # of at most 30 s, which VoxCPM2 encodes in 0.4 MB

_LARGEST_ENCODING = 2**23  # bytes


class ClipModel(NamedTuple):
    """The loaded model, as far as clips need it."""

    info: RunnerInfo
    encode: Callable[[DecodedClip], EncodedClip]


class VoiceFinder:
    def __init__(self, library: VoiceLibrary, model: ClipModel | None, models_dir: Path | None) -> None:
        """With no `model`, a voice's clip is left empty."""
        self._library, self._model = library, model
        self._models_dir = (models_dir or Path()).expanduser()
        # LocalAI gives a voice profile a new path for each request, so only the content finds it again.
        self._by_content = cached(
            LRUCache(CACHED_VOICES), lambda data: hashlib.sha256(data).digest(), condition=threading.Condition()
        )(self._read)
        self._by_file = FileCache(lambda path: self.from_bytes(read_voice_bytes(path)), CACHED_VOICES)
        self._decoding = threading.Lock()  # one at a time, which bounds memory

    def named(self, name: str, allow_paths: bool | AllowedPaths) -> Voice:
        key = name_key(name)
        if key in ("", DEFAULT, RANDOM):
            return Voice(key or DEFAULT)
        if files := self._library.find(name):
            return self._from_files(key, source_of(files), files)
        if key in STOCK_VOICES:
            return Voice(key, description=STOCK_VOICES[key])
        if name.startswith("localai://"):
            raise InvalidInput("LocalAI resolves a voice profile only in a request's voice, not in the model's YAML")
        if allow_paths and name.isprintable():
            path = Path.home() / name[2:] if name.startswith("~/") else self._models_dir / name
            if found := _clip_at(path, allow_paths):
                return self._from_files("", *found)
            if "/" in name or path.suffix.lower() in CLIP_SUFFIXES:
                listed = isinstance(allow_paths, AllowedPaths)
                missing = f"{name!r:.200} is not a clip in an allowed folder" if listed else f"there is no file {path}"
                raise UnknownVoice(f"{missing:.320}: {self._library.unknown(name)}")
        raise self._library.unknown(name)

    def is_ready(self, name: str) -> bool:
        """Whether `named` would return at once. A path never counts: its file may be on a slow disk."""
        if (key := name_key(name)) in ("", DEFAULT, RANDOM):
            return True
        try:
            files = self._library.find(name)
            return self._by_file.holds(source_of(files)) if files else key in STOCK_VOICES
        except (OSError, Vox8Error):
            return False

    def from_bytes(self, data: bytes) -> Voice:
        """The voice in an audio file or a `.voice` file."""
        return self._by_content(data)

    def _from_files(self, name: str, path: Path, files: Files) -> Voice:
        try:
            voice = self._by_file(path)
            if path.suffix.lower() == file.SUFFIX or not files.keys() & {".txt", ".json"}:
                return replace(voice, name=name)
            notes = read_notes(files)
            return Voice(name, voice.clip, notes.transcript, notes.description, notes.settings)
        except OSError as error:
            raise InvalidInput(f"cannot read the voice {path.name}: {error.strerror}") from None
        except InvalidInput as error:
            raise InvalidInput(f"{path.name}: {error}") from None

    def _read(self, data: bytes) -> Voice:
        saved = file.parse_any(data)
        clip: EncodedClip | None
        if self._model is None:
            clip = EncodedClip({}, 0, True, True, saved.header.pinned) if saved.audio or saved.encoded else None
        elif saved.audio is not None:
            with self._decoding:
                clip = self._model.encode(read_clip(saved.audio, self._model.info.clip_rate))
        elif len(data) > _LARGEST_ENCODING:
            raise InvalidInput("the voice file is too large to be an encoded clip")
        else:
            clip = saved.clip_for(self._model.info.clip_encoder)
        return Voice("", clip, saved.header.transcript, saved.header.description, saved.header.settings)


def _clip_at(path: Path, allow_paths: bool | AllowedPaths) -> tuple[Path, Files] | None:
    """The clip and its transcript. A file that is not allowed counts as missing."""
    if not isinstance(allow_paths, AllowedPaths):
        # Path.is_file raises on a name that is too long.
        return (path, transcript_beside(path)) if os.path.isfile(path) else None  # noqa: PTH113
    # Otherwise a detour such as /private/x/../../clips/a.wav would tell whether /private/x exists.
    path = Path(os.path.realpath(path.parent), path.name)
    if not allow_paths.admits(path):
        return None
    return path, {suffix: beside for suffix, beside in transcript_beside(path).items() if allow_paths.admits(beside)}
