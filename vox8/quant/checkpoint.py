"""A weights file, read tensor by tensor. Anything missing, extra, misshapen or cut short fails with its name."""

import json
import pickle
from collections.abc import Callable, Collection
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor

from vox8.errors import LoadError

_REAL_DTYPES = (torch.float64, torch.float32, torch.bfloat16, torch.float16)


class Checkpoint:
    def __init__(self, path: Path) -> None:
        self.path = path
        names, self._read = _open_safetensors(path) if path.suffix == ".safetensors" else _open_pickle(path)
        self._untaken = set(names)

    @classmethod
    def find(cls, folder: Path, *file_names: str) -> "Checkpoint":
        for name in file_names:
            if (folder / name).is_file():
                return cls(folder / name)
        raise LoadError(f"{folder} has no {' or '.join(file_names)}")

    def take(self, name: str, *shape: int) -> Tensor:
        """On the CPU, in the file's dtype."""
        if name not in self._untaken:
            raise LoadError(f"{self.path} lacks the tensor {name}")
        self._untaken.remove(name)
        tensor = self._read(name)
        if tensor.shape != shape:
            raise LoadError(f"{self.path}: {name} has shape {list(tensor.shape)}, but the config needs {list(shape)}")
        if tensor.is_floating_point() and tensor.dtype not in _REAL_DTYPES:
            raise LoadError(f"{self.path}: {name} is {tensor.dtype}, which needs a scale")
        return tensor

    def finish(self) -> None:
        if extra := sorted(self._untaken):
            more = f" and {len(extra) - 5} more" if len(extra) > 5 else ""
            raise LoadError(f"{self.path} has tensors that the model does not use: {', '.join(extra[:5])}{more}")


def _open_safetensors(path: Path) -> tuple[Collection[str], Callable[[str], Tensor]]:
    try:
        file = safe_open(path, "pt")
    except (SafetensorError, OSError) as error:
        cut = _first_cut_tensor(path)
        raise LoadError(f"{path} is cut short in the tensor {cut}" if cut else f"cannot read {path}: {error}") from None
    return file.keys(), file.get_tensor


def _first_cut_tensor(path: Path) -> str | None:
    """safetensors refuses a short file without saying where it ends."""
    try:
        with path.open("rb") as file:
            header = json.loads(file.read(min(int.from_bytes(file.read(8), "little"), 2**26)))
            stored = path.stat().st_size - file.tell()
        ends = {name: entry["data_offsets"][1] for name, entry in header.items() if name != "__metadata__"}
        return min((name for name, end in ends.items() if end > stored), key=ends.__getitem__, default=None)
    except (OSError, ValueError, LookupError, TypeError, AttributeError):
        return None


def _open_pickle(path: Path) -> tuple[Collection[str], Callable[[str], Tensor]]:
    try:
        stored = torch.load(path, map_location="cpu", weights_only=True, mmap=True)
    except pickle.UnpicklingError:
        raise LoadError(f"{path} holds Python objects besides tensors, and loading them could run code") from None
    except (RuntimeError, OSError, EOFError) as error:
        raise LoadError(f"cannot read {path}: {error}") from None
    tensors = stored.get("state_dict", stored) if isinstance(stored, dict) else None
    if not isinstance(tensors, dict) or not all(isinstance(value, Tensor) for value in tensors.values()):
        raise LoadError(f"{path} is not a state dict")
    return tensors.keys(), tensors.__getitem__
