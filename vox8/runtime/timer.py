"""Timing work on a device without waiting for it."""

import contextlib
from collections import deque
from collections.abc import Iterator
from time import perf_counter
from typing import Any

import torch

_KEPT = 16  # spans that nobody has collected


class _HostEvent:
    """A CUDA event's stand-in, where work is done by the time its call returns."""

    def __init__(self) -> None:
        self._time = perf_counter()

    def query(self) -> bool:
        return True

    def elapsed_time(self, end: "_HostEvent") -> float:
        return (end._time - self._time) * 1e3


class DeviceTimer:
    def __init__(self, device: torch.device) -> None:
        self._on_gpu, self._spans = device.type == "cuda", deque[tuple[int, Any, Any]](maxlen=_KEPT)

    @contextlib.contextmanager
    def timing(self, label: int) -> Iterator[None]:
        start = self._mark()
        yield
        self._spans.append((label, start, self._mark()))

    def finished(self) -> list[tuple[int, float]]:
        """The label and seconds of each span that has ended since the last call."""
        found = []
        while self._spans and self._spans[0][2].query():
            label, start, end = self._spans.popleft()
            found.append((label, start.elapsed_time(end) / 1e3))
        return found

    def _mark(self) -> Any:
        if not self._on_gpu:
            return _HostEvent()
        (event := torch.cuda.Event(enable_timing=True)).record()
        return event
