"""Model families, each behind `vox8.runner.Runner`. Importing this package does not import torch."""

import ctypes
import gc
import logging
import sys
from dataclasses import replace
from pathlib import Path

from vox8.errors import LoadError
from vox8.models.folder import find_model, read_config
from vox8.models.zonos2.files import find_backbone
from vox8.runner import Runner
from vox8.settings import LoadOptions, SpeechOptions

log = logging.getLogger(__name__)


def load_runner(model: str | Path, options: LoadOptions, defaults: SpeechOptions) -> Runner:
    """`defaults` tells a family which requests to make fastest."""
    runner = _load_family(find_model(model), options, defaults)
    from vox8.nn.device import why_not_a_gpu

    if runner.info.device == "cpu" and options.device == "auto" and (reason := why_not_a_gpu()):
        log.warning("using the CPU, because %s", reason)
        runner.info = replace(runner.info, fallback_reason=reason)
    return runner


def _load_family(folder: Path, options: LoadOptions, defaults: SpeechOptions) -> Runner:
    if backbone := find_backbone(folder):
        from vox8.models.zonos2.load import load as load_zonos2

        return load_zonos2(backbone, options)
    if options.expert_cache is not None:
        raise LoadError(f"option expert_cache is for ZONOS2 models, and {folder} holds none")
    architecture = str(read_config(folder).get("architecture", "voxcpm")).lower()
    if architecture == "voxcpm2":
        from vox8.models.voxcpm2.load import load

        return load(folder, options, defaults)
    if architecture == "voxcpm":
        from vox8.models.voxcpm1.load import load as load_first_generation

        return load_first_generation(folder, options)
    raise LoadError(f"{folder} holds a model of architecture {architecture!r}, which vox8 does not run")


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
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)  # glibc keeps freed heap otherwise
