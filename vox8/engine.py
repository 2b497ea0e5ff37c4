"""The engine behind every front: load a model, turn requests into speech, close."""

import logging
import os
import secrets
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from vox8.audio.effects import shape
from vox8.casting import Casting
from vox8.errors import InvalidInput, LoadError, StorageError
from vox8.models import load_runner
from vox8.models.folder import read_config
from vox8.narration import Narration
from vox8.request import Request
from vox8.scheduler import Caller
from vox8.settings import DEFAULT_MODEL, LoadOptions, SpeechOptions, split_options
from vox8.settings.speech import VOXCPM_OPTIONS, ZONOS2_OPTIONS
from vox8.speech import LiveSpeech, Speech
from vox8.studio import Studio
from vox8.text.language import language_code
from vox8.text.script import Script
from vox8.voices import VoiceLibrary
from vox8.voices.finder import VoiceFinder
from vox8.voices.library import name_key
from vox8.voices.voice import DEFAULT, RANDOM, Voice

log = logging.getLogger(__name__)

Kind = TypeVar("Kind", bound=Speech)


class Engine:
    def __init__(self, model: str | Path = DEFAULT_MODEL, **options: object) -> None:
        """`model` is a folder, a GGUF file, a hub id or "demo". `options` are load options and speech defaults.

        A host that loads a model again passes the last engine's `default_voice` as `fallback_voice`.
        """
        fallback = options.get("fallback_voice")
        self.default_voice = fallback if isinstance(fallback, Voice) else None  # as it was last read
        self._default_is_lost = False
        if self.default_voice:
            del options["fallback_voice"]
        load, speech = split_options(options, LoadOptions, SpeechOptions)
        self.options = LoadOptions().updated(load)
        self.defaults = SpeechOptions().updated(_given(speech))
        self.runner = load_runner(model, self.options, self.defaults)
        self.info = self.runner.info
        self._foreign_options = (VOXCPM_OPTIONS | ZONOS2_OPTIONS) - self.info.own_options
        self._refuse_foreign(speech)
        self.voices = VoiceLibrary(self.options.voices_dir, self.info.folder / "voices")
        self._segment_seconds = _segment_seconds(self.info.folder) or self.info.segment_seconds
        path = Path(model).expanduser()
        self._studio = Studio(self.runner, self.options, self.voices, path if path.is_file() else self.info.folder)
        self.scheduler = self._studio.scheduler
        self._finder = VoiceFinder(self.voices, self.info, self._studio.encode, self.options.models_dir)
        try:
            self._read_default_voice()
        except BaseException:
            self.close()
            raise

    def say(self, text: str, **options: object) -> Speech:
        """`options` are speech options. `voice` may be a name, a clip's path or a clip's bytes."""
        clip = options.get("voice")
        if isinstance(clip, bytes):
            return self.submit(Request(text, options | {"voice": ""}, clip))
        return self.submit(Request(text, options, allow_paths=True))

    def submit(self, request: Request) -> Speech:
        """Checks and queues a request. A coroutine calls it in a thread if it `may_block`."""
        if not request.text.strip():
            raise InvalidInput("the text is empty")
        return self._open(request, Speech)

    def submit_live(self, request: Request) -> LiveSpeech:
        """For text that is still being written. The request holds its start, if any."""
        return self._open(request, LiveSpeech)

    def may_block(self, request: Request) -> bool:
        """Whether submitting may read a clip, and wait for the device to encode it."""
        name = name_key(str(request.options.get("voice") or ""))
        if name in ("", DEFAULT):
            name = name_key(self.defaults.voice)
        return request.clip is not None or name not in ("", DEFAULT, RANDOM)

    def voice(self, name_or_clip: str | bytes) -> Voice:
        """Finds or decodes a voice and keeps it ready, so that its first request is as quick as the next."""
        if isinstance(name_or_clip, bytes):
            return self._finder.from_bytes(name_or_clip)
        return self._finder.named(name_or_clip, allow_paths=True)

    def close(self) -> None:
        self._studio.close()

    def __enter__(self) -> "Engine":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open(self, request: Request, kind: type[Kind]) -> Kind:
        caller = self.scheduler.admit()  # first, so that a full queue is told before a clip is encoded
        try:
            return self._narrate(caller, request, kind)
        except BaseException:
            self.scheduler.dismiss(caller)
            raise

    def _narrate(self, caller: Caller, request: Request, kind: type[Kind]) -> Kind:
        given = _given(request.options)
        self._refuse_foreign(given)
        options = self.defaults.updated(given)
        voice = self._voice_for(request, options, given)
        if voice.settings:
            options = self.defaults.updated({**voice.settings, **given})
        limit = options.segment_seconds or self._segment_seconds
        script = Script(limit, language_code(options.language), options.normalize, self.info.takes_style)
        script.write(request.text)
        if kind is Speech:
            script.end()
        seed = secrets.randbelow(2**31) if options.seed is None else options.seed
        casting = Casting(self._studio, voice, options, seed, own_style="instructions" in given)
        narration = Narration(self._studio, caller, script, casting, options, seed, request.whole)
        narration.begin()
        chunks = shape(narration.chunks(), self.info.sample_rate, options)
        return kind(narration, chunks, options.sample_rate or self.info.sample_rate, seed)

    def _read_default_voice(self) -> Voice:
        """If its file has been deleted or damaged since the load, the voice that was last read keeps speaking."""
        try:
            self.default_voice, self._default_is_lost = self._finder.named(self.defaults.voice, allow_paths=True), False
        except (InvalidInput, StorageError) as error:
            if self.default_voice is None:
                raise
            if not self._default_is_lost:
                log.warning("the default voice speaks from memory, and the next start will fail: %s", error)
            self._default_is_lost = True
        return self.default_voice

    def _refuse_foreign(self, names: Iterable[str]) -> None:
        """A saved voice's settings are spared: it serves every model, and each reads its own."""
        if foreign := self._foreign_options.intersection(names):
            owner = "VoxCPM" if min(foreign) in VOXCPM_OPTIONS else "ZONOS2"
            raise InvalidInput(f"option {min(foreign)} is for {owner} models, and this one is {self.info.family}")

    def _voice_for(self, request: Request, options: SpeechOptions, given: Mapping[str, object]) -> Voice:
        """The load's `ref_text` is that of the load's voice or, if there is none, of clips that come without one."""
        own = "voice" in given and name_key(options.voice) not in (DEFAULT, name_key(self.defaults.voice))
        if request.clip is not None:
            voice = self._finder.from_bytes(request.clip)
        elif own:
            voice = self._finder.named(options.voice, request.allow_paths)
        else:
            voice = self._read_default_voice()
        if "ref_text" in given and not voice.recording:
            raise InvalidInput("ref_text is a clip's transcript, but the voice has no clip")
        is_default, is_bare = not own and request.clip is None, not (voice.name or voice.transcript)
        inherited = is_default if self.defaults.voice else is_bare
        if voice.recording and options.ref_text and ("ref_text" in given or inherited):
            return replace(voice, transcript=options.ref_text)
        return voice


def _given(options: Mapping[str, object]) -> dict[str, object]:
    """Clients send an empty text, or null, for what they leave to the default."""
    blank = ("voice", "ref_text", "instructions", "language")
    return {
        name: os.fspath(value) if isinstance(value, Path) else value
        for name, value in options.items()
        if name not in blank or str(value or "").strip()
    }


def _segment_seconds(folder: Path) -> float | None:
    """A model that was trained on short passages says so in its config.json, under "vox8"."""
    settings = read_config(folder).get("vox8", {}) if (folder / "config.json").exists() else {}
    try:
        checked = SpeechOptions().updated({"segment_seconds": settings.get("segment_seconds")})
    except (InvalidInput, AttributeError) as error:
        raise LoadError(f'cannot use "vox8" in {folder / "config.json"}: {error}') from None
    return checked.segment_seconds
