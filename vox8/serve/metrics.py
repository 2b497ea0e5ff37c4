"""Prometheus metrics."""

import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily

from vox8.engine.engine import Engine
from vox8.engine.scheduler import Stats
from vox8.engine.speech import Speech
from vox8.errors import Vox8Error

_SECONDS = (0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30)
_FACTORS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 20)


@dataclass
class Counted:
    speech: Speech | None = None


class Metrics:
    def __init__(self, engine: Callable[[], Engine | None], open_requests: Callable[[], int]) -> None:
        self._open_requests = open_requests
        self._engine, self.slots = engine, 0  # of the model that was loaded last
        self._registry = registry = CollectorRegistry()
        self._requests = Counter("vox8_requests", "Speech requests, by how they ended.", ["outcome"], registry=registry)
        self._audio = Counter("vox8_audio_seconds", "Audio made.", registry=registry)
        self._first_audio = Histogram(
            "vox8_first_audio_seconds",
            "From a request to its first audio.",
            ["mode"],
            buckets=_SECONDS,
            registry=registry,
        )
        self._real_time_factor = Histogram(
            "vox8_real_time_factor", "Seconds taken for each second of audio.", buckets=_FACTORS, registry=registry
        )
        registry.register(self)

    @contextlib.contextmanager
    def counting(self, mode: str) -> Iterator[Counted]:
        """Counts one request. `mode` is "streamed", "whole" or "live"."""
        counted, outcome, started = Counted(), "cancelled", time.perf_counter()
        try:
            yield counted
            outcome = "ok"
        except Exception as error:
            outcome = error.code if isinstance(error, Vox8Error) else "internal_error"
            raise
        finally:
            self._requests.labels(outcome).inc()
            if (speech := counted.speech) and speech.first_read:
                self._audio.inc(speech.seconds)
                self._first_audio.labels(mode).observe(speech.first_read - started)
                if outcome == "ok" and mode != "live":  # A live turn goes at its writer's pace.
                    self._real_time_factor.observe((time.perf_counter() - started) / speech.seconds)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        engine = self._engine()
        load = engine.scheduler.stats() if engine else Stats(0, 0, 0)
        yield GaugeMetricFamily("vox8_model_loaded", "0 while the model is unloaded.", engine is not None)
        yield GaugeMetricFamily("vox8_slots", "Segments that can be spoken at once.", self.slots)
        yield GaugeMetricFamily("vox8_busy_slots", "Segments being spoken.", load.busy_slots)
        yield GaugeMetricFamily(
            "vox8_open_requests", "Requests that are waiting, speaking or sending.", self._open_requests()
        )
        yield GaugeMetricFamily("vox8_queued_requests", "Requests that wait for a slot.", load.waiting)
        memory = GaugeMetricFamily("vox8_memory_bytes", "Memory that the model holds.", labels=["purpose"])
        for purpose, size in engine.runner.memory().items() if engine else ():
            memory.add_metric([purpose], size)
        yield memory

    def render(self) -> bytes:
        return generate_latest(self._registry)
