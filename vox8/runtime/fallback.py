"""The fallback order on a GPU: all kernels, then those without FP8 and PDL, then plain PyTorch."""

import gc
import logging
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from subprocess import CalledProcessError
from typing import TYPE_CHECKING, TypeVar

import torch

from vox8.errors import SynthesisError
from vox8.runtime.device import has_bfloat16, working_on

if TYPE_CHECKING:
    from vox8.ops.triton.launch import GpuInfo

log = logging.getLogger(__name__)
Built = TypeVar("Built")

PLAIN = "plain PyTorch"


def first_working_path(device: torch.device, build: Callable[["GpuInfo"], Built]) -> tuple[Built | None, str, str]:
    """The first result of `build`, which checks its own work; the path's name; and why a faster one failed."""
    if torch.version.hip:
        return None, PLAIN, "the kernels are for NVIDIA cards, and this torch is built for ROCm"
    if not has_bfloat16(device):
        return None, PLAIN, "the kernels need a card of compute capability 8.0 or more"
    try:
        from vox8.ops.triton.launch import GpuInfo
    except ImportError as error:
        return None, PLAIN, f"Triton cannot be imported: {error}"
    gpu, reason = GpuInfo.of(device), ""
    paths = {gpu: "Triton kernels"}
    paths.setdefault(replace(gpu, has_pdl=False, has_fp8=False), "basic Triton kernels")
    for features, path in paths.items():
        built, failure = attempt(device, partial(build, features))
        if built is not None:
            return built, path, reason
        reason = reason or f"the tuned path failed: {failure}"
    return None, PLAIN, reason


def attempt(
    device: torch.device, build: Callable[[], Built], fatal: tuple[type[Exception], ...] = (SynthesisError,)
) -> tuple[Built | None, str]:
    """What `build` gives, or else why it failed. It raises `fatal` errors, which the next path would meet too."""
    try:
        with working_on(device):
            return build(), ""
    except fatal:  # By default, a GPU that is out of memory or lost.
        raise
    except Exception as error:  # Compilers, drivers, libraries and graph capture fail in many ways.
        log.debug("a path failed", exc_info=True)
        failure = " ".join(str(error).split())[-300:]
        if isinstance(error, CalledProcessError):  # Its message is the whole command line.
            failure = f"the compiler {error.cmd[0]} exited with status {error.returncode}"
    gc.collect()
    return None, failure
