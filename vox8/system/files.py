"""Reading users' text files, and writing theirs whole or not at all."""

import contextlib
import os
import secrets
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Generic, TypeVar

from cachetools import LRUCache, cached

from vox8.errors import InvalidInput

Value = TypeVar("Value")

_SETTLED_NS = 50_000_000  # a file system's clock ticks more often than this
_REPLACE_WAITS = (0.01, 0.05, 0.2, 1.0)  # seconds


def utf8_text(data: bytes, source: object) -> str:
    if b"\0" in data:
        raise InvalidInput(f"{source} is not UTF-8 text: it holds NUL bytes, as UTF-16 does; save it as UTF-8")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InvalidInput(f"{source} is not UTF-8 (byte {error.start}); save it as UTF-8") from None


@contextlib.contextmanager
def draft_of(path: Path) -> Iterator[Path]:
    """A free name from which a finished file can replace `path` in one step. An unfinished one is removed."""
    draft = path.with_name(f".{secrets.token_hex(8)}.part")
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)


@contextlib.contextmanager
def whole_file(path: Path, sync: bool = False) -> Iterator[IO[bytes]]:
    """A file to write, which then replaces `path` in one step. With `sync`, it reaches the disk first."""
    with draft_of(path) as draft:
        with draft.open("xb") as file:
            yield file
            if sync:
                file.flush()
                os.fsync(file.fileno())
        for seconds in _REPLACE_WAITS:  # Windows refuses while a reader has `path` open.
            with contextlib.suppress(PermissionError):
                draft.replace(path)
                return
            time.sleep(seconds)
        draft.replace(path)


def write_whole(path: Path, data: bytes) -> None:
    with whole_file(path, sync=True) as file:
        file.write(data)


class FileCache(Generic[Value]):
    """`read` behind an LRU cache, whose entry holds for as long as the file or folder is unchanged."""

    def __init__(self, read: Callable[[Path], Value], size: int) -> None:
        self._read, self._entries = read, LRUCache[tuple[object, ...], Value](size)
        self._cached = cached(self._entries, lock=threading.Lock())(lambda path, *_: read(path))

    def __call__(self, path: Path) -> Value:
        return self._cached(*key) if (key := _version_of(path)) else self._read(path)

    def holds(self, path: Path) -> bool:
        return _version_of(path) in self._entries


def _version_of(path: Path) -> tuple[object, ...]:
    """Empty if the file may change again under the same time stamp."""
    status = path.stat()
    if time.time_ns() - status.st_ctime_ns <= _SETTLED_NS:
        return ()
    return path, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def data_folder() -> Path:
    """Where this user's voices and tiles are kept."""
    return Path(os.environ.get("XDG_DATA_HOME") or "~/.local/share", "vox8").expanduser()
