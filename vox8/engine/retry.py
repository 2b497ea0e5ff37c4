"""One segment's attempts: when its audio may be passed on, and when it is generated again."""

import hashlib
import logging
import math
from dataclasses import replace
from enum import Enum, auto

import numpy as np

from vox8.audio.clip import SILENCE
from vox8.audio.pcm import Samples
from vox8.engine.jobs import RequestState
from vox8.engine.scheduler import Scheduler
from vox8.errors import RetryableError, Vox8Error
from vox8.models.interface import SegmentRequest

log = logging.getLogger(__name__)

_CLEARLY_SHORTER = 0.9


def derived_seed(seed: int, purpose: str, index: int) -> int:
    """The `index`th seed of a series. The first is `seed` itself, and the rest share nothing with `seed + 1`'s."""
    if not index:
        return seed
    return int.from_bytes(hashlib.sha256(f"{seed} {purpose} {index}".encode()).digest()[:7], "little")


class SegmentState(Enum):
    HELD = auto()  # Nothing audible has been passed on, so a bad attempt can still be replaced.
    STREAMING = auto()  # The listener has its start, so a bad attempt fails the request.
    DONE = auto()


class SegmentRetry:
    """Generates one segment, with retries. Its first attempt is queued at once."""

    def __init__(self, scheduler: Scheduler, request: RequestState, segment: SegmentRequest, expected: float) -> None:
        """`expected` is the seconds that the text should take."""
        self.segment, self.state = segment, SegmentState.HELD
        self._scheduler, self._request, self._info, self._expected = scheduler, request, scheduler.runner.info, expected
        self._attempts_left = segment.options.retry_badcase_max_times if segment.options.retry_badcase else 1
        self._attempts = 0
        self._held: list[Samples] = []  # collected from the latest attempt, and not yet passed on
        self._steps = self._samples = 0  # collected so far
        self._overlong: list[Samples] = []  # an attempt that may end in babble, kept in case the next is no better
        self._submit()

    @property
    def seconds(self) -> float:
        return self._samples / self._info.sample_rate

    @property
    def cut(self) -> bool:
        """Whether the caller's `max_steps` ended it."""
        steps = self.segment.options.max_steps
        return steps is not None and max(self._steps, round(self.seconds / self._info.step_seconds)) >= steps

    def poll(self, may_hold: bool, plausible: float = math.inf, opening: bool = False) -> list[Samples]:
        """The chunks that may be passed on now. It never waits.

        While `may_hold`, an attempt is held until it has ended and been judged. One that lasts over `plausible`
        seconds is tried once more. An `opening` passes on its first chunk even if silent, which rules out no retry.
        """
        if self._job.ended:
            return self._judge(plausible)
        if self.state is SegmentState.STREAMING:
            # A reader that took whatever it found would, when the host is behind, pay for a chunk at every step.
            if self._request.due:
                self._request.due = False
                self._collect(len(self._job.chunks))
            return self._release()
        while self._job.chunks and not may_hold:
            self._collect(1)
            if _is_audible(self._held[-1]):
                self.state = SegmentState.STREAMING
            if self.state is SegmentState.STREAMING or opening:
                return self._release()
        return []

    def _judge(self, plausible: float) -> list[Samples]:
        """Accepts the attempt that has ended, starts another, or raises."""
        self._collect(len(self._job.chunks))
        streamed = self.state is SegmentState.STREAMING
        fault = self._job.error or (None if streamed else self._silence())
        if fault and (streamed or not isinstance(fault, RetryableError)):
            raise self._failure(fault, "after its start was sent")
        if self._overlong and not streamed and (fault or self._samples > _CLEARLY_SHORTER * _length(self._overlong)):
            self._held, self._steps, self._samples = self._overlong, len(self._overlong), _length(self._overlong)
        elif fault:
            log.warning(
                "take %d of %d of a segment failed: %s", self._attempts, self._attempts + self._attempts_left, fault
            )
            if not self._attempts_left:
                raise self._failure(fault, f"in {self._attempts} takes" if self._attempts > 1 else "in its only take")
            self._submit()
            return []
        elif self.seconds > plausible and not self.cut and not self._overlong:
            if self._attempts_left and not streamed:
                self._overlong = self._held
                self._submit()
                return []
            log.warning("a segment took %.1f s, not %.1f at most, and may end in babble", self.seconds, plausible)
        self.state, self._overlong = SegmentState.DONE, []
        return self._release()

    def _submit(self) -> None:
        segment = replace(self.segment, seed=derived_seed(self.segment.seed, "take", self._attempts))
        self._job = self._scheduler.submit(self._request, self._scheduler.runner.prepare(segment), self._attempts > 0)
        self._attempts, self._attempts_left = self._attempts + 1, self._attempts_left - 1
        self._held, self._steps, self._samples = [], 0, 0

    def _collect(self, count: int) -> None:
        chunks = self._job.take(count)
        self._held += chunks
        self._steps, self._samples = self._steps + count, self._samples + _length(chunks)

    def _release(self) -> list[Samples]:
        held, self._held = self._held, []
        return held

    def _silence(self) -> RetryableError | None:
        early = self.cut and self.seconds < 2 * self._expected + 2  # The caller may cut it before its first word.
        return None if early or any(map(_is_audible, self._held)) else RetryableError("the model produced only silence")

    def _failure(self, fault: Vox8Error, when: str) -> Vox8Error:
        if isinstance(fault, RetryableError):
            advice = "try another seed, or check the transcript"
            return RetryableError(f"{fault} {when}, for {self.segment.text!r:.80}; {advice}")
        return type(fault)(*fault.args)  # The scheduler gives one error to many jobs.


def _is_audible(chunk: Samples) -> bool:
    return bool(np.abs(chunk).max() >= SILENCE)


def _length(chunks: list[Samples]) -> int:
    return sum(map(len, chunks))
