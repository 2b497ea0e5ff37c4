"""Ending the OpenMP workers of a thread that has finished computing."""

import ctypes
import sys

_OMP_PAUSE_SOFT = 1


def release_openmp_workers() -> None:
    """Ends the calling thread's workers, which return if it computes again.

    Each thread that runs PyTorch gets its own. Once they outnumber the cores, even idle, GNU OpenMP puts all of them
    to sleep between ops, and a decode step's thousands of small ones take half as long again.
    """
    if sys.platform == "linux" and (pause := getattr(ctypes.CDLL(None), "omp_pause_resource_all", None)):
        pause(_OMP_PAUSE_SOFT)
