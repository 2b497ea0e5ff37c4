"""`Aligner`: a queue of segments, and the process that aligns them.

It is a process because Whisper in a thread would fight the scheduler for the GIL. It is not multiprocessing's, which
would run a caller's script a second time.
"""

import bisect
import logging
import pickle
import subprocess
import sys
import threading
from concurrent.futures import Future
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

import numpy as np

from vox8.audio.pcm import Samples
from vox8.timestamps.clip import DEFAULT_ALIGNER, Clip, Span

log = logging.getLogger(__name__)

MAX_BACKLOG_SECONDS = 1200  # of audio, 230 MB at 48 kHz; past it, the least urgent segments get estimates
RETRY_SECONDS = 60  # after the process has failed

_GPU_BATCH = 16
_PROGRAM = "import sys; sys.path[:] = sys.argv[3:]; from vox8.timestamps.worker import main; main(*sys.argv[1:3])"

Aligned = Future[list[Span] | None]


@dataclass(eq=False)
class _Job:
    due: float
    chunks: list[Samples]
    sample_rate: int
    words: list[str]
    language: str
    seconds: float
    future: Aligned = field(default_factory=Future)

    def clip(self) -> Clip:
        return Clip(np.concatenate(self.chunks), self.sample_rate, self.words, self.language)


class Aligner:
    """Aligns words to audio for any number of speeches and threads. Nothing is loaded until it is first needed."""

    def __init__(self, model: str = DEFAULT_ALIGNER, device: str = "auto") -> None:
        """`model` is a multilingual Whisper's folder or hub id, or "none" for estimates alone."""
        self._model, self._asked_device = str(model), device
        self.device: str | None = None  # once it is loaded
        self._changed = threading.Condition()
        self._jobs: list[_Job] = []  # the most urgent first
        self._backlog, self._retry_at = 0.0, 0.0
        self._process: subprocess.Popen[bytes] | None = None
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        """Starts to load the model, ahead of the first segment. It does not wait."""
        with self._changed:
            if self._thread is None and self._model != "none" and monotonic() >= self._retry_at:
                self._thread = threading.Thread(target=self._serve, name="vox8-aligner", daemon=True)
                self._thread.start()

    def submit(self, chunks: list[Samples], sample_rate: int, words: list[str], language: str, due: float) -> Aligned:
        """The words' spans, or None if they cannot be measured. `due` is when it will be played, by `monotonic`."""
        job = _Job(due, chunks, sample_rate, words, language, sum(map(len, chunks)) / sample_rate)
        with self._changed:
            self.start()
            bisect.insort(self._jobs, job, key=lambda job: job.due)
            self._backlog += job.seconds
            self._give_up(beyond=MAX_BACKLOG_SECONDS if self._thread else -1)
            self._changed.notify_all()
        return job.future

    def close(self) -> None:
        """Gives the model's memory back. Waiting segments get estimates, and a later one loads it again."""
        with self._changed:
            if self._process:
                self._process.kill()
            self._thread = self._process = self.device = None
            self._give_up(beyond=-1)
            self._changed.notify_all()

    def __enter__(self) -> "Aligner":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _give_up(self, beyond: float) -> None:
        while self._jobs and self._backlog > beyond:
            if job := self._take(-1):
                job.future.set_result(None)

    def _take(self, index: int) -> _Job | None:
        """None if its caller no longer wants it."""
        job = self._jobs.pop(index)
        self._backlog -= job.seconds
        return job if job.future.set_running_or_notify_cancel() else None

    @property
    def _wanted(self) -> bool:
        """Whether this thread has not been closed."""
        return self._thread is threading.current_thread()

    def _serve(self) -> None:
        command = [sys.executable, "-c", _PROGRAM, self._model, self._asked_device, *sys.path]
        try:
            with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
                with self._changed:
                    if not self._wanted:
                        return process.kill()
                    self._process = process
                try:
                    self._feed(process)
                finally:
                    process.kill()
        except Exception as error:
            with self._changed:
                if self._wanted:
                    reason = error if isinstance(error, RuntimeError) else "its process has ended"
                    log.warning("word times are estimates, because the aligner %s failed: %s", self._model, reason)
                    self._retry_at = monotonic() + RETRY_SECONDS
                    self.close()

    def _feed(self, process: "subprocess.Popen[bytes]") -> None:
        assert process.stdin
        device = _answer(process)
        self.device = device if self._wanted else self.device
        log.info("loaded the aligner %s on %s", self._model, device)
        while batch := self._next_batch(1 if device == "cpu" else _GPU_BATCH):
            results: list[list[Span] | None] = [None] * len(batch)
            try:
                # Protocol 5 writes arrays without a copy, and without the GIL.
                pickle.dump([job.clip() for job in batch], process.stdin, protocol=5)
                process.stdin.flush()
                results = _answer(process)
            finally:
                for job, spans in zip(batch, results, strict=True):
                    job.future.set_result(spans)

    def _next_batch(self, most: int) -> list[_Job]:
        """Waits for work. Empty once it is closed."""
        batch: list[_Job] = []
        with self._changed:
            while self._wanted and len(batch) < most and (self._jobs or not batch):
                if not self._jobs:
                    self._changed.wait()
                elif job := self._take(0):
                    batch.append(job)
        return batch


def _answer(process: "subprocess.Popen[bytes]") -> Any:
    assert process.stdout
    if isinstance(answer := pickle.load(process.stdout), Exception):
        raise answer
    return answer
