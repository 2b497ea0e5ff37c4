"""Choosing a device, moving arrays to and from it without waiting, and telling its failures apart."""

import contextlib
from collections.abc import Callable, Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from vox8.errors import DeviceLost, LoadError, SynthesisError


def choose_device(name: str) -> torch.device:
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise LoadError(f"device {name} was asked for, but torch {torch.__version__} finds no usable GPU")
    count, index = torch.cuda.device_count(), torch.device(name).index if ":" in name else None
    if index is not None and index >= count:
        raise LoadError(f"device {name} was asked for, but this machine has {count} GPU(s)")
    return torch.device("cuda", index if index is not None else _roomiest_gpu(count))


def _roomiest_gpu(count: int) -> int:
    """Among the cards that have BF16, if any do. NVML answers without opening a context on each card."""

    def merit(index: int) -> tuple[bool, int]:
        card = torch.cuda.get_device_properties(index)
        return card.major >= 8, card.total_memory - torch.cuda.device_memory_used(index)

    return max(range(count), key=merit) if count > 1 else 0


def has_bfloat16(device: torch.device) -> bool:
    return device.type == "cuda" and torch.cuda.get_device_properties(device).major >= 8


def device_name(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu"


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


def upload(target: Tensor, values: NDArray[np.generic] | Tensor) -> None:
    """Fills the first rows of `target`. A copy from pageable memory could wait for the step in flight."""
    source = torch.as_tensor(values)
    target[: len(source)].copy_(source.pin_memory() if target.is_cuda else source, non_blocking=True)


def download(source: Tensor) -> Callable[[], NDArray[np.float32]]:
    """Starts a copy of `source` as it is now, and returns a function that waits for it."""
    copy = source.to("cpu", non_blocking=True, copy=True)
    done = torch.cuda.current_stream().record_event() if source.is_cuda else None

    def wait() -> NDArray[np.float32]:
        if done is not None:
            done.synchronize()
        return copy.numpy()

    return wait
