"""The clips that pin a speaker who has none.

A seed repeats one take but does not hold a speaker across texts. So a name or a description speaks a fixed passage
once, and everything is cloned from that. The result is stored, as a GPU's rounding varies with the batch and could
draw another speaker after a restart.
"""

import hashlib
import logging
from pathlib import Path
from typing import NamedTuple

from vox8.errors import InvalidInput
from vox8.text.marks import pattern
from vox8.voices import file
from vox8.voices.memo import Memo
from vox8.voices.voice import DEFAULT, Clip, Voice

log = logging.getLogger(__name__)

STORED_ANCHORS = 1000  # of descriptions, about 0.1 MB each; those that were read longest ago go first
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
        return int(_digest(*self)[:15], 16)


class AnchorStore:
    def __init__(self, folder: Path, model: str, encoder: str) -> None:
        """`model` tells these weights from others that share the folder."""
        self._folder, self._model, self._encoder = folder, model, encoder
        self._clips: Memo[Clip] = Memo(_CACHED_ANCHORS)

    def get(self, anchor: Anchor) -> Clip | None:
        if clip := self._clips.get(anchor):
            return clip
        path = self._path(anchor)
        try:
            clip = file.parse(path.read_bytes()).clip_for(self._encoder)
        except (OSError, InvalidInput):
            return None
        try:
            path.touch()
        except OSError:
            log.debug("cannot mark %s as used", path)
        return clip and self._clips.keep(anchor, clip)

    def keep(self, anchor: Anchor, clip: Clip) -> Clip:
        """Of two requests that pin one speaker at once, both get the first one's clip."""
        if earlier := self.get(anchor):
            return earlier
        try:
            self._folder.mkdir(parents=True, exist_ok=True)
            file.VoiceFile.of(Voice(clip=clip, transcript=anchor.passage), self._encoder).write(self._path(anchor))
            stored = sorted(self._folder.glob("described-*"), key=lambda path: path.stat().st_mtime_ns)
            for path in stored[:-STORED_ANCHORS]:
                path.unlink(missing_ok=True)
        except OSError as error:
            log.warning("cannot store a speaker, who may differ after a restart; set voices_dir: %s", error)
        return self._clips.keep(anchor, clip)

    def _path(self, anchor: Anchor) -> Path:
        kind = "described" if anchor.name == DEFAULT and anchor.description else "named"
        return self._folder / f"{kind}-{_digest(self._model, self._encoder, *anchor)[:32]}{file.SUFFIX}"


def _digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode()).hexdigest()
