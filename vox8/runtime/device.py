"""Choosing a device, moving arrays to and from it without waiting, and telling its failures apart."""

import contextlib
import logging
import re
from collections.abc import Callable, Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from vox8.errors import DeviceLost, LoadError, SynthesisError

log = logging.getLogger(__name__)


def choose_device(name: str) -> torch.device:
    """The device for the `device` option. `auto` never picks a GPU that this torch has no code for."""
    if name == "mps":
        if not torch.backends.mps.is_available():
            raise LoadError(f"device mps was asked for, but torch {torch.__version__} finds no Apple GPU")
        return torch.device(name)
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise LoadError(f"device {name} was asked for, but torch {torch.__version__} finds no usable GPU")
    count, index = torch.cuda.device_count(), torch.device(name).index if ":" in name else None
    if index is not None and index >= count:
        raise LoadError(f"device {name} was asked for, but this machine has {count} GPU(s)")
    if usable := [gpu for gpu in range(count) if index in (None, gpu) and not _too_old(gpu)]:
        return torch.device("cuda", max(usable, key=_merit) if len(usable) > 1 else usable[0])
    if name != "auto":
        raise LoadError(f"device {name} was asked for, but {_too_old(index or 0)}")
    return torch.device("cpu")


def why_not_a_gpu() -> str:
    """Why `auto` chose the CPU, or "" if the machine has no GPU."""
    return _too_old(0) if torch.cuda.is_available() else ""


def _too_old(index: int) -> str:
    """The reason, if this torch was built only for later GPUs. CUDA 12.8 builds start at Volta."""
    gpu = torch.cuda.get_device_properties(index)
    built_for = [int(number) for number in re.findall(r"sm_(\d+)", " ".join(torch.cuda.get_arch_list()))]
    if 10 * gpu.major + gpu.minor >= min(built_for, default=0):
        return ""
    return f"torch {torch.__version__} has no code for the {gpu.name} (compute capability {gpu.major}.{gpu.minor})"


def _merit(index: int) -> tuple[bool, int]:
    """A GPU's rank: BF16 first, then free memory. NVML answers without opening a CUDA context on each GPU."""
    gpu = torch.cuda.get_device_properties(index)
    try:
        used = torch.cuda.device_memory_used(index)
    except Exception as error:  # Containers, WSL and MIG may withhold NVML, each with an error of its own.
        log.warning("cannot read the free memory of GPU %d, so its whole memory counts: %s", index, error)
        used = 0
    return gpu.major >= 8, gpu.total_memory - used


def has_bfloat16(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_properties(device).major >= 8


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else device.type


def memory_by_purpose(device: torch.device, slot_bytes: int) -> dict[str, int]:
    if device.type != "cuda":
        return {"slots": slot_bytes}
    return {"slots": slot_bytes, "weights and work space": torch.cuda.memory_reserved(device) - slot_bytes}


@contextlib.contextmanager
def working_on(device: torch.device) -> Iterator[None]:
    """Makes `device` current on this thread. A failure that leaves it unusable becomes `DeviceLost`."""
    if device.type != "cuda":
        yield
        return
    try:
        with torch.cuda.device(device):
            yield
    except torch.OutOfMemoryError as error:
        raise SynthesisError(f"{device_name(device)} is out of memory") from error
    except RuntimeError as error:
        try:
            torch.cuda.synchronize(device)
        except RuntimeError:
            raise DeviceLost(f"the GPU failed and needs a new process: {str(error).splitlines()[0]}") from error
        raise


def upload(target: Tensor, values: NDArray[np.generic]) -> None:
    """Fills the first rows of `target`. A copy from pageable memory could wait for the step in flight.

    NumPy does the host's share. A large PyTorch op would wake an OpenMP thread on every core, and their spinning
    afterwards holds up the event loop and this thread by milliseconds.
    """
    source = torch.from_numpy(values)
    if target.is_cuda:
        source = torch.empty(values.shape, dtype=source.dtype, device="cpu", pin_memory=True)
        np.copyto(source.numpy(), values)
    target[: len(values)].copy_(source, non_blocking=target.is_cuda)


def download(source: Tensor) -> Callable[[], NDArray[np.float32]]:
    """Starts a copy of `source` as it is now, and returns a function that waits for it."""
    copy = source.to("cpu", non_blocking=source.is_cuda, copy=True)
    done = torch.cuda.current_stream().record_event() if source.is_cuda else None

    def wait() -> NDArray[np.float32]:
        if done is not None:
            done.synchronize()
        return copy.numpy()

    return wait
