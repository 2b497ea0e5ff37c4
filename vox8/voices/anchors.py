"""The clips that pin a speaker who has none.

A seed repeats one take but does not hold a speaker across texts. So a name or a description speaks a fixed passage
once, and everything is cloned from that. The result is stored, as a GPU's rounding varies with the batch and could
draw another speaker after a restart.
"""

import contextlib
import logging
import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from vox8.errors import InvalidInput
from vox8.text.marks import pattern
from vox8.voices import file
from vox8.voices.legacy import name_digest
from vox8.voices.memo import Memo
from vox8.voices.voice import DEFAULT, Clip, Voice

log = logging.getLogger(__name__)

STORED_ANCHORS = 1000  # of descriptions, about 0.1 MB each; those that were used longest ago go first
_CACHED_ANCHORS = 64

# Changing a passage, or how the seed is drawn, gives everyone new speakers. The demo model knows these English words.
_ENGLISH = "Good morning and welcome. Listen, the story begins today in the little garden."
_CHINESE = "早上好，欢迎收听。今天的故事，就从这座小花园开始。"
_HAN = pattern(r"\p{Han}")


class Anchor(NamedTuple):
    """Who is to be pinned."""

    name: str
    description: str

    @property
    def passage(self) -> str:
        return _CHINESE if _HAN.search(self.description) else _ENGLISH

    @property
    def seed(self) -> int:
        return int(name_digest(*self)[:15], 16)


class AnchorStore:
    def __init__(self, folder: Path, model: str, encoder: str, path_keys: Sequence[str] = ()) -> None:
        """`model` is a digest of the weights. Speakers that were stored under one of `path_keys` are carried over."""
        self._folder, self._model, self._encoder, self._path_keys = folder, model, encoder, path_keys
        self._clips: Memo[Clip] = Memo(_CACHED_ANCHORS)

    def get(self, anchor: Anchor) -> Clip | None:
        path = self._path(anchor)
        if clip := self._clips.get(anchor) or self._read(path):
            _mark_used(path)
            return self._clips.keep(anchor, clip)
        for key in self._path_keys:
            if clip := self._read(self._folder / self._name(key, anchor)):
                return self._store(anchor, clip)
        return None

    def keep(self, anchor: Anchor, clip: Clip) -> Clip:
        """Of two requests that pin one speaker at once, both get the first one's clip."""
        return self.get(anchor) or self._store(anchor, clip)

    def _read(self, path: Path) -> Clip | None:
        """A damaged file is set aside, so that it can still be restored."""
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

    def _store(self, anchor: Anchor, clip: Clip) -> Clip:
        path = self._path(anchor)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            if not path.exists():  # One that cannot be read now may be sound.
                file.VoiceFile.of(Voice(clip=clip, transcript=anchor.passage), self._encoder).write(path)
            _mark_used(path)
            stored = sorted(path.parent.glob(f"described-*{file.SUFFIX}"), key=lambda each: each.stat().st_mtime_ns)
            for unused in stored[:-STORED_ANCHORS]:
                unused.unlink(missing_ok=True)
        except OSError as error:
            log.warning("cannot store a speaker, who may differ after a restart; set voices_dir: %s", error)
        return self._clips.keep(anchor, clip)

    def _path(self, anchor: Anchor) -> Path:
        return self._folder / self._model[:16] / self._name(self._model, anchor)

    def _name(self, model: str, anchor: Anchor) -> str:
        kind = "described" if anchor.name == DEFAULT and anchor.description else "named"
        return f"{kind}-{name_digest(model, self._encoder, *anchor)[:32]}{file.SUFFIX}"


def _mark_used(path: Path) -> None:
    """With an explicit time, because the file system's own clock is too coarse to order uses."""
    now = time.time_ns()
    with contextlib.suppress(OSError):
        os.utime(path, ns=(now, now))
