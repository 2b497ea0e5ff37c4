"""Bounded memories of work that was done on files."""

import os
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

Value = TypeVar("Value")

_SETTLED_NS = 50_000_000  # a file system's clock ticks more often than this


class Memo(Generic[Value]):
    """Keeps the values that were used last. Safe from any thread."""

    def __init__(self, size: int) -> None:
        self._size, self._lock = size, threading.Lock()
        self._values: OrderedDict[Hashable, Value] = OrderedDict()

    def get(self, key: Hashable) -> Value | None:
        with self._lock:
            if key in self._values:
                self._values.move_to_end(key)
            return self._values.get(key)

    def keep(self, key: Hashable, value: Value) -> Value:
        """Gives the value that is kept, which is an earlier one if there is one."""
        with self._lock:
            value = self._values.setdefault(key, value)
            if len(self._values) > self._size:
                self._values.popitem(last=False)
            return value

    def of_file(self, path: os.PathLike[str], read: Callable[[], Value]) -> Value:
        """What `read` gave when the file or folder was last as it is now."""
        status = os.stat(path)  # noqa: PTH116
        key = (os.fspath(path), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        if (value := self.get(key)) is not None:
            return value
        # One that has only just changed may change again under the same time stamp. Windows' ctime is of creation.
        settled = time.time_ns() - (status.st_mtime_ns if os.name == "nt" else status.st_ctime_ns) > _SETTLED_NS
        return self.keep(key, read()) if settled else read()
