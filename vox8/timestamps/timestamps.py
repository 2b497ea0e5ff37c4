"""`Timestamps`: the times of one speech's segments and words, as they become known."""

import asyncio
import concurrent.futures
import contextlib
import math
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from itertools import accumulate, pairwise
from time import monotonic
from typing import NamedTuple

from vox8.audio.pcm import Samples
from vox8.engine.speech import Speech
from vox8.timestamps.aligner import Aligned, Aligner
from vox8.timestamps.clip import Span
from vox8.timestamps.times import TimedSegment, TimedWord

_MOST_BEHIND = 32  # segments, for a speech that waits for the aligner


class _Pending(NamedTuple):
    number: int  # of the segment
    aligned: Aligned | None
    until: float  # when estimates will do, by `monotonic`


class Timestamps:
    """Follows a speech that has not been read yet. Read the speech as usual, and ask for times on the same thread."""

    def __init__(
        self, speech: Speech, aligner: Aligner | None, whole: bool = False, patience: float = math.inf
    ) -> None:
        """Without an `aligner`, segments have no words.

        `whole` says that nobody is listening yet, so the audio may wait for an aligner that is far behind.
        A segment that has waited `patience` seconds for its alignment gets estimates.
        """
        if speech.seconds:
            raise ValueError("timestamps must be asked for before the speech is read")
        self._speech, self._segments, self._speed = speech, speech.segments, speech.options.speed
        self._aligner, self._whole, self._patience = aligner, whole, patience
        self._pending: deque[_Pending] = deque()
        self._started: float | None = None
        self._wake: Callable[..., object] | None = None  # the event loop's reader
        speech.on_segment(self._align)
        if aligner:
            aligner.start()

    def ready(self) -> list[TimedSegment]:
        """The segments whose times have become known since the last call, in order. It never waits."""
        known = []
        while self._pending and self._seconds_to_wait() == 0:
            known.append(self._timed(self._pending.popleft()))
        return known

    def wait(self) -> list[TimedSegment]:
        """Like `ready`, but it waits for every segment that has been read."""
        known = self.ready()
        while self._pending:
            concurrent.futures.wait(filter(None, [self._pending[0].aligned]), self._seconds_to_wait())
            known += self.ready()
        return known

    async def among(
        self, audio: AsyncIterator[bytes], after_audio: Callable[[], Awaitable[None]] | None = None
    ) -> AsyncGenerator[bytes | TimedSegment, None]:
        """The speech's encoded `audio`, with each segment between two pieces as soon as its times are known."""
        loop, changed = asyncio.get_running_loop(), asyncio.Event()

        def wake(*_: object) -> None:
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(changed.set)

        self._wake, reading, more = wake, None, True
        for aligned in filter(None, (pending.aligned for pending in self._pending)):  # A whole file has been read.
            aligned.add_done_callback(wake)
        try:
            while more or self._pending:
                if more and reading is None and not (self._whole and len(self._pending) > _MOST_BEHIND):
                    reading = asyncio.ensure_future(anext(audio, None))
                    reading.add_done_callback(lambda _: changed.set())
                seconds = self._seconds_to_wait()
                timer = None if seconds is None else loop.call_later(seconds, changed.set)
                await changed.wait()
                changed.clear()
                if timer:
                    timer.cancel()
                if reading and reading.done():
                    piece, reading = reading.result(), None
                    if piece is not None:
                        yield piece
                    else:
                        more = False
                        if after_audio:
                            await after_audio()
                for segment in self.ready():
                    yield segment
        finally:
            self.close()
            if reading:
                reading.cancel()
                await asyncio.gather(reading, return_exceptions=True)

    def close(self) -> None:
        """Withdraws the segments that still wait for the aligner."""
        while self._pending:
            if aligned := self._pending.pop().aligned:
                aligned.cancel()

    def _align(self, chunks: list[Samples], sample_rate: int) -> None:
        number, now, aligned = len(self._segments) - 1, monotonic(), None
        self._started = self._started or now
        if self._aligner and chunks:
            spoken, due = self._speech.timeline[number], self._started + self._segments[number].start
            if words := [word.spoken.strip() for word in spoken.words if word.spoken.strip()]:
                aligned = self._aligner.submit(chunks, sample_rate, words, spoken.language, due)
        self._pending.append(_Pending(number, aligned, now + self._patience))
        if self._wake:
            self._wake()
            if aligned:
                aligned.add_done_callback(self._wake)
        elif self._whole and len(self._pending) > _MOST_BEHIND:
            concurrent.futures.wait(filter(None, [self._pending[-_MOST_BEHIND].aligned]))

    def _seconds_to_wait(self) -> float | None:
        """The longest until the next segment is ready, or None if there is no telling."""
        if not self._pending:
            return None
        _, aligned, until = self._pending[0]
        if aligned is None or aligned.done():
            return 0
        return max(0, until - monotonic()) if until < math.inf else None

    def _timed(self, pending: _Pending) -> TimedSegment:
        text, start, end = self._segments[pending.number]
        words = self._speech.timeline[pending.number].words if self._aligner else ()
        aligned, lengths = pending.aligned, [len(word.spoken.strip()) for word in words]
        if measured := aligned.result() if aligned and not aligned.cancel() and aligned.done() else None:
            spans = [(first / self._speed, last / self._speed) for first, last in measured]
        else:
            spans = _spread([length for length in lengths if length], end - start)
        timed, remaining, at = [], iter(spans), (0.0, 0.0)
        for word, length in zip(words, lengths, strict=True):
            at = next(remaining) if length else (at[1], at[1])  # A word that is not spoken takes no time.
            first, last = (round(min(start + offset, end), 3) for offset in at)
            timed.append(TimedWord(word.text, first, last, word.start, word.end))
        return TimedSegment(text, start, end, timed, bool(words) and not measured)


def _spread(lengths: list[int], seconds: float) -> list[Span]:
    edges = list(accumulate((length + 1 for length in lengths), initial=0))
    return [(first * seconds / edges[-1], last * seconds / edges[-1]) for first, last in pairwise(edges)]
