"""Giving memory back after a load or an unload. Importing this module does not import torch."""

import gc
import sys

from vox8.system.heap import trim_heap


def release_memory() -> None:
    """Returns what dropped runners held to the GPU and to the system. Only the CUDA context itself stays.

    What lives on is frozen until the next call, or each full collection would walk torch's objects while every stream
    waits. So a server calls this after a load too.
    """
    gc.unfreeze()
    gc.collect()
    gc.freeze()
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        torch.cuda.empty_cache()
    trim_heap()
