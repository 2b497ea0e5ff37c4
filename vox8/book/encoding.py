"""Encoding stretches of a book in worker processes, while the rest is still being spoken."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future, ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import NamedTuple

from vox8.book.track import Mastering, Placement, render
from vox8.book.work import content_key
from vox8.errors import Vox8Error
from vox8.system.cpus import usable_cpus
from vox8.system.files import whole_file
from vox8.system.workers import WorkerPool

_MOST_WORKERS = 12  # Together they are ahead of any GPU.
_SPARED_CPUS = 2  # for the scheduler's thread and the reader's
_SECONDS_A_WORKER = 180  # of audio, which take as long to encode as a worker takes to start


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

    def __init__(self, folder: Path, seconds: float) -> None:
        """Starts as many workers as a book of about `seconds` repays. A thread does for a short one."""
        self._folder = folder
        self._jobs: dict[Path, Future[None] | None] = {}
        self._failure: BaseException | None = None
        cpus = max(usable_cpus() - _SPARED_CPUS, min(2, usable_cpus()))
        workers = min(_MOST_WORKERS, cpus, int(seconds / _SECONDS_A_WORKER))
        self._pool = WorkerPool(workers, ["av", "pyloudnorm", __name__]) if workers else ThreadPoolExecutor(1)

    def submit(self, stretch: Stretch) -> Path:
        """The file that holds the stretch after `finish`. An earlier one's failure, such as a full disk, is raised."""
        with _explained():
            if self._failure:
                raise self._failure
            if (path := self._folder / stretch.key) not in self._jobs:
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
        if isinstance(self._pool, WorkerPool):
            self._pool.kill()
        else:
            self._pool.shutdown(cancel_futures=True)

    def _note_failure(self, job: "Future[None]") -> None:
        if not job.cancelled():
            self._failure = self._failure or job.exception()


@contextlib.contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except BrokenExecutor:
        raise Vox8Error("an encoder's process has died; the same command goes on from here") from None
