"""Handles the signals that ask a process to end, so that it can remove its unfinished files first."""

import contextlib
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from types import FrameType

# Windows has no SIGHUP, and has SIGBREAK for Ctrl-Break.
TERMINATION_SIGNALS = tuple(
    getattr(signal, name) for name in ("SIGTERM", "SIGHUP", "SIGBREAK") if hasattr(signal, name)
)


def _exit(number: int, _: FrameType | None) -> None:
    sys.exit(128 + number)


@contextlib.contextmanager
def on_termination(handler: Callable[[int, FrameType | None], None] = _exit) -> Iterator[None]:
    """Handles the signals, by default with `SystemExit` so that cleanups run. An ignored one stays ignored."""
    numbers = TERMINATION_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    previous = {each: signal.signal(each, handler) for each in numbers if signal.getsignal(each) != signal.SIG_IGN}
    try:
        yield
    finally:
        for number, earlier in previous.items():
            signal.signal(number, earlier)


@contextlib.contextmanager
def termination_deferred() -> Iterator[None]:
    """Blocks the signals on this thread, where the system can. A process that starts meanwhile inherits that."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    earlier = signal.pthread_sigmask(signal.SIG_BLOCK, (signal.SIGINT, *TERMINATION_SIGNALS))
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, earlier)
