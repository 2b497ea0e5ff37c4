"""One pre-norm transformer stack, run either over short whole sequences or against a KV cache."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from vox8.ops.operands import CacheRows, Heads, Linear, Norm, Residual
from vox8.ops.plain import Ops


class Layer(NamedTuple):
    attention_norm: Norm
    qkv: Linear
    out: Linear
    mlp_norm: Norm
    gate_up: Linear
    down: Linear


# (layer's index, residual [rows, width], QKV partials) -> the residual after attention
Attend = Callable[[int, Tensor, Tensor], Residual]


@dataclass(frozen=True)
class Transformer:
    layers: list[Layer]
    norm: Norm
    heads: Heads

    def new_cache(self, entries: int, dtype: torch.dtype) -> Tensor:
        """An uninitialised KV cache: an entry is read only after its own sequence has stored it."""
        shape = (len(self.layers), entries, 2, self.heads.keys, self.heads.dim)
        return torch.empty(shape, dtype=dtype, device=self.norm.weight.device)

    def run_local(self, ops: Ops, x: Tensor, kept: slice) -> Tensor:
        """[sequences, length, width] -> [sequences x kept, width]. The last layer computes only the kept rows."""
        sequences, length, width = x.shape

        def attend(index: int, residual: Tensor, qkv: Tensor) -> Residual:
            rows = kept if index == len(self.layers) - 1 else slice(0, length)
            update = ops.project_local_attention(qkv, self.heads, length, rows, self.layers[index].out)
            return Residual(residual.view(sequences, length, width)[:, rows], update)

        return self._run(ops, x.flatten(0, 1), attend)

    def run_cached(self, ops: Ops, x: Tensor, cache: Tensor, rows: CacheRows) -> Tensor:
        """[rows, width] -> [rows, width], causally. A sequence's rows are adjacent and in order."""

        def attend(index: int, residual: Tensor, qkv: Tensor) -> Residual:
            attended = ops.cached_attention(qkv, self.heads, cache[index], rows)
            return Residual(residual[None], ops.linear_partials(attended, self.layers[index].out))

        return self._run(ops, x, attend)

    def _run(self, ops: Ops, x: Tensor, attend: Attend) -> Tensor:
        residual = Residual(x[None])
        for index, layer in enumerate(self.layers):
            residual = attend(index, *ops.norm_linear(residual, layer.attention_norm, layer.qkv))
            residual = ops.mlp(residual, layer.mlp_norm, layer.gate_up, layer.down)
        return ops.norm(residual, self.norm)
