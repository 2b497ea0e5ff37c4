"""One request from text to samples: its segments are queued ahead, run side by side, and come out in order."""

import math
import statistics
from collections import deque
from collections.abc import Generator, Iterator
from dataclasses import replace
from time import monotonic
from typing import NamedTuple

import numpy as np

from vox8.audio.effects import Stream
from vox8.casting import Casting
from vox8.errors import Cancelled, InvalidInput, TranscriptTooLong
from vox8.reading import Reading, derived_seed
from vox8.runner import Samples, Take
from vox8.scheduler import Caller
from vox8.settings import SpeechOptions
from vox8.speech import Segment
from vox8.studio import Studio
from vox8.text.script import Line, Pause, Script

_GAP_SECONDS = {"clause": 0.0, "sentence": 0.12, "paragraph": 0.4}  # added to the silence that a take has itself
_RAMP_SECONDS = 0.005
_SILENCE_CHUNK_SECONDS = 0.16
_SAFE_LEAD_SECONDS = 1.5  # a listener with this much still to play can wait for a take to be judged
_QUEUED_AT_A_TIME = 8  # segments: more would hold up the event loop
_PACES_KEPT = 15


class _Part(NamedTuple):
    line: Line
    reading: Reading
    copy: list[Samples] | None  # gathers its audio, if the speaker is to be cloned from it


class Narration:
    """All of its work is done by whoever iterates `chunks`, which never blocks."""

    def __init__(
        self,
        studio: Studio,
        caller: Caller,
        script: Script,
        casting: Casting,
        options: SpeechOptions,
        seed: int,
        whole: bool,
    ) -> None:
        self.caller, self.script, self.casting, self.whole = caller, script, casting, whole
        self.segments: list[Segment] = []
        self.progress = 0.0
        self._studio, self._options, self._rate = studio, options, studio.info.sample_rate
        self._queue: deque[_Part | Pause] = deque()
        self._window = 1  # how many may be queued
        self._samples = 0  # given out so far, before any change of tempo
        self._played_by = 0.0  # when a listener will have heard them
        self._paces: deque[float] = deque(maxlen=_PACES_KEPT)  # real over expected seconds
        self._plan: Iterator[_Part | Pause | None] | None = self._planned(seed)

    def begin(self) -> None:
        """Queues the first take, so that bad input fails now."""
        while self._queue_next() and isinstance(self._queue[-1], Pause):
            pass
        if not (self._plan or self._queue):
            raise InvalidInput("the text has no words to speak")

    def close(self) -> None:
        self._studio.scheduler.dismiss(self.caller)

    def chunks(self) -> Stream:
        """At the model's rate. None means that nothing is ready until the caller's next wakeup."""
        caller, seconds_a_sample = self.caller, 1 / self._rate / self._options.speed
        try:
            for chunk in self._joined():
                if caller.closed:
                    raise Cancelled("the request was cancelled")
                if chunk is None:
                    self._look_ahead()
                    yield None
                    continue
                self._samples += len(chunk)
                self._played_by = max(self._played_by, monotonic()) + len(chunk) * seconds_a_sample
                yield chunk
                if self._plan:
                    self._look_ahead()
        finally:  # Audio that was made ahead goes now, not at the next garbage collection.
            self._queue.clear()
            self._plan = None
        self.progress = 1.0

    def _planned(self, seed: int) -> Iterator[_Part | Pause | None]:
        """Gives None while it waits, for text or for the speaker."""
        speaker, index = None, 0
        first: tuple[Take, list[Samples]] | None = None  # of a speaker who is not pinned yet
        for line in self.script:
            if not isinstance(line, Line):
                yield line
                continue
            if speaker is None:
                speaker = yield from self.casting.first_speaker(self.caller, self.script, line)
            elif first:
                while not self.segments:
                    yield None
                speaker, first = (yield from self.casting.speaker_of(self.caller, *first)), None
            take = speaker.take(line.spoken, derived_seed(seed, "segment", index), self._options)
            copy: list[Samples] | None = None
            if speaker.clip is None and not line.last:
                first = take, (copy := [])
            if not index and self.casting.may_drop_transcript(speaker):
                take = replace(take, largest_text=self.script.largest_line(line))
            try:
                reading = self._studio.read(self.caller, take, line.seconds)
            except TranscriptTooLong:
                speaker = self.casting.drop_transcript(speaker)
                reading = self._studio.read(self.caller, speaker.take(take.text, take.seed, take.options), line.seconds)
            index += 1
            yield _Part(line, reading, copy)

    def _queue_next(self) -> bool:
        if self._plan is None:
            return False
        for item in self._plan:
            if item is not None:
                self._queue.append(item)
            return item is not None
        self._plan = None
        return False

    def _look_ahead(self) -> None:
        """Only once there is audio: the scheduler would not start these sooner, and the first audio comes first."""
        if len(self._queue) < self._window and self._queue and self.caller.heard:
            for _ in range(min(self._window - len(self._queue), _QUEUED_AT_A_TIME)):
                if not self._queue_next():
                    break

    def _joined(self) -> Stream:
        last_sample, gap = None, 0.0
        while self._queue or self._plan:
            if not self._queue:
                if not self._queue_next() and self._plan:
                    self._studio.check_open()
                    yield None
                continue
            part = self._queue[0]
            if isinstance(part, Pause):  # It lasts as asked, whatever the tempo.
                yield from self._silence(last_sample or 0.0, part.seconds * self._options.speed)
                last_sample, gap = 0.0, 0.0
            else:
                if last_sample or gap:
                    yield from self._silence(last_sample or 0.0, gap)
                last_sample = yield from self._spoken(part, fade_in=last_sample is not None)
                gap = _GAP_SECONDS[part.line.ending]
            self._queue.popleft()

    def _spoken(self, part: _Part, fade_in: bool) -> Generator[Samples | None, None, float]:
        """Returns the last sample."""
        if not part.line.last:
            # A stalled reader keeps what was queued, so each request gets only its share of the slots.
            self._window = max(2, self._studio.info.slots // max(1, self._studio.scheduler.load().requests)) + 1
        start, copy = self._samples, part.copy
        last: Samples = np.zeros(1, np.float32)
        for chunk in part.reading.chunks(self._may_wait, self._plausible_seconds(part.line), opening=not start):
            if chunk is not None:
                if fade_in:
                    ramp = np.arange(len(chunk), dtype=np.float32) / np.float32(_RAMP_SECONDS * self._rate)
                    chunk, fade_in = chunk * ramp.clip(max=1), False
                if copy is not None:
                    copy.append(chunk.copy())
                last = chunk
            yield chunk
        if part.line.seconds > 3 and not part.reading.cut:
            self._paces.append(part.reading.seconds / part.line.seconds)
        output_rate = self._rate * self._options.speed
        self.segments.append(Segment(part.line.text, start / output_rate, self._samples / output_rate))
        self.progress = min(1.0, part.line.position / self.script.written)
        return float(last[-1])

    def _may_wait(self) -> bool:
        return self.whole or self._played_by - monotonic() > _SAFE_LEAD_SECONDS

    def _plausible_seconds(self, line: Line) -> float:
        """Speakers differ widely, so this is tight only once a few segments have shown this one's pace."""
        if len(self._paces) < 3:
            return 3 * line.seconds + 2
        return 1.2 * statistics.median(self._paces) * line.seconds + 1

    def _silence(self, last_sample: float, seconds: float) -> Iterator[Samples]:
        """It starts with a slope from the last sample, so that no audio has to be held back for a fade."""
        ramp = np.linspace(last_sample, 0, round(_RAMP_SECONDS * self._rate), dtype=np.float32)
        yield ramp
        remaining, step = round(seconds * self._rate) - len(ramp), math.ceil(_SILENCE_CHUNK_SECONDS * self._rate)
        for start in range(0, remaining, step):
            yield np.zeros(min(step, remaining - start), np.float32)
