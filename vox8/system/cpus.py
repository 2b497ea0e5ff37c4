"""The number of CPUs that this process may use."""

import os


def usable_cpus() -> int:
    if hasattr(os, "sched_getaffinity"):  # Linux alone has it.
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1
