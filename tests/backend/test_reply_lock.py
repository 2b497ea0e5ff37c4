"""A worker's whole replies, with the test as the frontend."""

import fcntl
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.backend.fake import hummed
from tests.backend.process import read_wav, until
from tests.backend.test_contract import failure


def allocate(folder, number, kind="output"):
    folder.mkdir(exist_ok=True)
    (dst := folder / f"localai-{kind}-{number}.tmp").touch()
    return dst


def is_locked(path):
    with path.open("ab") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
    return False


@pytest.mark.parametrize(
    ("replicas", "workers", "kind"), [(1, 1, "output"), (1, 1, "staging"), (2, 1, "output"), (2, 2, "output")]
)
def test_callers_who_share_the_frontends_file_get_their_own_audio(start, tmp_path, replicas, workers, kind):
    lock = [f"reply_lock:{tmp_path / 'shared.lock'}"] * (workers > 1)
    backends = [start().load("hum", "voice:random", "reply_gap:0", *lock) for _ in range(replicas)]
    frontends_file = threading.Lock()

    def as_the_frontend(number):
        dst = allocate(tmp_path / f"staging{number % workers}", number, kind)
        assert backends[number % replicas].open_whole(f"Say {number}.", dst).result().success
        assert frontends_file.acquire(blocking=False), "two replies were out at once"
        time.sleep(0.3)  # a late fetch
        frontends_file.release()
        return hummed(read_wav(dst)[0])

    with ThreadPoolExecutor(4) as callers:
        assert list(callers.map(as_the_frontend, (1, 2, 3, 4))) == [1, 2, 3, 4]


def test_the_gap_holds_back_whole_replies_but_no_stream(start, tmp_path):
    backend = start().load("hum", "voice:random", "reply_gap:60")
    backend.whole("Say 1.", allocate(tmp_path, 1))
    waiting = backend.open_whole("Say 2.", dst := allocate(tmp_path, 2))
    until(lambda: dst.stat().st_size)
    assert hummed(backend.stream("Say 3.")[0]) == 3
    assert is_locked(tmp_path / ".vox8.lock")
    assert not waiting.done()


def test_a_caller_who_leaves_while_waiting_blocks_nobody(fake, tmp_path):
    fake.open_whole("Say 1.", first := allocate(tmp_path, 1)).result()
    leaving = fake.open_whole("Say 2.", second := allocate(tmp_path, 2))
    until(lambda: second.stat().st_size)
    leaving.cancel()
    read_wav(first)
    assert hummed(fake.whole("Say 3.", allocate(tmp_path, 3))[0]) == 3
    until(lambda: not is_locked(tmp_path / ".vox8.lock"))
    assert "fetched no audio" not in fake.log


def test_a_lock_that_cannot_be_had_fails_the_request(start, tmp_path):
    backend = start().load("hum", "voice:random", "reply_lock:/nonexistent/lock")
    for number in (1, 2):
        assert "cannot lock /nonexistent/lock" in failure(backend.whole, "Say 1.", allocate(tmp_path, number))[1]
