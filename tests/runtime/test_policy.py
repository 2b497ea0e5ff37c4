"""Scheduling on the step clock: a runner whose steps advance the time, and listeners who play in that time."""

import threading
from collections import Counter
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from vox8.engine.scheduler import Scheduler
from vox8.engine.step_times import StepTimes
from vox8.models.interface import NO_OUTPUT, RunnerInfo, StepOutput

PATCH = 0.16


class Listener:
    """A request of several segments, which it reads in order as soon as it can."""

    def __init__(self, world, segments, patches, **state):
        self.world, self.asked_at, self.asked_step = world, world.now, world.steps
        self.request = world.scheduler.admit()
        vars(self.request).update(state, expected=segments * patches * PATCH)
        self.wanted = [(id(self) % 9973, segment, patch) for segment in range(segments) for patch in range(patches)]
        scripts = (self.wanted[start : start + patches] for start in range(0, len(self.wanted), patches))
        self.jobs = [world.scheduler.submit(self.request, script) for script in scripts]
        self.heard, self.stalled, self.first_step, self.done_at = [], 0.0, None, None

    def read(self):
        now, request = self.world.now, self.request
        while self.jobs:
            for chunk in self.jobs[0].take(len(self.jobs[0].chunks)):
                self.stalled += max(0.0, now - request.played_by) if self.heard else 0.0
                self.first_step = self.first_step or self.world.steps - self.asked_step
                request.played_by = max(now, request.played_by) + PATCH
                self.heard.append(tuple(map(int, chunk[:3])))
            if not self.jobs[0].ended:
                return
            del self.jobs[0]
        if self.done_at is None:
            self.done_at = now
            self.world.scheduler.dismiss(request)


class World:
    """The runner, the clock and the callers. All of it happens on the scheduler's thread, between steps."""

    def __init__(self, slots, step_time=lambda rows: 0.003 + 0.0002 * rows):
        self.info = RunnerInfo("fake", Path(), 100, PATCH, 100, "fake", slots, "cpu", "scripted")
        self.now, self.steps, self.step_time = 0.0, 0, step_time
        self.scripts, self.listeners, self.arrivals, self.batches, self.parks = {}, {}, [], [], 0

    def at(self, step, name, segments=1, patches=75, **state):
        self.arrivals.append((step, name, segments, patches, state))

    def run(self):
        self.scheduler, self._over = Scheduler(self, 500, self._clock), threading.Event()
        self.scheduler.run_on_device(self._act)
        assert self._over.wait(60)
        self.scheduler.close()
        assert all(listener.heard == listener.wanted for listener in self.listeners.values())
        assert not self.arrivals
        return self.listeners

    def _clock(self):
        return self.now

    def _act(self):
        for listener in self.listeners.values():
            listener.read()
        for arrival in [each for each in self.arrivals if each[0] <= self.steps]:
            self.arrivals.remove(arrival)
            self.listeners[arrival[1]] = Listener(self, *arrival[2:4], **arrival[4])
        if all(listener.done_at is not None for listener in self.listeners.values()):
            self._over.set()

    def start(self, slot, script):
        assert slot not in self.scripts
        assert slot < self.info.slots
        self.scripts[slot] = list(script)

    resume = start

    def park(self, slot):
        self.parks += 1
        return self.scripts.pop(slot)

    def release(self, slot):
        del self.scripts[slot]
        self._act()

    def step(self, slots):
        self._act()
        self.now, self.steps = self.now + self.step_time(len(slots)), self.steps + 1
        scripts = [self.scripts[slot] for slot in slots]  # With graphs, a slot may be stepped once past its end.
        self.batches.append([script[0] for script in scripts if script])
        outputs = [
            StepOutput(np.resize(np.float32(script.pop(0)), 16), None if script else "done") if script else NO_OUTPUT
            for script in scripts
        ]
        return lambda: outputs


def with_chapters(slots, count, **state):
    world = World(slots)
    for number in range(count):
        world.at(0, number, segments=max(6, slots // 3), **state)
    return world


@pytest.mark.parametrize("whole", [False, True])
@pytest.mark.parametrize("slots", [1, 2, 8, 128])
def test_a_newcomer_beside_eight_chapters_hears_within_five_steps_and_nobody_stalls(slots, whole):
    world = with_chapters(slots, 8, whole=whole)
    for step in (100, 171, 242):
        world.at(step, f"hello at {step}", patches=6)
    listeners = world.run()
    assert max(listeners[f"hello at {step}"].first_step for step in (100, 171, 242)) <= 5
    assert not any(each.stalled for each in listeners.values() if not each.request.whole)


def test_short_calls_cost_the_chapters_little():
    alone, beside = (with_chapters(128, 8, whole=True) for _ in range(2))
    for step in range(20, 400, 20):
        beside.at(step, f"hello at {step}", patches=6)
    alone.run(), beside.run()
    assert beside.now < 1.1 * alone.now
    assert max(map(len, alone.batches)) > 40


def test_look_ahead_keeps_steps_short():
    world = with_chapters(128, 9, whole=True)
    world.run()
    assert max(world.step_time(len(batch)) for batch in world.batches) < 0.015


def test_a_newcomers_first_step_is_its_own_beside_chapters():
    world = with_chapters(128, 8, whole=True)
    world.at(100, "hello", patches=6)
    first = world.run()["hello"].wanted[0]
    assert [batch for batch in world.batches if first in batch] == [[first]]


@pytest.mark.parametrize(("segments", "waits"), [(1, 0), (2, 20)])
def test_only_after_a_step_with_look_ahead_is_the_next_planned_late(segments, waits):
    world, waited = World(8), []
    world.info = replace(world.info, graph_sizes=(8,))
    world.wait_until_nearly_done, world.decode_times = lambda: waited.append(world.steps), list
    world.at(0, "chapter", segments=segments, patches=20, whole=True)
    world.run()
    assert 0.9 * waits <= len(waited) <= waits


def test_a_short_whole_request_does_not_wait_for_the_chapters():
    world = with_chapters(2, 8, whole=True)
    world.at(100, "hello", patches=6, whole=True)
    assert world.run()["hello"].first_step <= 5


def test_batch_work_shares_what_is_left_and_a_flood_does_not_starve_it():
    world = with_chapters(2, 4, whole=True)
    for step in range(0, 3000, 3):
        world.at(step, f"short at {step}", patches=3, whole=True)
    world.at(0, "keeps the clock going", segments=40, whole=True)
    listeners = world.run()
    ends = [listeners[number].done_at for number in range(4)]
    assert max(ends) < 1.25 * min(ends)
    assert max(ends) < listeners["short at 2997"].done_at


def test_priority_overrides_the_guess():
    world = World(1)
    world.at(0, "batch stream", priority="batch")
    world.at(1, "guessed", whole=True)
    world.at(2, "interactive whole", patches=10, whole=True, priority="interactive")
    listeners = world.run()
    assert listeners["interactive whole"].first_step <= 2
    assert min(listeners, key=lambda name: listeners[name].done_at) == "interactive whole"


def test_on_a_slow_card_those_who_play_stay_smooth_and_the_rest_wait():
    world = World(8, step_time=lambda rows: 0.03 + 0.035 * rows)  # Three rows keep up with real time.
    for number in range(10):
        world.at(10 * number, number, patches=100)
    listeners = world.run()
    assert not any(each.stalled for each in listeners.values())
    assert listeners[9].first_step > 50
    assert [number for number, _ in sorted(listeners.items(), key=lambda pair: pair[1].done_at)][:3] == [0, 1, 2]


def test_a_device_that_is_slower_than_one_stream_still_batches():
    world = World(4, step_time=lambda rows: 0.5 + 0.1 * rows)
    for number in range(4):
        world.at(3 * number, number, patches=30)
    world.run()
    assert Counter(map(len, world.batches))[4] >= 20


def test_more_streams_than_slots_swap_only_a_few_times_each():
    world = World(2)
    for number in range(12):
        world.at(0, number)
    assert not any(each.stalled for each in world.run().values())
    assert 0 < world.parks <= 5 * 12


def test_step_times_err_on_the_slow_side_and_forget_an_outlier():
    times = StepTimes([1, 2, 4, 8])
    times.record(1, 0.01)
    assert (times.seconds(3), times.rows_within(0.05), times.rows_within(0.005)) == (0.04, 4, 0)
    times.record(8, 9.0)
    for _ in range(201):
        times.record(4, 0.02)
    assert times.seconds(8) == pytest.approx(0.04)
