"""LoRA adapters as upstream's training recipe saves them, merged into the weights that they adapt."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import torch
from pydantic import AliasChoices, AliasPath, BaseModel, Field
from torch import Tensor

from vox8.errors import LoadError
from vox8.loading.checkpoint import REAL_DTYPES, Checkpoint, some_of
from vox8.loading.documents import read_document
from vox8.settings import Adapter


class _Config(BaseModel):
    """lora_config.json. Only alpha is read: the rank and the targets show in the tensors."""

    alpha: float = Field(
        gt=0, allow_inf_nan=False, validation_alias=AliasChoices(AliasPath("lora_config", "alpha"), "alpha")
    )


class _Update(NamedTuple):
    file: Path
    up: Tensor  # lora_B: [out, rank]
    down: Tensor  # lora_A: [rank, in]
    gain: float


class Lora:
    """Any number of adapters. Their updates add up."""

    def __init__(self, adapters: Sequence[Adapter]) -> None:
        self._unmerged: dict[str, list[_Update]] = defaultdict(list)
        self.files = [self._read(adapter) for adapter in adapters]

    def adapts(self, module: str) -> bool:
        return module in self._unmerged

    def merge(self, module: str, weight: Tensor) -> Tensor:
        """`weight` with its updates added, in float32 so that the sum is rounded only once, or else unchanged."""
        for file, up, down, gain in self._unmerged.pop(module, ()):
            if (shape := [len(up), down.shape[1]]) != list(weight.shape):
                raise LoadError(
                    f"{file} was trained for another model: it takes {module} to be {shape}, not {list(weight.shape)}"
                )
            up, down = (half.to(weight.device, torch.float32) for half in (up, down))
            weight = weight.to(torch.float32, copy=True).addmm_(up, down, alpha=gain)
        return weight

    def finish(self) -> None:
        if self._unmerged:
            file = next(iter(self._unmerged.values()))[0].file
            modules = (module for module, updates in self._unmerged.items() if updates[0].file == file)
            raise LoadError(f"{file} adapts modules that are not linears of this model: {some_of(modules)}")

    def _read(self, adapter: Adapter) -> Path:
        path = adapter.path.expanduser()
        if not path.exists():
            raise LoadError(f"there is no LoRA adapter at {path}")
        checkpoint = (
            Checkpoint.find(path, "lora_weights.safetensors", "lora_weights.ckpt")
            if path.is_dir()
            else Checkpoint(path)
        )
        file, config = checkpoint.path, checkpoint.path.with_name("lora_config.json")
        if not config.is_file():
            raise LoadError(f"{file} needs the lora_config.json of its training run beside it, to tell its alpha")
        alpha = read_document(config, _Config).alpha
        modules = {name.rpartition(".")[0] for name in checkpoint.names if name.endswith((".lora_A", ".lora_B"))}
        for module in sorted(modules):
            up, down = (checkpoint.take_any(f"{module}.lora_{half}") for half in "BA")
            if not (up.ndim == down.ndim == 2 and up.shape[1] == len(down) > 0):
                raise LoadError(f"{file}: {module} has lora_A {list(down.shape)} and lora_B {list(up.shape)}")
            if not all(half.dtype in REAL_DTYPES and half.isfinite().all() for half in (up, down)):
                raise LoadError(f"{file}: the update of {module} is not made of finite real numbers")
            self._unmerged[module].append(_Update(file, up, down, adapter.scale * alpha / len(down)))
        checkpoint.finish()
        if not modules:
            raise LoadError(f"{file} holds no tensors")
        return file
