"""The engine behind every front: load a model, turn requests into speech, close."""

import logging
import secrets
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import cast

from vox8.engine.clip_encoder import ClipEncoder
from vox8.engine.jobs import RequestState
from vox8.engine.pipeline import RequestPipeline
from vox8.engine.scheduler import Scheduler
from vox8.engine.speaker import Resources
from vox8.engine.speakers import Choice, RequestSpeakers
from vox8.engine.speech import LiveSpeech, Speech
from vox8.errors import InvalidInput, StorageError
from vox8.models.registry import DEFAULT_MODEL, AnyLoadOptions, AnySpeechOptions, load_runner, refuse_foreign
from vox8.request import Request
from vox8.settings import SpeechOptions, split_options
from vox8.text.segmenter import Segmenter
from vox8.text.tags import voice_names
from vox8.voices import VoiceLibrary
from vox8.voices.digest import model_digest
from vox8.voices.dry_run import configured_segment_seconds
from vox8.voices.finder import ClipModel, VoiceFinder
from vox8.voices.legacy import path_keys
from vox8.voices.library import name_key
from vox8.voices.pinned import PinnedSpeakerStore
from vox8.voices.voice import DEFAULT, Voice, given_options, options_with

log = logging.getLogger(__name__)


class Engine:
    """A loaded model that speaks. One engine serves many threads."""

    def __init__(self, model: str | Path = DEFAULT_MODEL, **options: object) -> None:
        """Loads `model`: a folder, a GGUF file, a hub id or "demo". `options` are load options and speech defaults.

        A host that loads a model again passes the last engine's `default_voice` as `fallback_voice`.
        """
        self.default_voice = cast(Voice | None, options.pop("fallback_voice", None))  # as it was last read
        self._default_is_lost = False
        load, speech = split_options(options, AnyLoadOptions, AnySpeechOptions)
        self.options = AnyLoadOptions().updated(load)
        self.defaults = AnySpeechOptions().updated(given_options(speech))
        self.runner = load_runner(model, self.options, self.defaults)
        self.name, self.info = str(model), self.runner.info
        self.voices = VoiceLibrary(self.options.voices_dir, self.info.folder / "voices")
        self._segment_seconds = configured_segment_seconds(self.info.folder) or self.info.segment_seconds
        path, store = Path(model).expanduser(), self.voices.folder / ".speakers"
        digest = model_digest(path if path.is_file() else self.info.folder, self.options.lora)
        earlier = path_keys(store, self.info.folder, self.options.lora, digest)
        self.scheduler = Scheduler(self.runner, self.options.max_queue)
        pinned, encoder = (
            PinnedSpeakerStore(store, digest, self.info.clip_encoder, earlier),
            ClipEncoder(self.scheduler),
        )
        self._resources = Resources(self.scheduler, encoder, pinned, self.voices)
        self._finder = VoiceFinder(self.voices, ClipModel(self.info, encoder.encode), self.options.models_dir)
        try:
            self._read_default_voice()
        except BaseException:
            self.close()
            raise

    def say(self, text: str, **options: object) -> Speech:
        """Queues `text`, with speech options. `voice` may be a name, a clip's path or a clip's bytes."""
        clip = options.get("voice")
        if isinstance(clip, bytes):
            return self.submit(Request(text, options | {"voice": ""}, clip))
        return self.submit(Request(text, options, allow_paths=True))

    def submit(self, request: Request) -> Speech:
        """Checks and queues a request. A coroutine calls it in a thread if it `may_block`."""
        if not request.text.strip():
            raise InvalidInput("the text is empty")
        return Speech(self._open(request, live=False))

    def submit_live(self, request: Request) -> LiveSpeech:
        """Opens a request for text that is still being written. `request` holds its start, if any."""
        return LiveSpeech(self._open(request, live=True))

    def may_block(self, request: Request) -> bool:
        """Whether submitting may read a clip, and wait for the device to encode it."""
        name = str(request.options.get("voice") or "")
        if name_key(name) in ("", DEFAULT):
            name = self.defaults.voice
        return request.clip is not None or not all(map(self._finder.is_ready, [name, *voice_names(request.text)]))

    def voice(self, name_or_clip: str | bytes) -> Voice:
        """Finds or decodes a voice and keeps it ready, so that its first request is as quick as the next."""
        if isinstance(name_or_clip, bytes):
            return self._finder.from_bytes(name_or_clip)
        return self._finder.named(name_or_clip, allow_paths=True)

    def close(self) -> None:
        self.scheduler.close()
        self._resources.encoder.close()

    def __enter__(self) -> "Engine":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open(self, request: Request, live: bool) -> RequestPipeline:
        state = self.scheduler.admit()  # first, so that a full queue is told before a clip is encoded
        try:
            return self._build_pipeline(state, request, live)
        except BaseException:
            self.scheduler.dismiss(state)
            raise

    def _build_pipeline(self, state: RequestState, request: Request, live: bool) -> RequestPipeline:
        given = given_options(request.options)
        refuse_foreign(given, self.info.family)  # A saved voice's settings are spared: they serve every model.
        options = self.defaults.updated(given)
        voice = self._voice_for(request, options, given)
        if voice.settings or options.pronunciations:
            options = options_with(self.defaults, voice, given)
        if options.seed is None:
            options = options.model_copy(update={"seed": secrets.randbelow(2**31)})

        def find(name: str) -> Choice:
            """The voice of a tag. The request's clip and its transcript belong to the request's own voice."""
            if request.clip is None and name_key(name) == (name_key(options.voice) or DEFAULT):
                return voice, options
            named = {key: value for key, value in given.items() if key != "ref_text"} | {"voice": name}
            found = self._voice_for(replace(request, clip=None), self.defaults.updated(named), named)
            return found, options_with(self.defaults, found, named | {"seed": options.seed})

        speakers = RequestSpeakers(self._resources, state, (voice, options), find, "instructions" in given)
        limit, pronunciations = options.segment_seconds or self._segment_seconds, self.voices.pronunciations()
        segmenter = Segmenter(limit, options, self.info.takes_style, pronunciations, speakers.options_of)
        segmenter.write(request.text)
        if not live:
            segmenter.end()
        for name in segmenter.voices():  # An unknown one fails now, and not in the middle of the audio.
            speakers.load(name)
        return RequestPipeline(self.scheduler, state, segmenter, speakers, options, request.whole)

    def _read_default_voice(self) -> Voice:
        """The default voice, or the one that was last read if its file has since been deleted or damaged."""
        try:
            self.default_voice, self._default_is_lost = self._finder.named(self.defaults.voice, allow_paths=True), False
        except (InvalidInput, StorageError) as error:
            if self.default_voice is None:
                raise
            if not self._default_is_lost:
                log.warning("the default voice speaks from memory, and the next start will fail: %s", error)
            self._default_is_lost = True
        return self.default_voice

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
