"""Returning freed heap to the system."""

import ctypes
import sys


def trim_heap() -> None:
    """glibc keeps what was freed between blocks that live on. Other C libraries have no such call."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)
