"""How long a step takes at each batch size, learnt from the steps that are served."""

import bisect
from collections.abc import Sequence

_FRESH_STEPS = 200  # An older measurement may be of a moment when the host was busy.
_WEIGHT = 0.25


class StepTimes:
    def __init__(self, sizes: Sequence[int]) -> None:
        """`sizes` ascend. A batch is padded to the next one."""
        self._sizes, self._steps = sizes, 0
        self._measured: dict[int, tuple[float, int]] = {}  # by size: seconds, and the step that measured them
        self._seconds = [0.0] * len(sizes)

    def record(self, rows: int, seconds: float) -> None:
        size, self._steps = self._sizes[bisect.bisect_left(self._sizes, rows)], self._steps + 1
        known = self._measured.get(size, (seconds,))[0] or seconds
        self._measured[size] = known + _WEIGHT * (min(seconds, 2 * known) - known), self._steps
        self._estimate()

    def seconds(self, rows: int) -> float:
        """0 until a step has been measured."""
        return self._seconds[min(bisect.bisect_left(self._sizes, rows), len(self._sizes) - 1)]

    def rows_within(self, seconds: float) -> int:
        """The largest batch whose step takes no longer, or 0."""
        count = bisect.bisect_right(self._seconds, seconds)
        return self._sizes[count - 1] if count else 0

    def _estimate(self) -> None:
        """A size that lacks a fresh measurement costs as much a row as the one below, which errs on the slow side."""
        estimates: list[float] = []
        for index, size in enumerate(self._sizes):
            seconds, step = self._measured.get(size, (None, 0))
            below = estimates[-1] if estimates else 0.0
            scaled = below * size / self._sizes[index - 1]
            if seconds is None:
                seconds = scaled
            elif below and self._steps - step > _FRESH_STEPS:
                seconds = max(below, min(seconds, scaled))
            estimates.append(seconds)
        for index in reversed(range(len(estimates) - 1)):  # A smaller batch is never slower.
            above = estimates[index + 1]
            estimates[index] = min(estimates[index], above) or above * self._sizes[index] / self._sizes[index + 1]
        self._seconds = estimates
