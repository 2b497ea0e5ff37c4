"""Encoding stretches of a book in worker processes, while the rest is still being spoken."""

import contextlib
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor, as_completed
from multiprocessing.connection import Connection
from pathlib import Path
from typing import NamedTuple

from vox8.book.track import Mastering, Placement, render
from vox8.book.work import content_key
from vox8.errors import Vox8Error
from vox8.system.cpus import usable_cpus
from vox8.system.files import whole_file
from vox8.system.signals import TERMINATION_SIGNALS, termination_deferred

_MOST_WORKERS = 12  # Together they are ahead of any GPU.
_SPARED_CPUS = 2  # for the scheduler's thread and the reader's


class Stretch(NamedTuple):
    """A stretch of a track, with all that decides its bytes."""

    placements: Sequence[Placement]
    start: int
    end: int
    mastering: Mastering
    write: Callable[..., None]  # takes a sink, the chunks, their rate and `arguments`
    arguments: tuple[object, ...]

    @property
    def key(self) -> str:
        content = [(each.audio.path.name, each.audio.samples, each.start - self.start) for each in self.placements]
        return content_key(content, self.end - self.start, self.mastering, self.write.__name__, self.arguments)

    def encode(self, path: Path) -> None:
        with whole_file(path, sync=True) as file:
            chunks = render(self.placements, self.start, self.end, self.mastering)
            self.write(file, chunks, self.mastering.sample_rate, *self.arguments)


class StretchEncoder:
    """Encodes into a folder by content, so that a run encodes only what no earlier one has."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._jobs: dict[Path, Future[None] | None] = {}
        self._failure: BaseException | None = None
        context = multiprocessing.get_context("spawn")
        self._watched, self._held = context.Pipe(duplex=False)
        workers = min(_MOST_WORKERS, max(usable_cpus() - _SPARED_CPUS, min(2, usable_cpus())))
        with termination_deferred():  # multiprocessing's resource tracker would die of the process group's SIGHUP.
            self._pool = ProcessPoolExecutor(workers, context, _set_up_worker, (self._watched,))

    def submit(self, stretch: Stretch) -> Path:
        """The file that holds the stretch after `finish`. An earlier one's failure, such as a full disk, is raised."""
        with _explained():
            if self._failure:
                raise self._failure
            if (path := self._folder / stretch.key) not in self._jobs:
                with termination_deferred():  # A worker that starts now must not take a Ctrl-C for itself.
                    self._jobs[path] = job = None if path.exists() else self._pool.submit(stretch.encode, path)
                if job:
                    job.add_done_callback(self._note_failure)
        return path

    def finish(self, progress: Callable[[float, float], None]) -> None:
        """Waits for the workers, and removes the files that this run had no use for."""
        pending = [job for job in self._jobs.values() if job and not (job.done() and not job.exception())]
        with _explained():
            for done, job in enumerate(as_completed(pending), 1):
                job.result()
                progress(done, len(pending))
        for unused in set(self._folder.iterdir()) - self._jobs.keys():
            unused.unlink(missing_ok=True)

    def close(self) -> None:
        """Ends the workers at once, even in the middle of a long chapter."""
        self._held.close()
        self._pool.shutdown()
        self._watched.close()

    def _note_failure(self, job: "Future[None]") -> None:
        self._failure = self._failure or job.exception()


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except BrokenExecutor:
        raise Vox8Error("an encoder's process has died; the same command goes on from here") from None


def _set_up_worker(watched: Connection) -> None:
    """A worker ends when the other end of `watched` is closed, as it is when its parent is killed."""

    def exit_when_closed() -> None:
        with contextlib.suppress(OSError):
            watched.poll(None)
        os._exit(0)

    for number in (signal.SIGINT, *TERMINATION_SIGNALS):
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=exit_when_closed, daemon=True).start()
