"""Model families, each behind `vox8.runner.Runner`. Importing this package does not import torch."""

import ctypes
import gc
import sys
from pathlib import Path

from vox8.errors import LoadError
from vox8.models.folder import find_folder, read_config
from vox8.runner import Runner
from vox8.settings import LoadOptions, SpeechOptions


def load_runner(model: str | Path, options: LoadOptions, defaults: SpeechOptions) -> Runner:
    """`defaults` tells a family which requests to make fastest."""
    folder = find_folder(model)
    architecture = str(read_config(folder).get("architecture", "voxcpm")).lower()
    if architecture == "voxcpm2":
        from vox8.models.voxcpm2.load import load

        return load(folder, options, defaults)
    if architecture == "voxcpm":
        from vox8.models.voxcpm1.load import load as load_first_generation

        return load_first_generation(folder, options)
    raise LoadError(f"{folder} holds a model of architecture {architecture!r}, which vox8 does not run")


def release_memory() -> None:
    """Returns what dropped runners held to the GPU and to the system. Only the CUDA context itself stays."""
    gc.collect()
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        torch.cuda.empty_cache()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # glibc keeps freed heap otherwise
        trim(0)
