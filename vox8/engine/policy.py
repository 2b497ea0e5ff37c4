"""Which jobs the next step runs. docs/architecture.md gives the rules in words.

A request's head is its first unfinished job, and the others are look-ahead. Slack is the time until its listener runs
out of audio.
"""

import bisect
import math
from collections.abc import Iterable
from typing import NamedTuple

from vox8.engine.jobs import Job, RequestState
from vox8.engine.step_times import StepTimes
from vox8.models.interface import RunnerInfo

_NEWCOMER_SLACK = 0.2  # beyond two steps: only a stream with less than this goes before a newcomer
_FAR_AHEAD = 3.0  # A stream with this much slack competes as batch work does.
_KEEPS_SLOT = 2.5  # A job in a slot counts as having this much less slack, so that two do not swap at every step.
_LONG_REQUEST = 60.0  # Batch work takes turns by the segment. A request that is shorter than this has a head start.
_SAFE_SLACK = 2.0  # Until every stream has this much, no step may be slower than real time.
_HEADROOM = 0.9  # the share of the device that streams are promised; prefills and clips take the rest
# Look-ahead grows a step only this far, as a newcomer must wait for the step in flight.
_LOOK_AHEAD_SECONDS, _LOOK_AHEAD_SINGLE_STEPS = 0.014, 4
_LOOK_AHEAD_STARTS = 6  # in one step, for their prefills' sake


class Plan(NamedTuple):
    jobs: list[Job]  # to run, most urgent first
    ranking: list[Job]  # every job that could have run: the last is the first to lose its slot
    slack: float  # the least of any listener


class _Stream(NamedTuple):
    slack: float
    head: Job


class Policy:
    def __init__(self, info: RunnerInfo, can_park: bool) -> None:
        self.times = StepTimes(info.graph_sizes or range(1, info.slots + 1))
        self._info, self._can_park = info, can_park
        self._rows, self._was_short = 1, False  # of the last step

    def plan(self, requests: Iterable[RequestState], now: float) -> Plan:
        """`requests` are in order of arrival."""
        streams, batch, ahead = list[_Stream](), list[Job](), list[tuple[int, float, Job]]()
        for request in requests:
            if not (jobs := request.unfinished()):
                continue
            jobs[0].ahead = False
            if request.interactive:
                streams.append(_Stream(request.slack(now), jobs[0]))
            else:
                batch.append(jobs[0])
            if request.has_audio:
                ahead += [(rank, request.turn, job) for rank, job in enumerate(jobs) if rank]

        smooth_rows = self.times.rows_within(_HEADROOM * self._info.step_seconds)
        smooth_rows = smooth_rows or self.times.rows_within(self._info.step_seconds)
        if smooth_rows:  # A device that cannot keep up with one stream has nothing to protect, and batches freely.
            streams = self._admitted(streams, smooth_rows)
        slack = min((stream.slack for stream in streams), default=math.inf)
        rows = smooth_rows if smooth_rows and slack < _SAFE_SLACK else self._info.slots

        keyed = sorted(((self._urgency(stream), stream.head) for stream in streams), key=lambda pair: pair[0])
        batch += [head for urgency, head in keyed if urgency >= _FAR_AHEAD]
        heads = [head for urgency, head in keyed if urgency < _FAR_AHEAD]
        has_newcomer = any(not head.request.started for head in heads)
        batch.sort(key=lambda job: job.request.turn + min(job.request.expected, _LONG_REQUEST))
        look_ahead = [job for _, _, job in sorted(ahead, key=lambda each: each[:2])]

        # Beside long texts a newcomer's first step is a short one, but never two in a row: they would starve.
        self._was_short = has_newcomer and bool(look_ahead) and not self._was_short
        chosen = (heads if self._was_short else heads + batch)[:rows]
        if look_ahead and not self._was_short:
            chosen += self._look_ahead(look_ahead, min(rows, self._look_ahead_rows()) - len(chosen))
        self._rows = max(1, len(chosen))
        return Plan(chosen, heads + batch + look_ahead, slack)

    def _admitted(self, streams: list[_Stream], smooth_rows: int) -> list[_Stream]:
        """As many streams as the device can keep smooth. The oldest that are playing stay, and newcomers wait in turn.

        A newcomer has room if enough of the others can play on, unserved, for as long as it is expected to last.
        """
        seconds = self.times.seconds(smooth_rows)
        if not seconds:
            return streams
        capacity = max(smooth_rows, int(_HEADROOM * smooth_rows * self._info.step_seconds / seconds))
        if len(streams) <= capacity:
            return streams
        admitted, needy = [], 0
        for stream in streams:
            if stream.head.request.started and (stream.slack >= _SAFE_SLACK or (needy := needy + 1) <= capacity):
                admitted.append(stream)
        slacks = sorted(stream.slack for stream in admitted)
        for stream in streams:
            if not stream.head.request.started:
                if bisect.bisect_right(slacks, stream.head.request.expected) >= capacity:
                    break
                admitted.append(stream)
                slacks.insert(0, 0.0)
        return admitted

    def _urgency(self, stream: _Stream) -> float:
        if stream.head.slot is not None:
            return stream.slack / _KEEPS_SLOT if self._can_park else 0.0
        return stream.slack if stream.head.request.started else self._newcomer_slack()

    def _newcomer_slack(self) -> float:
        return _NEWCOMER_SLACK + 2 * min(self.times.seconds(self._rows), self._info.step_seconds)

    def _look_ahead_rows(self) -> int:
        return self.times.rows_within(max(_LOOK_AHEAD_SECONDS, _LOOK_AHEAD_SINGLE_STEPS * self.times.seconds(1)))

    def _look_ahead(self, jobs: list[Job], room: int) -> list[Job]:
        chosen, starts = list[Job](), 0
        for job in jobs:
            if len(chosen) >= room:
                break
            if job.begun or (starts := starts + 1) <= _LOOK_AHEAD_STARTS:
                job.ahead = True
                chosen.append(job)
        return chosen
