"""A pool of worker processes that start at once, ignore Ctrl-C, and end with their parent."""

import importlib
import multiprocessing
import os
import signal
import threading
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any

from vox8.system.signals import TERMINATION_SIGNALS, termination_deferred


class WorkerPool(ProcessPoolExecutor):
    _call_queue: Any

    def __init__(self, count: int, modules: Sequence[str]) -> None:
        """Each worker imports `modules` as it starts, ahead of its first job."""
        # Neither a worker nor multiprocessing's resource tracker must die of a signal to the process group.
        with termination_deferred():
            super().__init__(count, multiprocessing.get_context("spawn"), _set_up, (modules,))
        with termination_deferred():  # Again, since starting the tracker unblocks the signals.
            while len(self._processes) < count:
                self.submit(os.getpid)
        self._workers = list(self._processes.values())
        # Before Python 3.11.5, a write to dead workers would block for ever on our copy of the pipe's other end, and
        # the exit with it. Only the workers read there, and all have their copy by now.
        self._call_queue._reader.close()

    def kill(self) -> None:
        """Ends the workers even in the middle of a job."""
        for worker in self._workers:
            worker.kill()
        self.shutdown()


def _set_up(modules: Sequence[str]) -> None:
    """The parent decides when work ends: a server's open requests outlast a Ctrl-C or a SIGTERM."""
    for number in (signal.SIGINT, *TERMINATION_SIGNALS):
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    for name in modules:
        importlib.import_module(name)


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(0)
