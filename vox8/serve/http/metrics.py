"""Prometheus metrics."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily

from vox8.scheduler import Load
from vox8.serve.http.errors import as_refusal
from vox8.serve.http.resident import Resident

_SECONDS = (0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30)
_FACTORS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 20)


@dataclass
class Timing:
    started: float = field(default_factory=time.perf_counter)
    first_audio: float = 0.0  # seconds after the start
    audio_seconds: float = 0.0

    def add(self, audio_seconds: float) -> None:
        if not self.audio_seconds:
            self.first_audio = time.perf_counter() - self.started
        self.audio_seconds += audio_seconds


class Metrics:
    def __init__(self, resident: Resident) -> None:
        self._resident = resident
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
    def timing(self, mode: str) -> Iterator[Timing]:
        """Counts one request. `mode` is "streamed", "whole" or "live"."""
        timing, outcome = Timing(), "cancelled"
        try:
            yield timing
            outcome = "ok"
        except Exception as error:
            outcome = as_refusal(error).code
            raise
        finally:
            self._requests.labels(outcome).inc()
            if timing.audio_seconds:
                self._audio.inc(timing.audio_seconds)
                self._first_audio.labels(mode).observe(timing.first_audio)
                if outcome == "ok" and mode != "live":  # A live turn goes at its writer's pace.
                    self._real_time_factor.observe((time.perf_counter() - timing.started) / timing.audio_seconds)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        engine = self._resident.engine
        load = engine.scheduler.load() if engine else Load(0, 0, 0)
        yield GaugeMetricFamily("vox8_model_loaded", "0 while the model is unloaded.", engine is not None)
        yield GaugeMetricFamily("vox8_slots", "Segments that can be spoken at once.", self._resident.info.slots)
        yield GaugeMetricFamily("vox8_busy_slots", "Segments being spoken.", load.busy_slots)
        yield GaugeMetricFamily("vox8_open_requests", "Requests that are speaking or waiting.", load.requests)
        yield GaugeMetricFamily("vox8_queued_requests", "Requests that wait for a slot.", load.waiting)
        memory = GaugeMetricFamily("vox8_memory_bytes", "Memory that the model holds.", labels=["purpose"])
        for purpose, size in engine.runner.memory().items() if engine else ():
            memory.add_metric([purpose], size)
        yield memory

    def render(self) -> bytes:
        return generate_latest(self._registry)
