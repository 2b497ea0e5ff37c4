"""The scheduler over a runner whose every step waits for the test."""

import threading
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from vox8.engine.scheduler import Scheduler
from vox8.errors import Cancelled, DeviceLost, Overloaded, RetryableError, SynthesisError
from vox8.models.interface import RunnerInfo, StepOutput


class GatedRunner:
    """A prompt is a list of what each step gives: a sample's value, an `StepOutput`, or an error to raise."""

    def __init__(self, slots):
        self.info, self.scripts, self.batches = (
            RunnerInfo("fake", Path(), 48000, 0.16, 16000, "", slots, "", ""),
            {},
            [],
        )
        self.info = replace(self.info, graph_sizes=(slots,))
        self.allowed, self.arrived = threading.Semaphore(0), threading.Semaphore(0)

    def start(self, slot, prompt):
        assert slot not in self.scripts
        self.scripts[slot] = list(prompt)

    def step(self, slots):
        self.batches.append([self.scripts[slot][0] if self.scripts[slot] else None for slot in slots])
        self.arrived.release()
        self.allowed.acquire()
        outputs = [self._next(self.scripts[slot]) for slot in slots]
        return lambda: outputs

    def _next(self, script):
        item = script.pop(0) if script else -1  # A step past the end, which nobody may hear.
        if isinstance(item, Exception):
            raise item
        return item if isinstance(item, StepOutput) else StepOutput(np.float32([item]), None if script else "done")

    def release(self, slot):
        del self.scripts[slot]

    def advance(self, steps=1):
        """Lets that many steps go, and returns what the one after them holds."""
        for _ in range(steps):
            self.allowed.release()
            assert self.arrived.acquire(timeout=30)
        return self.batches[-1]

    def run_freely(self):
        self.allowed.release(10_000)


@pytest.fixture
def rig():
    made = []

    def make(slots, max_queue=8):
        runner = GatedRunner(slots)
        made.append((runner, Scheduler(runner, max_queue)))
        return made[-1]

    yield make
    for runner, scheduler in made:
        runner.run_freely()
        scheduler.close()


def begin(runner, scheduler, script):
    job = scheduler.submit(scheduler.admit(), script)
    assert runner.arrived.acquire(timeout=30)
    return job


def heard(job):
    while not job.ended:
        job.request.wakeup.wait()
    return [float(chunk[0]) for chunk in job.chunks]


def test_each_caller_hears_only_its_own_take_through_reused_slots(rig):
    runner, scheduler = rig(slots=2, max_queue=20)
    scripts = [[100 * caller + step for step in range(1 + caller % 4)] for caller in range(12)]
    jobs = [scheduler.submit(scheduler.admit(), script) for script in scripts]
    runner.run_freely()
    assert [heard(job) for job in jobs] == scripts
    assert max(map(len, runner.batches)) == 2


def test_a_cancel_frees_the_slot_within_a_step(rig):
    runner, scheduler = rig(slots=1)
    first = begin(runner, scheduler, [1] * 50)
    queued, second = (scheduler.submit(scheduler.admit(), [value] * 2) for value in (2, 3))
    scheduler.dismiss(first.request)
    scheduler.dismiss(queued.request)
    assert runner.advance() == [3]
    runner.run_freely()
    assert (heard(first), heard(queued), heard(second)) == ([], [], [3, 3])
    assert isinstance(first.error, Cancelled)


def test_working_ahead_waits_for_first_audio_and_a_newcomer_goes_before_it(rig):
    runner, scheduler = rig(slots=4)
    chapter = begin(runner, scheduler, [1] * 9).request
    for _ in range(2):
        scheduler.submit(chapter, [2] * 9)
    assert runner.advance() == [1]
    assert runner.advance() == [1, 2, 2]
    scheduler.submit(scheduler.admit(), [3] * 9)
    assert runner.advance() == [1, 3]
    assert runner.advance() == [1, 3, 2, 2]


def test_a_full_queue_refuses_until_a_request_closes(rig):
    _, scheduler = rig(slots=1, max_queue=1)
    callers = [scheduler.admit(), scheduler.admit()]
    with pytest.raises(Overloaded):
        scheduler.admit()
    scheduler.dismiss(callers[0])
    scheduler.admit()
    assert scheduler.stats().requests == 2


@pytest.mark.parametrize("bad", [np.nan, StepOutput(np.float32([5]), "runaway")])
def test_a_bad_take_fails_alone(rig, bad):
    runner, scheduler = rig(slots=2)
    failing, other = (scheduler.submit(scheduler.admit(), script) for script in ([1, bad, 1], [2, 2, 2, 2]))
    runner.run_freely()
    assert np.isfinite(heard(failing)).all()
    assert isinstance(failing.error, RetryableError)
    assert (heard(other), other.error) == ([2, 2, 2, 2], None)


def test_a_failed_step_fails_its_takes_and_the_next_is_served(rig):
    runner, scheduler = rig(slots=1)
    failing, later = (scheduler.submit(scheduler.admit(), script) for script in ([RuntimeError("boom")], [2]))
    runner.run_freely()
    assert (heard(failing), heard(later)) == ([], [2])
    assert isinstance(failing.error, SynthesisError)
    assert "boom" in str(failing.error)


def test_a_lost_device_ends_everything(rig):
    runner, scheduler = rig(slots=1)
    jobs = [scheduler.submit(scheduler.admit(), script) for script in ([DeviceLost("gone")], [2])]
    runner.run_freely()
    assert [(heard(job), type(job.error)) for job in jobs] == [([], DeviceLost)] * 2
    assert scheduler.lost.is_set()
    with pytest.raises(DeviceLost):
        scheduler.admit()


def test_tasks_run_on_the_device_thread_and_their_errors_come_back(rig):
    _, scheduler = rig(slots=1)
    assert scheduler.run_on_device(lambda: threading.current_thread().name) == "vox8-scheduler"
    with pytest.raises(SynthesisError, match="division by zero"):
        scheduler.run_on_device(lambda: 1 / 0)
