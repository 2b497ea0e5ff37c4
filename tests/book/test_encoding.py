"""The encoders' processes."""

import multiprocessing
import subprocess
import sys
from pathlib import Path

import pytest

from tests.book.rig import markdown
from vox8.book import encoding

pytestmark = pytest.mark.usefixtures("reader")

FLAGS = "--loudness", "off"


def test_processes_give_the_same_book_as_a_thread_and_a_dead_one_is_explained(vox8, monkeypatch):
    vox8("book", markdown(("Dawn", "The river ran."), ("Dusk", "The fox slept.")), "-o", "thread.m4b", *FLAGS)
    pools, pool_type, others = [], encoding.WorkerPool, set(multiprocessing.active_children())

    class Pool(pool_type):
        def __init__(self, count, _):
            super().__init__(count, [])
            if not pools:
                self._workers[0].kill()
                self._workers[0].join()
            pools.append(self)

    monkeypatch.setattr(encoding, "_SECONDS_A_WORKER", 0.1)
    monkeypatch.setattr(encoding, "_MOST_WORKERS", 1)
    monkeypatch.setattr(encoding, "WorkerPool", Pool)
    assert "process has died" in vox8("book", "book.md", "-o", "a.m4b", *FLAGS, status=1).err
    vox8("book", "book.md", "-o", "a.m4b", *FLAGS)
    assert Path("a.m4b").read_bytes() == Path("thread.m4b").read_bytes()
    assert len(pools) == 2 and set(multiprocessing.active_children()) <= others


def test_workers_that_are_killed_with_a_full_pipe_do_not_hold_up_the_exit():
    program = (
        "import time; from vox8.system.workers import WorkerPool; pool = WorkerPool(2, []); "
        "calls = [pool.submit(time.sleep, 60) for _ in range(2)] + [pool.submit(len, bytes(1 << 22))]; "
        "time.sleep(0.5); pool.kill(); assert all(call.exception() for call in calls)"
    )
    assert subprocess.run([sys.executable, "-c", program], timeout=30, cwd=Path(__file__).parents[2]).returncode == 0
