"""How one request's text becomes audio.

    text -> Segmenter -> SpeakerResolver -> SegmentRetry -> Scheduler -> Joiner -> Effects -> read()

Segments are queued ahead, generated side by side, and come out in order. The pipeline has no thread of its own: whoever
calls `read` does its work, and nothing in it waits.
"""

import statistics
from collections import defaultdict, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from enum import Enum, auto

from vox8.audio.effects import Effects
from vox8.audio.joiner import Joiner, rechunked
from vox8.audio.pcm import Samples
from vox8.engine.jobs import RequestState
from vox8.engine.retry import SegmentRetry, SegmentState, derived_seed
from vox8.engine.scheduler import BACKLOG_SECONDS, Scheduler
from vox8.engine.speaker import SpeakerResolver, SpeakerState
from vox8.engine.speakers import RequestSpeakers
from vox8.errors import Cancelled, TranscriptTooLong
from vox8.request import Segment
from vox8.settings import SpeechOptions
from vox8.text.cuts import GAP_SECONDS
from vox8.text.segmenter import Pause, Segmenter, TextSegment, Wait
from vox8.voices.cloning import Speaker

_SAFE_LEAD_SECONDS = 1.5  # still to play
_PACES_KEPT = 15
_OPENING_STEPS = 8  # pauses, or waits for the segmenter, that `submit` sits through to reach the first segment


class PipelineState(Enum):
    QUEUEING = auto()  # The segmenter may have more.
    DRAINING = auto()  # Every segment has been queued.
    DONE = auto()


@dataclass
class _Queued:
    text: TextSegment
    speaker: SpeakerResolver
    retry: SegmentRetry
    sample: list[Samples] | None  # gathers its audio, if the speaker is to be cloned from it
    start: int | None = None  # its first sample in the track, once it is at the head of the queue
    audio: list[Samples] = field(default_factory=list)  # for `on_segment`


class RequestPipeline:
    def __init__(
        self,
        scheduler: Scheduler,
        request: RequestState,
        segmenter: Segmenter,
        speakers: RequestSpeakers,
        options: SpeechOptions,
        whole: bool,
    ) -> None:
        """Queues the first segment, so that bad input fails now. `options` have a seed."""
        self.request, self.segmenter, self.speakers, self.options = request, segmenter, speakers, options
        request.whole, request.priority = whole, options.priority
        request.samples_a_second = scheduler.runner.info.sample_rate * options.speed
        self.state = PipelineState.QUEUEING
        self.segments: list[Segment] = []
        self.spoken: list[TextSegment] = []  # parallel to `segments`
        self.on_segment: Callable[[list[Samples], int], None] | None = None
        self.progress = 0.0
        self.wait_seconds: float | None = None  # after which to `read` again, even with no wakeup
        self._scheduler, self.info = scheduler, scheduler.runner.info
        self._joiner = Joiner(self.info.sample_rate, self.info.step_seconds)
        self.effects = Effects(self.info.sample_rate, options)
        self._unqueued: TextSegment | None = None  # cut, and waiting for its speaker
        self._queue: deque[_Queued | Pause] = deque()
        self._queued = 0  # segments so far
        self._window = 1  # how many items may be in the queue
        self._output: Iterator[Samples] = iter(())  # joined, and not yet read
        self._gap: float | None = None  # seconds before the next segment, if it follows another
        self._samples = 0  # read so far, before the effects
        # Real over expected seconds.
        self._paces: dict[SpeakerResolver, deque[float]] = defaultdict(lambda: deque(maxlen=_PACES_KEPT))
        for _ in range(_OPENING_STEPS):
            self.wait_seconds = None
            if not (self._queue_next() or self.wait_seconds == 0) or self._queued:
                break

    def read(self) -> Samples | None:
        """The next chunk. None if the state is `DONE`, or else if nothing is ready until the request's next wakeup.

        `wait_seconds` may then be set: 0 if it only pauses to let other work run.
        """
        self.wait_seconds = None
        while self.state is not PipelineState.DONE:
            if self.request.closed:
                raise Cancelled("the request was cancelled")
            if (chunk := next(self._output, None)) is not None:
                self._samples += len(chunk)
                self.request.played_by = max(self.request.played_by, self._scheduler.clock()) + self._seconds(
                    len(chunk)
                )
                if len(chunk := self.effects.feed(chunk)):
                    return chunk
            elif self.state is PipelineState.DRAINING and not self._queue:
                self.state, self.progress = PipelineState.DONE, 1.0
                if len(tail := self.effects.finish()):
                    return tail
            elif not self._advance():
                return None
        return None

    @property
    def is_ahead(self) -> bool:
        """Whether the listener can wait: for a segment to be judged, or for other readers."""
        return self.request.whole or self.request.played_by - self._scheduler.clock() > _SAFE_LEAD_SECONDS

    def close(self) -> None:
        """Cancels what is unfinished. Safe from any thread."""
        self._scheduler.dismiss(self.request)

    def discard(self) -> None:
        """Drops the audio that was made ahead, without waiting for a garbage collection. For the reader's thread."""
        self._queue.clear()
        self._output, self.on_segment = iter(()), None

    # From text to queued jobs

    def _queue_next(self) -> bool:
        """False if the next item waits for text or for its speaker, or if there is none."""
        item = self._unqueued or self.segmenter.next_item()
        if isinstance(item, Pause):
            self._queue.append(item)
        elif item is None or isinstance(item, Wait):
            self._scheduler.raise_if_stopped()  # A request that waits for text has no job to bring it the news.
            self.state = PipelineState.DRAINING if self.segmenter.finished else self.state
            self.wait_seconds = None if item is None else item.seconds
            return False
        elif (speaker := (resolver := self.speakers.resolver(item)).poll(item)) is not None:
            sample: list[Samples] | None = [] if resolver.state is SpeakerState.SAMPLING else None
            self._queue.append(_Queued(item, resolver, self._generate(item, resolver, speaker), sample))
            self._unqueued, self._queued = None, self._queued + 1
        else:
            self._unqueued = item
            return False
        return True

    def _generate(self, text: TextSegment, resolver: SpeakerResolver, speaker: Speaker) -> SegmentRetry:
        seed = derived_seed(self.options.seed or 0, "segment", self._queued)
        segment = speaker.segment(text.spoken, seed, resolver.options)
        self.request.expected = text.seconds * self.segmenter.written / max(1, text.position) / self.options.speed
        if resolver.segments == 1 and resolver.may_drop_transcript:
            segment = replace(segment, largest_text=self.segmenter.largest_segment(text))
        try:
            return SegmentRetry(self._scheduler, self.request, segment, text.seconds)
        except TranscriptTooLong:
            return self._generate(text, resolver, resolver.drop_transcript())

    def _queue_ahead(self) -> None:
        """Fills the window a segment at a time, but only once there is audio: the first audio comes first."""
        has_room = self.state is PipelineState.QUEUEING and len(self._queue) < self._window
        if has_room and self.request.has_audio and self._queue_next():
            self.wait_seconds = 0

    # From the head of the queue to audio

    def _advance(self) -> bool:
        """Takes one step at the head of the queue. False if that has to wait."""
        if not self._queue:
            return self._queue_next() or self.state is PipelineState.DRAINING
        head = self._queue[0]
        if isinstance(head, Pause):  # It lasts as asked, whatever the tempo.
            self._output, self._gap = self._joiner.pause(head.seconds * self.options.speed), None
            self._queue.popleft()
        elif self._gap is not None:
            self._output, self._gap = self._joiner.gap(self._gap), None
        elif head.retry.state is SegmentState.DONE:
            self._finish(head)
        else:
            return self._poll(head)
        return True

    def _poll(self, head: _Queued) -> bool:
        if head.start is None:
            head.start = self._samples
            if not head.text.last:
                # A stalled reader keeps what was queued, so each request gets only its share of the slots.
                self._window = max(2, self.info.slots // max(1, self._scheduler.open_requests)) + 1
        polled = head.retry.poll(self.is_ahead, self._plausible_seconds(head), opening=not self._samples)
        if self._samples or not polled:
            self._queue_ahead()
        self._output = self._speech(head, polled)
        return bool(polled) or head.retry.state is SegmentState.DONE

    def _speech(self, head: _Queued, polled: list[Samples]) -> Iterator[Samples]:
        """The polled audio in few chunks: later stages have a cost for each, which would outweigh the model's."""
        for chunk in map(self._joiner.speech, rechunked(polled, round(BACKLOG_SECONDS * self.info.sample_rate))):
            if head.sample is not None:
                head.sample.append(chunk.copy())
            if self.on_segment:
                head.audio.append(chunk.copy())
            yield chunk

    def _finish(self, head: _Queued) -> None:
        text, retry = head.text, head.retry
        if text.seconds > 3 and not retry.cut:
            self._paces[head.speaker].append(retry.seconds / text.seconds)
        if head.sample is not None:
            head.speaker.sampled(head.sample)
        self.spoken.append(text)
        self.segments.append(Segment(text.text, self._seconds(head.start or 0), self._seconds(self._samples)))
        self.progress, self._gap = min(1.0, text.position / self.segmenter.written), GAP_SECONDS[text.ending]
        self._queue.popleft()
        if self.on_segment:
            self.on_segment(head.audio, self.info.sample_rate)

    def _plausible_seconds(self, head: _Queued) -> float:
        """The longest that a segment should last. It is tight only once a few have shown this speaker's pace."""
        text, paces = head.text, self._paces[head.speaker]
        if len(paces) < 3:
            return 3 * text.seconds + 2
        return 1.2 * statistics.median(paces) * text.seconds + 1

    def _seconds(self, samples: int) -> float:
        return samples / (self.info.sample_rate * self.options.speed)
