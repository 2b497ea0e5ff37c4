"""A weights file, read tensor by tensor. Anything missing, extra, misshapen or cut short fails with its name."""

import contextlib
import copy
import pickle
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from vox8.errors import LoadError
from vox8.loading.documents import tensor_spans
from vox8.ops.operands import FP8

REAL_DTYPES = (torch.float64, torch.float32, torch.bfloat16, torch.float16)
_TABLE_DTYPES = (torch.int64, torch.int32)
_LARGE_FILE = 2**28  # bytes

_Opened = tuple[Collection[str], set[str], Callable[[str], Tensor]]  # all names, the E4M3 ones, and a reader


class Checkpoint:
    def __init__(self, path: Path, rename: Callable[[str], str] = str) -> None:
        """`rename` gives the name by which a stored tensor is asked for. Messages use the stored one."""
        self.path = path
        names, self._fp8, self._read = _open_safetensors(path) if path.suffix == ".safetensors" else _open_pickle(path)
        self._untaken: dict[str, str] = {}
        for stored in names:
            # torch.compile's wrapper shows in the names of whatever was saved from under it.
            other = self._untaken.setdefault(rename(stored.replace("_orig_mod.", "")), stored)
            if other != stored:
                raise LoadError(f"{path} has two tensors for one place in the model: {other} and {stored}")

    @classmethod
    def find(cls, folder: Path, *file_names: str, rename: Callable[[str], str] = str) -> "Checkpoint":
        for name in file_names:
            if (folder / name).is_file():
                return cls(folder / name, rename)
        raise LoadError(f"{folder} has no {' or '.join(file_names)}")

    @property
    def names(self) -> list[str]:
        """The names of the tensors that have not been taken."""
        return sorted(self._untaken)

    @property
    def holds_fp8(self) -> bool:
        return bool(self._fp8)

    def is_fp8(self, name: str) -> bool:
        return self._untaken.get(name) in self._fp8

    def split_off(self, prefix: str) -> "Checkpoint":
        """Moves the tensors under `prefix` to a checkpoint of their own, where they go without it."""
        part = copy.copy(self)
        part._untaken = {name[len(prefix) :]: self._untaken.pop(name) for name in self.names if name.startswith(prefix)}
        return part

    def take_any(self, name: str) -> Tensor:
        """Removes a tensor and returns it on the CPU, as stored. It may be a view of the file's mapping."""
        if name not in self._untaken:
            raise LoadError(f"{self.path} lacks the tensor {name}")
        stored = self._untaken.pop(name)
        try:
            return self._read(stored)
        except (SafetensorError, RuntimeError, OSError) as error:
            raise LoadError(f"{self.path}: cannot read {stored}: {error}") from None

    def take(self, name: str, *shape: int) -> Tensor:
        """As `take_any`, for an unquantised tensor of this shape."""
        tensor = self.take_any(name)
        self.require_shape(name, tensor, *shape)
        if tensor.dtype not in REAL_DTYPES and not (tensor.dtype in _TABLE_DTYPES and tensor.ndim == 1):
            raise LoadError(f"{self.path}: {name} is {tensor.dtype}, which vox8 cannot use there")
        return tensor

    def require_shape(self, name: str, tensor: Tensor, *shape: int) -> None:
        if tensor.shape != shape:
            raise LoadError(f"{self.path}: {name} has shape {list(tensor.shape)}, but the config needs {list(shape)}")

    def finish(self) -> None:
        if self._untaken:
            raise LoadError(f"{self.path} has tensors that the model does not use: {some_of(self._untaken.values())}")


def some_of(names: Iterable[str]) -> str:
    listed = sorted(names)
    return ", ".join(listed[:5]) + (f" and {len(listed) - 5} more" if len(listed) > 5 else "")


def _open_safetensors(path: Path) -> _Opened:
    try:
        file = safe_open(path, "pt")
    except (SafetensorError, OSError) as error:
        cut = _first_cut_tensor(path)
        raise LoadError(f"{path} is cut short in the tensor {cut}" if cut else f"cannot read {path}: {error}") from None
    names = file.keys()
    fp8 = {name for name in names if file.get_slice(name).get_dtype() == "F8_E4M3"}
    if path.stat().st_size < _LARGE_FILE:
        return names, fp8, file.get_tensor
    # A mapping for each tensor, which ends with it. One for all would keep every page that was read resident.
    return names, fp8, lambda name: safe_open(path, "pt").get_tensor(name)


def _first_cut_tensor(path: Path) -> str | None:
    """The tensor in which a short file ends, which safetensors does not say."""
    with contextlib.suppress(OSError), path.open("rb") as file:
        cut = [(end, name) for name, (_, end) in tensor_spans(file).items() if end > path.stat().st_size]
        return min(cut)[1] if cut else None
    return None


def _open_pickle(path: Path) -> _Opened:
    try:
        stored = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except pickle.UnpicklingError:
        raise LoadError(f"{path} holds Python objects besides tensors, and loading them could run code") from None
    except (RuntimeError, OSError, EOFError) as error:
        raise LoadError(f"cannot read {path}: {error}") from None
    tensors = stored.get("state_dict", stored.get("model", stored)) if isinstance(stored, dict) else None
    if not isinstance(tensors, dict) or not all(
        isinstance(name, str) and isinstance(value, Tensor) for name, value in tensors.items()
    ):
        raise LoadError(f"{path} is not a state dict")
    fp8 = {name for name, tensor in tensors.items() if tensor.dtype == FP8}
    return tensors.keys(), fp8, lambda name: tensors[name].detach()
