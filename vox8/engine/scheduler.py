"""Continuous batching: slots, admission and cancelling. Its thread is the only one that touches the device."""

import logging
import threading
from collections import Counter, deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np

from vox8.audio.pcm import Samples
from vox8.engine.wakeup import Wakeup
from vox8.errors import Cancelled, DeviceLost, Overloaded, RetryableError, SynthesisError, Vox8Error
from vox8.models.interface import Runner, StepOutput

log = logging.getLogger(__name__)
Result = TypeVar("Result")


@dataclass(eq=False)
class RequestState:
    """The scheduler's view of one open request. `wakeup` is raised whenever one of its jobs changes."""

    wakeup: Wakeup = field(default_factory=Wakeup)
    waiting: deque["Job"] = field(default_factory=deque)
    has_audio: bool = False  # one of its jobs has made audio
    closed: bool = False


@dataclass(eq=False)
class Job:
    """One attempt at one segment. Read `ended` before draining `chunks`: nothing is added once it is set.

    A job is bounded by its slot's context and never waits for its reader, so a stalled reader holds no slot.
    """

    request: RequestState
    prompt: Any
    chunks: deque[Samples] = field(default_factory=deque)
    error: Vox8Error | None = None
    ended: bool = False

    def end(self, error: Vox8Error | None = None) -> None:
        if not self.ended:
            self.error, self.prompt = error, None
            self.ended = True


class Stats(NamedTuple):
    requests: int  # open, whether speaking or waiting
    busy_slots: int
    waiting: int  # requests with work to do and no slot


class _Launched(NamedTuple):
    jobs: list[Job]  # as they were at launch: a slot may have a new owner by the time its step is read
    read: Callable[[], Sequence[StepOutput]]


class Scheduler:
    def __init__(self, runner: Runner, max_queue: int) -> None:
        self.runner = runner
        self._max_requests = runner.info.slots + max_queue
        self._changed = threading.Condition()
        self._requests: dict[RequestState, None] = {}  # in order of arrival
        self._running: dict[int, Job] = {}
        self._tasks: deque[tuple[Callable[[], Any], Future[Any]]] = deque()
        self._refusal: Vox8Error | None = None
        self.lost = threading.Event()  # set when the device fails for good
        self._thread = threading.Thread(target=self._serve, name="vox8-scheduler", daemon=True)
        self._thread.start()

    def admit(self) -> RequestState:
        """Opens a request, which `dismiss` must close."""
        with self._changed:
            self.raise_if_stopped()
            if len(self._requests) >= self._max_requests:
                raise Overloaded(f"the queue is full: {len(self._requests)} requests are open")
            request = RequestState()
            self._requests[request] = None
            return request

    def submit(self, request: RequestState, prompt: Any, urgent: bool = False) -> Job:
        """Queues a job behind the request's others, or ahead of them if `urgent`."""
        job = Job(request, prompt)
        with self._changed:
            self.raise_if_stopped()
            if request.closed:
                raise Cancelled("the request was cancelled")
            request.waiting.insert(0 if urgent else len(request.waiting), job)
            self._changed.notify()
        return job

    def dismiss(self, request: RequestState) -> None:
        """Closes a request, and ends its unfinished jobs. Their slots are free within a step."""
        with self._changed:
            request.closed = True
            self._requests.pop(request, None)
            for job in (*request.waiting, *self._running.values()):
                if job.request is request:
                    job.end(Cancelled("the request was cancelled"))
            request.waiting.clear()
        Wakeup.raise_all([request.wakeup])

    def run_on_device(self, task: Callable[[], Result]) -> Result:
        """Runs `task` on the device's thread, between two steps."""
        future: Future[Result] = Future()
        with self._changed:
            self.raise_if_stopped()
            self._tasks.append((task, future))
            self._changed.notify()
        return future.result()

    def stats(self) -> Stats:
        with self._changed:
            speaking = {job.request for job in self._running.values()}
            waiting = sum(1 for request in self._requests if request.waiting and request not in speaking)
            return Stats(len(self._requests), len(self._running), waiting)

    def close(self) -> None:
        self._stop(Cancelled("the model was unloaded"))
        self._thread.join()

    def raise_if_stopped(self) -> None:
        if self._refusal:
            raise type(self._refusal)(*self._refusal.args)

    def _stop(self, reason: Vox8Error) -> None:
        with self._changed:
            self._refusal = self._refusal or reason
            for job in (*self._running.values(), *(job for request in self._requests for job in request.waiting)):
                job.end(reason)
            while self._tasks:
                self._tasks.popleft()[1].set_exception(reason)
            Wakeup.raise_all(request.wakeup for request in self._requests)
            self._changed.notify()

    def _serve(self) -> None:
        unread: _Launched | None = None
        while self._wait_for_work(busy=unread is not None):
            try:
                self._run_task()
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
                Wakeup.raise_all(job.request.wakeup for job in self._running.values())

    def _wait_for_work(self, busy: bool) -> bool:
        with self._changed:
            while not (busy or self._refusal or self._running or self._tasks or self._next_request(Counter())):
                self._changed.wait()
            return self._refusal is None

    def _run_task(self) -> None:
        with self._changed:
            if not self._tasks:
                return
            task, future = self._tasks.popleft()
        try:
            future.set_result(task())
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
        slots = self.runner.info.slots
        with self._changed:
            ended = [slot for slot, job in self._running.items() if job.ended]
            for slot in ended:
                del self._running[slot]
            held = Counter(job.request for job in self._running.values())
            started = []
            for slot in range(slots):
                if slot not in self._running:
                    if (request := self._next_request(held)) is None:
                        break
                    self._running[slot] = job = request.waiting.popleft()
                    held[request] += 1
                    started.append((slot, job.prompt))
        for slot in ended:
            self.runner.release(slot)
        for slot, prompt in started:
            self.runner.start(slot, prompt)

    def _next_request(self, held: Counter[RequestState]) -> RequestState | None:
        """The request that gets the next free slot: the one that holds the fewest.

        A second slot only works ahead of the listener, so it waits for the first audio, and leaves an eighth of the
        slots free for newcomers.
        """
        slots = self.runner.info.slots
        spare = slots - len(self._running) > max(1, slots // 8)
        ready = (
            request
            for request in self._requests
            if request.waiting and (not held[request] or (spare and request.has_audio))
        )
        return min(ready, key=lambda request: held[request], default=None)

    def _launch(self) -> _Launched | None:
        if not self._running:
            return None
        return _Launched(list(self._running.values()), self.runner.step(list(self._running)))

    def _deliver(self, launched: _Launched) -> None:
        outputs = launched.read()
        changed = set()
        with self._changed:
            for job, (samples, end) in zip(launched.jobs, outputs, strict=True):
                if job.ended or not (len(samples) or end):
                    continue
                changed.add(job.request.wakeup)
                if not np.isfinite(samples).all():
                    job.end(RetryableError("the model produced non-finite audio"))
                    continue
                if len(samples):
                    job.chunks.append(samples)
                    job.request.has_audio = True
                if end:
                    job.end(RetryableError("the model did not stop speaking") if end == "runaway" else None)
        Wakeup.raise_all(changed)
