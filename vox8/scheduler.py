"""Continuous batching: slots, admission and cancelling. Its thread is the only one that touches the device."""

import logging
import threading
from collections import Counter, deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np

from vox8.errors import BadTake, Cancelled, DeviceLost, Overloaded, SynthesisError, Vox8Error
from vox8.runner import Output, Runner, Samples
from vox8.wakeup import Wakeup

log = logging.getLogger(__name__)
Result = TypeVar("Result")


@dataclass(eq=False)
class Caller:
    """One open request. `wakeup` is raised whenever one of its jobs changes."""

    wakeup: Wakeup = field(default_factory=Wakeup)
    waiting: deque["Job"] = field(default_factory=deque)
    heard: bool = False  # one of its jobs has made audio
    closed: bool = False


@dataclass(eq=False)
class Job:
    """One take. Read `ended` before draining `chunks`: nothing is added once it is set.

    A take is bounded by its slot's context and never waits for its reader, so a stalled reader holds no slot.
    """

    caller: Caller
    prompt: Any
    chunks: deque[Samples] = field(default_factory=deque)
    error: Vox8Error | None = None
    ended: bool = False

    def end(self, error: Vox8Error | None = None) -> None:
        if not self.ended:
            self.error, self.prompt = error, None
            self.ended = True


class Load(NamedTuple):
    requests: int  # open, whether speaking or waiting
    busy_slots: int
    waiting: int  # requests with work to do and no slot


class _Launched(NamedTuple):
    jobs: list[Job]  # as they were at launch: a slot may have a new owner by the time its step is read
    read: Callable[[], Sequence[Output]]


class Scheduler:
    def __init__(self, runner: Runner, max_queue: int) -> None:
        self._runner = runner
        self._max_callers = runner.info.slots + max_queue
        self._changed = threading.Condition()
        self._callers: dict[Caller, None] = {}  # in order of arrival
        self._running: dict[int, Job] = {}
        self._errands: deque[tuple[Callable[[], Any], Future[Any]]] = deque()
        self._refusal: Vox8Error | None = None
        self.lost = threading.Event()  # set when the device fails for good
        self._thread = threading.Thread(target=self._serve, name="vox8-scheduler", daemon=True)
        self._thread.start()

    def admit(self) -> Caller:
        """Opens a request, which `dismiss` must close."""
        with self._changed:
            self._refuse_if_stopped()
            if len(self._callers) >= self._max_callers:
                raise Overloaded(f"the queue is full: {len(self._callers)} requests are open")
            caller = Caller()
            self._callers[caller] = None
            return caller

    def submit(self, caller: Caller, prompt: Any, urgent: bool = False) -> Job:
        """Queues a take behind the caller's others, or ahead of them if `urgent`."""
        job = Job(caller, prompt)
        with self._changed:
            self._refuse_if_stopped()
            if caller.closed:
                raise Cancelled("the request was cancelled")
            caller.waiting.insert(0 if urgent else len(caller.waiting), job)
            self._changed.notify()
        return job

    def dismiss(self, caller: Caller) -> None:
        """Ends the caller's unfinished jobs. Their slots are free within a step."""
        with self._changed:
            caller.closed = True
            self._callers.pop(caller, None)
            for job in (*caller.waiting, *self._running.values()):
                if job.caller is caller:
                    job.end(Cancelled("the request was cancelled"))
            caller.waiting.clear()
        Wakeup.raise_all([caller.wakeup])

    def call(self, errand: Callable[[], Result]) -> Result:
        """Runs `errand` on the device's thread, between two steps."""
        future: Future[Result] = Future()
        with self._changed:
            self._refuse_if_stopped()
            self._errands.append((errand, future))
            self._changed.notify()
        return future.result()

    def load(self) -> Load:
        with self._changed:
            speaking = {job.caller for job in self._running.values()}
            waiting = sum(1 for caller in self._callers if caller.waiting and caller not in speaking)
            return Load(len(self._callers), len(self._running), waiting)

    def close(self) -> None:
        self._stop(Cancelled("the model was unloaded"))
        self._thread.join()

    def _refuse_if_stopped(self) -> None:
        if self._refusal:
            raise type(self._refusal)(*self._refusal.args)

    def _stop(self, reason: Vox8Error) -> None:
        with self._changed:
            self._refusal = self._refusal or reason
            for job in (*self._running.values(), *(job for caller in self._callers for job in caller.waiting)):
                job.end(reason)
            while self._errands:
                self._errands.popleft()[1].set_exception(reason)
            Wakeup.raise_all(caller.wakeup for caller in self._callers)
            self._changed.notify()

    def _serve(self) -> None:
        unread: _Launched | None = None
        while self._wait_for_work(busy=unread is not None):
            try:
                self._run_errand()
                self._fill_slots()
                launched = self._launch()
                if unread:
                    self._deliver(unread)
                unread = launched
            except Exception as error:
                unread = None
                failure = self._explain(error)
                for job in self._running.values():
                    job.end(failure)
                Wakeup.raise_all(job.caller.wakeup for job in self._running.values())

    def _wait_for_work(self, busy: bool) -> bool:
        with self._changed:
            while not (busy or self._refusal or self._running or self._errands or self._next_caller(Counter())):
                self._changed.wait()
            return self._refusal is None

    def _run_errand(self) -> None:
        with self._changed:
            if not self._errands:
                return
            errand, future = self._errands.popleft()
        try:
            future.set_result(errand())
        except Exception as error:
            future.set_exception(self._explain(error))

    def _explain(self, error: Exception) -> Vox8Error:
        if isinstance(error, DeviceLost):
            log.critical("%s", error)
            self.lost.set()
            self._stop(error)
        if isinstance(error, Vox8Error):
            return error
        log.error("the model failed", exc_info=error)
        return SynthesisError(f"the model failed: {error}")

    def _fill_slots(self) -> None:
        slots = self._runner.info.slots
        with self._changed:
            ended = [slot for slot, job in self._running.items() if job.ended]
            for slot in ended:
                del self._running[slot]
            held = Counter(job.caller for job in self._running.values())
            started = []
            for slot in range(slots):
                if slot not in self._running:
                    if (caller := self._next_caller(held)) is None:
                        break
                    self._running[slot] = job = caller.waiting.popleft()
                    held[caller] += 1
                    started.append((slot, job.prompt))
        for slot in ended:
            self._runner.release(slot)
        for slot, prompt in started:
            self._runner.start(slot, prompt)

    def _next_caller(self, held: Counter[Caller]) -> Caller | None:
        """Who holds the fewest slots goes first.

        A second slot only works ahead of the listener, so it waits for the first audio, and leaves an eighth of the
        slots free for newcomers.
        """
        slots = self._runner.info.slots
        spare = slots - len(self._running) > max(1, slots // 8)
        ready = (
            caller for caller in self._callers if caller.waiting and (not held[caller] or (spare and caller.heard))
        )
        return min(ready, key=lambda caller: held[caller], default=None)

    def _launch(self) -> _Launched | None:
        if not self._running:
            return None
        return _Launched(list(self._running.values()), self._runner.step(list(self._running)))

    def _deliver(self, launched: _Launched) -> None:
        outputs = launched.read()
        changed = set()
        with self._changed:
            for job, (samples, end) in zip(launched.jobs, outputs, strict=True):
                if job.ended or not (len(samples) or end):
                    continue
                changed.add(job.caller.wakeup)
                if not np.isfinite(samples).all():
                    job.end(BadTake("the model produced non-finite audio"))
                    continue
                if len(samples):
                    job.chunks.append(samples)
                    job.caller.heard = True
                if end:
                    job.end(BadTake("the model did not stop speaking") if end == "runaway" else None)
        Wakeup.raise_all(changed)
