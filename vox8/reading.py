"""One segment's takes: which of them may be passed on, and when another is tried."""

import hashlib
import logging
import math
from collections.abc import Callable, Generator
from dataclasses import replace

import numpy as np

from vox8.audio.clip import SILENCE
from vox8.errors import BadTake, Vox8Error
from vox8.runner import Runner, Samples, Take
from vox8.scheduler import Caller, Job, Scheduler

log = logging.getLogger(__name__)

BACKLOG_SECONDS = 1.6  # in one chunk of audio that was made ahead, or that its listener is late for

_PATCH_SECONDS = 0.16
_CLEARLY_SHORTER = 0.9


def derived_seed(seed: int, purpose: str, index: int) -> int:
    """The first of a series is the seed itself. The rest share nothing with a neighbouring seed's."""
    if not index:
        return seed
    return int.from_bytes(hashlib.sha256(f"{seed} {purpose} {index}".encode()).digest()[:7], "little")


class Reading:
    """Queues its first take at once."""

    def __init__(self, runner: Runner, scheduler: Scheduler, caller: Caller, take: Take, expected: float) -> None:
        self._runner, self._scheduler, self._caller, self._take = runner, scheduler, caller, take
        self.expected = expected  # seconds
        self.seconds = 0.0  # of the take that was passed on, once it has ended
        self.cut = False  # by the caller's `max_steps`
        self._job = scheduler.submit(caller, runner.prepare(take))

    def chunks(
        self, may_wait: Callable[[], bool], plausible: float = math.inf, opening: bool = False
    ) -> Generator[Samples | None, None, None]:
        """Gives None while it waits.

        A take is held back for as long as `may_wait`, since only one that nobody has heard can be redone. One that
        lasts over `plausible` seconds may end in babble, and is tried once more. The very first chunk of an `opening`
        is passed on even if it is silent, which rules out no retake.
        """
        options = self._take.options
        tries = options.retry_badcase_max_times if options.retry_badcase else 1
        backlog = round(BACKLOG_SECONDS * self._runner.info.sample_rate)
        overlong: list[Samples] = []
        for attempt in range(tries):
            job = self._retake(attempt) if attempt else self._job
            held: list[Samples] = []
            heard, count, length = False, 0, 0
            while not job.ended:
                if not job.chunks or (not heard and may_wait()):
                    yield None
                    continue
                ready = [job.chunks.popleft() for _ in range(len(job.chunks) if heard else 1)]
                count, length = count + len(ready), length + _length(ready)
                if heard:
                    yield from _regrouped(ready, backlog)
                    continue
                held += ready
                heard = _is_audible(ready[0])
                if heard or opening:
                    opening = False
                    yield from held
                    held = []
            self._measure(count + len(job.chunks), length + sum(map(len, job.chunks)))
            held += job.chunks
            job.chunks.clear()
            fault = job.error or (None if heard else self._silence(held))
            if fault and (heard or not isinstance(fault, BadTake)):
                raise self._failure(fault, "after its start was sent") from None
            if overlong and not heard and (fault or _length(held) > _CLEARLY_SHORTER * _length(overlong)):
                held, fault = overlong, None
                self._measure(len(held), _length(held))
            elif fault:
                log.warning("take %d of %d of a segment failed: %s", attempt + 1, tries, fault)
                continue
            elif self.seconds > plausible and not self.cut and not overlong:
                if not heard and attempt + 1 < tries:
                    overlong = held
                    continue
                log.warning("a segment took %.1f s, not %.1f at most, and may end in babble", self.seconds, plausible)
            yield from _regrouped(held, backlog)
            return
        assert fault is not None
        raise self._failure(fault, f"in {tries} takes" if tries > 1 else "in its only take")

    def _retake(self, attempt: int) -> Job:
        take = replace(self._take, seed=derived_seed(self._take.seed, "take", attempt))
        return self._scheduler.submit(self._caller, self._runner.prepare(take), urgent=True)

    def _measure(self, chunks: int, samples: int) -> None:
        self.seconds, steps = samples / self._runner.info.sample_rate, self._take.options.max_steps
        self.cut = steps is not None and max(chunks, round(self.seconds / _PATCH_SECONDS)) >= steps

    def _silence(self, chunks: list[Samples]) -> BadTake | None:
        # The caller may cut a take before its first word.
        early = self.cut and self.seconds < 2 * self.expected + 2
        return None if early or any(map(_is_audible, chunks)) else BadTake("the model produced only silence")

    def _failure(self, fault: Vox8Error, when: str) -> Vox8Error:
        if isinstance(fault, BadTake):
            return BadTake(f"{fault} {when}, for {self._take.text!r:.80}; try another seed, or check the transcript")
        return type(fault)(*fault.args)  # The scheduler gives one error to many jobs.


def _regrouped(chunks: list[Samples], size: int) -> list[Samples]:
    """Every later stage has a cost for each chunk, which at 160 ms each would outweigh the model's."""
    if len(chunks) <= 1 and _length(chunks) <= size:
        return chunks
    return np.split(np.concatenate(chunks), range(size, _length(chunks), size))


def _is_audible(chunk: Samples) -> bool:
    return bool(np.abs(chunk).max() >= SILENCE)


def _length(chunks: list[Samples]) -> int:
    return sum(map(len, chunks))
