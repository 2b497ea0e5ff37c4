"""Finding the one speaker who reads every segment of a request."""

from collections.abc import Generator
from dataclasses import replace

from vox8.errors import InvalidInput
from vox8.reading import derived_seed
from vox8.runner import CloneMode, Samples, Take
from vox8.scheduler import Caller
from vox8.settings import SpeechOptions
from vox8.studio import Studio
from vox8.text.duration import expected_seconds
from vox8.text.script import Line, Script
from vox8.text.tags import bare_description
from vox8.voices.anchors import Anchor
from vox8.voices.notes import clip_notes
from vox8.voices.speaker import Speaker, choose_mode, cloned_speaker, speaker_in, style_obstacle
from vox8.voices.voice import DEFAULT, RANDOM, STOCK_VOICES, Clip, Voice

# A first line shorter than these holds too little of a random speaker to clone from.
_ENOUGH_SECONDS = 2.5
_ENOUGH_STEPS = 16
_ANCHOR_STEPS = 64  # more than its passage takes


class Casting:
    """Its generators give None while they wait for the model."""

    def __init__(self, studio: Studio, voice: Voice, options: SpeechOptions, seed: int, own_style: bool) -> None:
        """`own_style` says that `instructions` came with the request, so that a leading description adds to them."""
        self._studio, self._voice, self._options, self._seed = studio, voice, options, seed
        self._own_style = own_style
        self.mode = "none"  # of the first segment
        self.notes = clip_notes(voice.recording) if voice.recording else []
        self._pinned_by: CloneMode = "reference"  # how the model's own speech is cloned
        stock = voice.description == STOCK_VOICES.get(voice.name)
        self._design = "" if voice.recording or stock else bare_description(voice.description)
        if (options.instructions or self._design) and not studio.info.takes_style:
            raise InvalidInput("this model takes no instructions, and cannot design a voice from a description")

    def first_speaker(self, caller: Caller, script: Script, line: Line) -> Generator[None, None, Speaker]:
        """One with no clip is new to the world: `speaker_of` then pins them for the segments that follow."""
        voice, options, info = self._voice, self._options, self._studio.info
        instructions = options.instructions if self._own_style or not script.description else ""
        style = ", ".join(filter(None, (bare_description(instructions), script.description))) or self._design
        if voice.recording:
            speaker, self.notes = cloned_speaker(
                voice.recording, voice.transcript, style, line.text, script.language, options.clone_mode, info
            )
            self.mode = speaker.mode
            return speaker
        if voice.name == RANDOM and line.last:
            return Speaker(style)
        self._pinned_by = choose_mode(options.clone_mode, style_obstacle(style), info, prefer_reference=True)
        enough = line.seconds >= _ENOUGH_SECONDS and (options.max_steps or _ENOUGH_STEPS) >= _ENOUGH_STEPS
        if voice.name == RANDOM and enough:
            return Speaker(style)
        self.mode = self._pinned_by
        if voice.name in (DEFAULT, RANDOM):
            anchor = Anchor(voice.name, style)
        else:
            anchor = Anchor(voice.name, bare_description(voice.description))
        studio = self._studio
        stored = None if voice.name == RANDOM else voice.clip or studio.anchors.get(anchor)
        clip = stored or (yield from self._record(caller, anchor))
        if self._design and voice.name and not voice.clip and (kept := studio.anchors.get(anchor)):
            pinned = replace(voice, clip=kept._replace(pinned=True))
            yield from studio.in_background(caller, lambda: studio.voices.pin(pinned, info.clip_encoder))
        return speaker_in(self._pinned_by, clip, anchor.passage, style)

    def may_drop_transcript(self, speaker: Speaker) -> bool:
        optional = self._options.clone_mode == "auto" and "reference" in self._studio.info.clone_modes
        return optional and speaker.mode != "reference"

    def drop_transcript(self, speaker: Speaker) -> Speaker:
        """For a transcript that does not fit the context. It is dropped for the whole request."""
        assert self._voice.clip is not None
        self.mode = "reference"
        self.notes = clip_notes(self._voice.clip, "it leaves too little of the context for the speech")
        return Speaker(speaker.style, speaker.clip)

    def speaker_of(self, caller: Caller, take: Take, chunks: list[Samples]) -> Generator[None, None, Speaker]:
        studio = self._studio
        clip = yield from studio.in_background(caller, lambda: studio.encode_speech(chunks))
        return speaker_in(self._pinned_by, clip, take.text, take.style)

    def _record(self, caller: Caller, anchor: Anchor) -> Generator[None, None, Clip]:
        """At default sampling, so that the speaker does not depend on who asks first."""
        studio, steps = self._studio, self._options.max_steps
        seed = derived_seed(self._seed, "speaker", 1) if anchor.name == RANDOM else anchor.seed
        options = SpeechOptions(max_steps=steps and max(steps, _ANCHOR_STEPS))
        take = Take(anchor.passage, seed, options, anchor.description if studio.info.takes_style else "")
        reading, chunks = studio.read(caller, take, expected_seconds(take.text)), []
        for chunk in reading.chunks(may_wait=lambda: True):
            if chunk is None:
                yield None
            else:
                chunks.append(chunk)

        def encode() -> Clip:
            if anchor.name == RANDOM or reading.cut:
                return studio.encode_speech(chunks)
            return studio.anchors.get(anchor) or studio.anchors.keep(anchor, studio.encode_speech(chunks))

        return (yield from studio.in_background(caller, encode))
