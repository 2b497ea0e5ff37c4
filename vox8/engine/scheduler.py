"""Continuous batching: slots, parking and cancelling. Its thread is the only one that touches the device."""

import logging
import threading
from collections import deque
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import Future
from time import monotonic
from typing import Any, NamedTuple, TypeVar

import numpy as np

from vox8.engine.jobs import Job, RequestState
from vox8.engine.policy import Plan, Policy
from vox8.engine.wakeup import Wakeup
from vox8.errors import Cancelled, DeviceLost, Overloaded, RetryableError, SynthesisError, Vox8Error
from vox8.models.interface import ParkingRunner, Runner, StepOutput, TimedRunner

log = logging.getLogger(__name__)
Result = TypeVar("Result")

BACKLOG_SECONDS = 1.6  # in one chunk of audio that was made ahead, or that its listener is late for

_LOW_LEAD_SECONDS = 0.25  # beyond two steps: a listener with less is handed each step's audio
_TASK_PATIENCE = 5  # A task waits for slack at most this many times as long as it takes.


class Stats(NamedTuple):
    requests: int  # open, whether speaking or waiting
    busy_slots: int
    waiting: int  # requests with work to do and no slot


class _Launched(NamedTuple):
    jobs: list[Job]  # as they were at launch: a slot may have a new owner by the time its step is read
    read: Callable[[], Sequence[StepOutput]]
    at: float


class _Task(NamedTuple):
    work: Callable[[], Any]
    future: Future[Any]
    since: float


class Scheduler:
    def __init__(self, runner: Runner, max_queue: int, clock: Callable[[], float] = monotonic) -> None:
        self.runner, self.clock = runner, clock
        self._parker = runner if isinstance(runner, ParkingRunner) else None
        self._timed = runner if isinstance(runner, TimedRunner) else None
        self._policy = Policy(runner.info, can_park=self._parker is not None)
        self._max_requests = runner.info.slots + max_queue
        self._changed = threading.Condition()
        self._requests: dict[RequestState, None] = {}  # in order of arrival
        self._resident: dict[int, Job] = {}  # by slot
        self._tasks: deque[_Task] = deque()
        self._turn = 0.0  # advances by a step's audio at each step
        self._read_at = self._step_seconds = 0.0  # of the last step
        self._task_seconds = 0.05  # of the last task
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
            request = RequestState(self.runner.info.sample_rate, self._turn)
            self._requests[request] = None
            return request

    def submit(self, request: RequestState, prompt: Any, urgent: bool = False) -> Job:
        """Queues a job behind the request's others, or ahead of them if `urgent`."""
        job = Job(request, prompt)
        with self._changed:
            self.raise_if_stopped()
            if request.closed:
                raise Cancelled("the request was cancelled")
            request.jobs.insert(0 if urgent else len(request.jobs), job)
            self._changed.notify()
        return job

    def dismiss(self, request: RequestState) -> None:
        """Closes a request, and ends its unfinished jobs. Their slots are free within a step."""
        with self._changed:
            request.closed = True
            self._requests.pop(request, None)
            for job in request.jobs:
                job.end(Cancelled("the request was cancelled"))
            request.jobs.clear()
        Wakeup.raise_all([request.wakeup])

    def run_on_device(self, task: Callable[[], Result]) -> Result:
        """Runs `task` on the device's thread, between two steps."""
        future: Future[Result] = Future()
        with self._changed:
            self.raise_if_stopped()
            self._tasks.append(_Task(task, future, self.clock()))
            self._changed.notify()
        return future.result()

    def stats(self) -> Stats:
        with self._changed:
            speaking = {job.request for job in self._resident.values()}
            waiting = sum(1 for request in self._requests if request not in speaking and request.unfinished())
            return Stats(len(self._requests), len(self._resident), waiting)

    @property
    def open_requests(self) -> int:
        return len(self._requests)

    def close(self) -> None:
        self._stop(Cancelled("the model was unloaded"))
        self._thread.join()

    def raise_if_stopped(self) -> None:
        if self._refusal:
            raise type(self._refusal)(*self._refusal.args)

    def _stop(self, reason: Vox8Error) -> None:
        with self._changed:
            self._refusal = self._refusal or reason
            for job in (job for request in self._requests for job in request.jobs):
                job.end(reason)
            while self._tasks:
                self._tasks.popleft().future.set_exception(reason)
            Wakeup.raise_all(request.wakeup for request in self._requests)
            self._changed.notify()

    def _serve(self) -> None:
        """With CUDA graphs, each step is launched before the last is read, so that the GPU never waits for Python."""
        unread: _Launched | None = None
        while self._wait_for_work(unread):
            try:
                if self._timed and unread and unread.jobs[-1].ahead:
                    # Planned as late as it can be, so that a newcomer waits for one long step, not two.
                    self._timed.wait_until_nearly_done()
                with self._changed:
                    plan = self._policy.plan(self._requests, self.clock())
                if not plan.jobs and unread is None:
                    self._run_task(plan)
                launched = self._launch(self._place(plan))
                if not self.runner.info.graph_sizes:
                    unread, launched = launched, None
                if unread:
                    self._deliver(unread)
                unread = launched
                if plan.jobs:
                    self._run_task(plan)
            except Exception as error:
                failure = self._explain(error)
                failed, unread = [*self._resident.values(), *(unread.jobs if unread else ())], None
                for job in failed:
                    job.end(failure)
                Wakeup.raise_all(job.request.wakeup for job in failed)

    def _wait_for_work(self, unread: _Launched | None) -> bool:
        with self._changed:
            while not (unread or self._refusal or self._resident or self._tasks or self._has_jobs()):
                self._changed.wait()
            return self._refusal is None

    def _has_jobs(self) -> bool:
        return any(request.unfinished() for request in self._requests)

    def _run_task(self, plan: Plan) -> None:
        """Runs one, once every listener has the slack for it."""
        with self._changed:
            started = self.clock()
            if not self._tasks or (
                plan.slack < 2 * self._task_seconds
                and started - self._tasks[0].since < _TASK_PATIENCE * self._task_seconds
            ):
                return
            task = self._tasks.popleft()
            _announce([request for request in self._requests if request.unannounced])
        try:
            task.future.set_result(task.work())
        except Exception as error:
            task.future.set_exception(self._explain(error))
        self._read_at = self.clock()
        self._task_seconds = self._read_at - started

    def _explain(self, error: Exception) -> Vox8Error:
        if isinstance(error, DeviceLost):
            log.critical("%s", error)
            self.lost.set()
            self._stop(error)
        if isinstance(error, Vox8Error):
            return error
        log.error("the model failed", exc_info=error)
        return SynthesisError(f"the model failed: {error}")

    def _place(self, plan: Plan) -> list[Job]:
        """Gives the planned jobs slots, and parks others where that is needed. Returns those that have one."""
        for slot in [slot for slot, job in self._resident.items() if job.ended]:
            del self._resident[slot]
            self.runner.release(slot)
        if homeless := [job for job in plan.jobs if job.slot is None]:
            free = [slot for slot in range(self.runner.info.slots) if slot not in self._resident]
            if len(free) < len(homeless):
                if self._parker is None:  # Only running frees its slots.
                    self._seat_all(homeless, free)
                    return list(self._resident.values())
                free += self._park(plan, len(homeless) - len(free))
            self._seat_all(homeless, free)
        return [job for job in plan.jobs if job.slot is not None]

    def _park(self, plan: Plan, count: int) -> list[int]:
        """Frees the slots of the least urgent jobs."""
        assert self._parker is not None
        ranks, running = {job: rank for rank, job in enumerate(plan.ranking)}, set(plan.jobs)
        idle = [(slot, job) for slot, job in self._resident.items() if job not in running]
        evicted = sorted(idle, key=lambda pair: ranks.get(pair[1], len(ranks)))[-count:]
        for slot, job in evicted:
            job.parked, job.slot = self._parker.park(slot), None
            del self._resident[slot]
        return [slot for slot, _ in evicted]

    def _seat_all(self, jobs: list[Job], slots: list[int]) -> None:
        for job, slot in zip(jobs, slots, strict=False):
            with self._changed:
                if job.ended:
                    continue
                prompt, parked, job.parked = job.prompt, job.parked, None
                self._resident[slot], job.slot, job.request.started = job, slot, True
            if self._parker and parked is not None:
                self._parker.resume(slot, parked)
            else:
                self.runner.start(slot, prompt)

    def _launch(self, jobs: list[Job]) -> _Launched | None:
        if not jobs:
            return None
        self._turn += self.runner.info.step_seconds
        started = self.clock()
        return _Launched(jobs, self.runner.step([job.slot for job in jobs if job.slot is not None]), started)

    def _deliver(self, launched: _Launched) -> None:
        outputs = launched.read()
        now, awake = self.clock(), set()
        self._step_seconds, self._read_at = now - max(launched.at, self._read_at), now
        with self._changed:
            for job, output in zip(launched.jobs, outputs, strict=True):
                if job.ended:
                    continue
                request, had_audio = job.request, job.request.has_audio
                _append(job, output)
                if job.ended:
                    request.turn = self._turn
                if job.ended or request.has_audio != had_audio:
                    awake.add(request)
            awake.update(request for request in self._requests if self._is_due(request, now))
        _announce(awake)
        # The host's own measure would include prefills, and its own delays.
        for rows, seconds in self._timed.decode_times() if self._timed else [(len(outputs), self._step_seconds)]:
            self._policy.times.record(rows, seconds)

    def _is_due(self, request: RequestState, now: float) -> bool:
        """Whether to wake its reader. Each chunk costs the host the same, so the further ahead, the larger they are."""
        if request.whole:
            return False
        lead = request.played_by - now - 2 * self._step_seconds
        if lead < _LOW_LEAD_SECONDS:
            return any(job.chunks for job in request.jobs)
        return request.unannounced >= min(BACKLOG_SECONDS, lead)


def _announce(requests: Collection[RequestState]) -> None:
    for request in requests:
        request.unannounced, request.due = 0.0, True
    Wakeup.raise_all(request.wakeup for request in requests)


def _append(job: Job, output: StepOutput) -> None:
    samples, end, finite = output
    if len(samples):
        if not (finite or np.isfinite(samples).all()):
            job.end(RetryableError("the model produced non-finite audio"))
            return
        job.chunks.append(samples)
        job.made, job.request.has_audio = job.made + len(samples), True
        if not job.ahead:
            job.request.unannounced += len(samples) / job.request.samples_a_second
    if end:
        job.end(RetryableError("the model did not stop speaking") if end == "runaway" else None)
