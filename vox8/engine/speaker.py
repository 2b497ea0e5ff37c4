"""Resolving a voice to the one speaker who reads all of that voice's segments."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import replace
from enum import Enum, auto
from typing import NamedTuple

from vox8.audio.pcm import Samples
from vox8.engine.clip_encoder import ClipEncoder
from vox8.engine.jobs import RequestState
from vox8.engine.retry import SegmentRetry, SegmentState, derived_seed
from vox8.engine.scheduler import Scheduler
from vox8.errors import InvalidInput
from vox8.models.interface import CloneMode, SegmentRequest
from vox8.settings import SpeechOptions
from vox8.text.duration import expected_seconds
from vox8.text.language import language_code
from vox8.text.segmenter import TextSegment
from vox8.voices import VoiceLibrary
from vox8.voices.cloning import Speaker, choose_mode, clip_notes, cloned_speaker, speaker_in, style_obstacle
from vox8.voices.pinned import PinnedSpeaker, PinnedSpeakerStore
from vox8.voices.style import Style, design_of
from vox8.voices.voice import RANDOM, EncodedClip, Voice

# A first segment shorter than these holds too little of a random speaker to clone from.
_ENOUGH_SECONDS = 2.5
_ENOUGH_STEPS = 16
_PASSAGE_STEPS = 64  # more than a pinned speaker's passage takes


class Resources(NamedTuple):
    """What all of an engine's requests share."""

    scheduler: Scheduler
    encoder: ClipEncoder
    pinned: PinnedSpeakerStore
    library: VoiceLibrary


class SpeakerState(Enum):
    UNDECIDED = auto()  # The choice depends on the first segment.
    SAMPLING = auto()  # A random speaker reads the first segment, and is cloned from it for the rest.
    RECORDING = auto()  # A voice with no clip reads its fixed passage, to be pinned.
    ENCODING = auto()  # That speech is being encoded as a clip.
    READY = auto()


class SpeakerResolver:
    def __init__(self, resources: Resources, request: RequestState, voice: Voice, options: SpeechOptions) -> None:
        self._resources, self._request, self._info = resources, request, resources.scheduler.runner.info
        self._voice, self.options = voice, options
        self.style = Style("", "")  # of the next segment
        self.segments = 0  # that the speaker has been given
        self.state = SpeakerState.UNDECIDED
        self.mode = "none"  # how the first segment is cloned
        self.notes = clip_notes(voice.recording) if voice.recording else []
        self._speaker = Speaker()
        self._own_speech_mode: CloneMode = "reference"  # how the model's own speech is cloned
        self._transcript = ""  # of that speech
        self._audio: list[Samples] = []  # that speech
        self._design = design_of(voice)
        if (options.instructions or self._design) and not self._info.takes_style:
            raise InvalidInput("this model takes no instructions, and cannot design a voice from a description")

    def poll(self, segment: TextSegment) -> Speaker | None:
        """The speaker for the next segment, or None until the request's next wakeup."""
        if self.state is SpeakerState.UNDECIDED:
            self._decide(segment)
            if self.state is SpeakerState.SAMPLING:
                self.segments += 1
                return self._speaker
        if self.state is SpeakerState.SAMPLING and self._audio:
            self._encode(lambda: self._resources.encoder.encode_speech(self._audio))
        if self.state is SpeakerState.RECORDING:
            self._audio += self._recording.poll(may_hold=True)
            if self._recording.state is SegmentState.DONE:
                self._encode(self._pin_recording)
        if self.state is SpeakerState.ENCODING and self._encoding.done():
            self._clone_own_speech(self._encoding.result())
        if self.state is not SpeakerState.READY:
            return None
        self.segments += 1
        if self._voice.name == RANDOM and self.style.prompt != self._speaker.style:
            return Speaker(self.style.prompt, self._speaker.clip)
        return self._speaker

    def sampled(self, audio: list[Samples]) -> None:
        """Hands over the first segment's audio, while `SAMPLING`."""
        self._audio = audio

    @property
    def may_drop_transcript(self) -> bool:
        optional = self.options.clone_mode == "auto" and "reference" in self._info.clone_modes
        return optional and self._speaker.mode != "reference"

    def drop_transcript(self) -> Speaker:
        """Switches the whole request to reference mode, for a transcript that does not fit the context."""
        assert self._voice.clip is not None
        self.mode, self._speaker = "reference", Speaker(self._speaker.style, self._speaker.clip)
        self.notes = clip_notes(self._voice.clip, "it leaves too little of the context for the speech")
        return self._speaker

    def _decide(self, segment: TextSegment) -> None:
        voice, options, style = self._voice, self.options, self.style.prompt
        language = language_code(options.language)
        self._speaker, self.state = Speaker(style), SpeakerState.READY
        if voice.recording:
            self._speaker, self.notes = cloned_speaker(
                voice.recording, voice.transcript, style, segment.spoken, language, options.clone_mode, self._info
            )
            self.mode = self._speaker.mode
        elif not (voice.name == RANDOM and segment.last):
            self._own_speech_mode = choose_mode(options.clone_mode, style_obstacle(style), self._info, True)
            enough = segment.seconds >= _ENOUGH_SECONDS and (options.max_steps or _ENOUGH_STEPS) >= _ENOUGH_STEPS
            if voice.name == RANDOM and enough:
                self._transcript, self.state = segment.spoken, SpeakerState.SAMPLING
            else:
                self._pin(style if voice.name == RANDOM else self.style.speaker)

    def _pin(self, description: str) -> None:
        """Finds the voice's pinned speaker, or starts to record one."""
        voice, self._key = self._voice, PinnedSpeaker(self._voice.name, description)
        self.mode, self._transcript = self._own_speech_mode, self._key.passage
        stored = None if voice.name == RANDOM else voice.clip or self._resources.pinned.get(self._key)
        if stored and self._design and not voice.clip:
            self._encode(lambda: self._save_in_voice(stored))
        elif stored:
            self._clone_own_speech(stored)
        else:
            # At default sampling, so that the speaker does not depend on who asks first.
            seed = derived_seed(self.options.seed or 0, "speaker", 1) if voice.name == RANDOM else self._key.seed
            options = SpeechOptions(max_steps=(steps := self.options.max_steps) and max(steps, _PASSAGE_STEPS))
            passage = SegmentRequest(self._transcript, seed, options, description if self._info.takes_style else "")
            seconds, self.state = expected_seconds(passage.text), SpeakerState.RECORDING
            self._recording = SegmentRetry(self._resources.scheduler, self._request, passage, seconds)

    def _pin_recording(self) -> EncodedClip:
        _, encoder, pinned, _ = self._resources
        if self._key.name == RANDOM or self._recording.cut:
            return encoder.encode_speech(self._audio)
        return self._save_in_voice(pinned.get(self._key) or pinned.keep(self._key, encoder.encode_speech(self._audio)))

    def _save_in_voice(self, clip: EncodedClip) -> EncodedClip:
        """A saved voice that is only a description keeps its speaker in its own file."""
        if self._design and self._voice.name:
            self._resources.library.pin(replace(self._voice, clip=clip._replace(pinned=True)), self._info.clip_encoder)
        return clip

    def _encode(self, work: Callable[[], EncodedClip]) -> None:
        self._encoding: Future[EncodedClip] = self._resources.encoder.in_background(work, self._request.wakeup)
        self.state = SpeakerState.ENCODING

    def _clone_own_speech(self, clip: EncodedClip) -> None:
        self._speaker = speaker_in(self._own_speech_mode, clip, self._transcript, self._speaker.style)
        self._audio, self.state = [], SpeakerState.READY
