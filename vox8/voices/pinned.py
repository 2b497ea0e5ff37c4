"""Pinned speakers: stored clips that hold a voice which has only a name or a description.

A seed repeats one generation but does not hold a speaker across texts. So such a voice speaks a fixed passage once, and
everything is cloned from that. The clip is stored, as a GPU's rounding varies with the batch and could give another
speaker after a restart.
"""

import contextlib
import logging
import os
import threading
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from cachetools import LRUCache

from vox8.errors import InvalidInput
from vox8.text.marks import pattern
from vox8.voices import file
from vox8.voices.legacy import name_digest
from vox8.voices.voice import DEFAULT, EncodedClip, Voice

log = logging.getLogger(__name__)

STORED_DESCRIPTIONS = 1000  # of descriptions, about 0.1 MB each; those that were used longest ago go first
_CACHED_SPEAKERS = 64

# Changing a passage, or how the seed is drawn, gives everyone new speakers. The demo model knows these English words.
_ENGLISH = "Good morning and welcome. Listen, the story begins today in the little garden."
_CHINESE = "早上好，欢迎收听。今天的故事，就从这座小花园开始。"
_HAN = pattern(r"\p{Han}")


class PinnedSpeaker(NamedTuple):
    """The key of a pinned speaker, which also decides their passage and seed."""

    name: str
    description: str

    @property
    def passage(self) -> str:
        return _CHINESE if _HAN.search(self.description) else _ENGLISH

    @property
    def seed(self) -> int:
        return int(name_digest(*self)[:15], 16)


class PinnedSpeakerStore:
    """The `.speakers` folder for one model, behind an LRU cache."""

    def __init__(self, folder: Path, model: str, encoder: str, path_keys: Sequence[str] = ()) -> None:
        """`model` is a digest of the weights. Speakers that were stored under one of `path_keys` are carried over."""
        self._folder, self._model, self._encoder, self._path_keys = folder, model, encoder, path_keys
        self._clips, self._lock = LRUCache[PinnedSpeaker, EncodedClip](_CACHED_SPEAKERS), threading.Lock()

    def get(self, speaker: PinnedSpeaker) -> EncodedClip | None:
        path = self._path(speaker)
        with self._lock:
            cached = self._clips.get(speaker)
        if clip := cached or self._read(path):
            _mark_used(path)
            return self._remember(speaker, clip)
        for key in self._path_keys:
            if clip := self._read(self._folder / self._name(key, speaker)):
                return self._store(speaker, clip)
        return None

    def keep(self, speaker: PinnedSpeaker, clip: EncodedClip) -> EncodedClip:
        """Stores `clip` unless the speaker has one, and returns the one that holds."""
        return self.get(speaker) or self._store(speaker, clip)

    def _read(self, path: Path) -> EncodedClip | None:
        """The clip in this file, if any. A damaged file is set aside, so that it can still be restored."""
        try:
            if clip := file.parse(path.read_bytes()).clip_for(self._encoder):
                return clip
            raise InvalidInput("it holds no encoded clip")
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError as error:
            log.warning("cannot read a stored speaker, who is recorded again and may differ: %s", error)
        except InvalidInput as error:
            aside = path.with_suffix(".damaged")
            log.warning("a stored speaker is recorded again and may differ; the old file is %s: %s", aside, error)
            with contextlib.suppress(OSError):
                path.replace(aside)
        return None

    def _store(self, speaker: PinnedSpeaker, clip: EncodedClip) -> EncodedClip:
        path = self._path(speaker)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if not path.exists():  # One that cannot be read now may be sound.
                file.VoiceFile.of(Voice(clip=clip, transcript=speaker.passage), self._encoder).write(path)
            _mark_used(path)
            stored = sorted(path.parent.glob(f"described-*{file.SUFFIX}"), key=lambda each: each.stat().st_mtime_ns)
            for unused in stored[:-STORED_DESCRIPTIONS]:
                unused.unlink(missing_ok=True)
        except OSError as error:
            log.warning("cannot store a speaker, who may differ after a restart; set voices_dir: %s", error)
        return self._remember(speaker, clip)

    def _remember(self, speaker: PinnedSpeaker, clip: EncodedClip) -> EncodedClip:
        with self._lock:
            return self._clips.setdefault(speaker, clip)

    def _path(self, speaker: PinnedSpeaker) -> Path:
        return self._folder / self._model[:16] / self._name(self._model, speaker)

    def _name(self, model: str, speaker: PinnedSpeaker) -> str:
        kind = "described" if speaker.name == DEFAULT and speaker.description else "named"
        return f"{kind}-{name_digest(model, self._encoder, *speaker)[:32]}{file.SUFFIX}"


def _mark_used(path: Path) -> None:
    """Sets the file's time for LRU eviction. The file system's own clock is too coarse to order uses."""
    now = time.time_ns()
    with contextlib.suppress(OSError):
        os.utime(path, ns=(now, now))
