"""Who speaks a long text: the request for each take of a passage, and the key under which its audio is kept."""

import hashlib
from collections.abc import Iterator, Mapping
from functools import cache
from typing import Protocol

from vox8.audio.pcm import Samples
from vox8.book.passages import VERBATIM, Passage
from vox8.book.work import content_key
from vox8.models.registry import AnySpeechOptions
from vox8.request import Request
from vox8.text.language import language_code

# These reach the audio only through a passage's spoken text and style, or not at all.
NOT_IN_KEYS = {
    "actions", "code_blocks", "instructions", "normalize", "priority", "pronunciations", "retry_badcase",
    "retry_badcase_max_times", "segment_seconds", "text_format", "voice",
}  # fmt: skip
_APPLIED_BEFORE = ("actions", "code_blocks", "instructions", "pronunciations", "segment_seconds")
_APPLIED_AFTER = ("fade_out", "sample_rate", "speed")  # so that changing them respeaks nothing


class PendingSpeech(Protocol):
    """A request that has been sent. Its attributes hold once it has been read."""

    @property
    def sample_rate(self) -> int: ...

    @property
    def notes(self) -> list[str]: ...

    def __iter__(self) -> Iterator[Samples]: ...

    def close(self) -> None: ...


class SpeechSource(Protocol):
    """An engine or a server."""

    window: int  # how many requests to keep in flight
    sample_rate: int
    cuts_as_planned: bool  # It has the model by whose segment length the passages were cut.

    def submit(self, request: Request) -> PendingSpeech:
        """It does not wait for the speech."""

    def identity(self, voice: str) -> object:
        """JSON that changes when the model or this voice does."""


def may_batch(device: str, path: str) -> bool:
    """Whether passages may be spoken together, by a `RunnerInfo`'s words.

    On a CPU a resumed run must give the same audio as an unbroken one. There only integer arithmetic rounds a passage
    the same in any batch. A GPU makes no such promise, and is far too slow without a batch.
    """
    return device != "cpu" or path.startswith("8-bit")


class Narrator:
    def __init__(self, source: SpeechSource, options: Mapping[str, object], clip: bytes | None) -> None:
        """`options` are speech options, and `clip` is cloned in place of their voice."""
        self.options = AnySpeechOptions().updated(options)
        self.language = language_code(self.options.language)
        self.window, self.sample_rate = source.window, source.sample_rate
        self._source, self._clip, self._identity = source, clip, cache(source.identity)
        self._sent = {name: value for name, value in options.items() if name not in _APPLIED_BEFORE + _APPLIED_AFTER}
        self._sent |= {**VERBATIM, "priority": "batch"}
        # A saved voice's own tempo and fade are the engine's to apply, unless they are overridden.
        self._sent |= {name: neutral for name, neutral in (("speed", 1), ("fade_out", 0)) if name in options}
        if not (source.cuts_as_planned or "segment_seconds" in options):
            del self._sent["segment_seconds"]
        self._keyed = AnySpeechOptions().updated(self._sent).model_dump(exclude_unset=True, exclude=NOT_IN_KEYS)
        self._keyed |= {"seed": self.options.seed or 0, "language": self.language}
        self._clip_digest = clip and hashlib.sha256(clip).hexdigest()

    def key(self, passage: Passage) -> str:
        clip = None if passage.voice else self._clip_digest
        voice = self._identity(passage.voice or ("" if clip else self.options.voice))
        return content_key(voice, clip, self._keyed, passage.style, passage.spoken)

    def submit(self, passage: Passage, take: int) -> PendingSpeech:
        """The seed comes from the words, so a passage sounds the same wherever and whenever it is spoken."""
        options = self._sent | {"seed": int(content_key(self.options.seed or 0, take, passage.spoken)[:13], 16)}
        if passage.style:
            options["instructions"] = passage.style
        if passage.voice:
            options = {name: value for name, value in options.items() if name != "ref_text"} | {"voice": passage.voice}
        if passage.respelled_twice:  # The engine's own lists cannot be turned off, so it does the respelling.
            options["pronunciations"] = self.options.pronunciations
        text, clip = passage.text if passage.respelled_twice else passage.spoken, None if passage.voice else self._clip
        return self._source.submit(Request(text, options, clip, allow_paths=True, whole=True))
