"""A GGUF file, read tensor by tensor, each by its own type."""

import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import gguf
import numpy as np
import torch
from torch import Tensor

from vox8.errors import LoadError
from vox8.loading.checkpoint import some_of


class GgufFile:
    def __init__(self, path: Path, architecture: str) -> None:
        self.path, self._architecture = path, architecture
        try:
            reader = gguf.GGUFReader(path, "c")  # Torch wants a writable array; the file never changes.
        except (OSError, ValueError, LookupError, OverflowError) as error:
            raise LoadError(f"{path} is not a whole GGUF file: {error}") from None
        self._fields, self._untaken = reader.fields, {tensor.name: tensor for tensor in reader.tensors}
        if (found := self._field("general.architecture")) != architecture:
            raise LoadError(f"{path} holds a model of architecture {found!r:.60}, not {architecture!r}")

    def setting(self, key: str) -> Any:
        return self._field(f"{self._architecture}.{key}")

    def take_any(self, name: str) -> Tensor:
        """Removes a tensor and returns it dequantised, on the CPU, in PyTorch's order of axes."""
        if name not in self._untaken:
            raise LoadError(f"{self.path} lacks the tensor {name}")
        stored = self._untaken.pop(name)
        if stored.data.dtype.kind == "f":
            return torch.from_numpy(stored.data)
        values = np.empty(stored.shape[::-1], np.float32)

        def expand(index: Any) -> None:
            values[index] = gguf.dequantize(stored.data[index], stored.tensor_type)

        try:
            with ThreadPoolExecutor(os.cpu_count()) as pool:  # one expert each
                list(pool.map(expand, np.ndindex(values.shape[:-2])))
        except NotImplementedError:
            raise LoadError(f"{self.path}: {name} is {stored.tensor_type.name}, which vox8 cannot read") from None
        return torch.from_numpy(values)

    def take(self, name: str, *shape: int) -> Tensor:
        """As `take_any`, checked and reshaped to `shape`: GGUF does not keep axes of length 1."""
        tensor = self.take_any(name)
        if list(tensor.squeeze().shape) != [size for size in shape if size != 1]:
            raise LoadError(f"{self.path}: {name} has shape {list(tensor.shape)}, but the model needs {list(shape)}")
        return tensor.reshape(shape)

    def shape(self, name: str) -> list[int]:
        if name not in self._untaken:
            raise LoadError(f"{self.path} lacks the tensor {name}")
        return self._untaken[name].shape[::-1].tolist()

    def finish(self) -> None:
        if self._untaken:
            raise LoadError(f"{self.path} has tensors that the model does not use: {some_of(self._untaken)}")

    def _field(self, key: str) -> Any:
        if key not in self._fields:
            raise LoadError(f"{self.path} lacks the key {key}")
        return self._fields[key].contents()
