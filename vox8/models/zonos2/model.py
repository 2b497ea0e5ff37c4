"""The backbone, written in ops."""

from dataclasses import dataclass

import torch
from torch import Tensor

from vox8.models.zonos2.config import Config
from vox8.models.zonos2.weights import Dense, Weights
from vox8.nn.experts import ExpertCache
from vox8.ops.moe import MoeOps
from vox8.ops.operands import CacheRows, Residual


@dataclass(frozen=True)
class Model:
    config: Config
    weights: Weights
    ops: MoeOps
    expert_cache: ExpertCache | None = None

    @property
    def device(self) -> torch.device:
        return self.weights.embeddings.device

    def new_cache(self, entries: int) -> Tensor:
        """An uninitialised KV cache: an entry is read only after its own sequence has stored it."""
        shape = len(self.weights.layers), entries, 2, self.config.key_heads, self.config.head_dim
        return torch.empty(shape, dtype=self.ops.dtype, device=self.device)

    def run(self, x: Tensor, cache: Tensor, rows: CacheRows, chosen: list[Tensor]) -> Residual:
        """Embedded rows [rows, width] through every layer. Each MoE layer leaves its choices in `chosen`."""
        ops, weights, state = self.ops, self.weights, None
        residual = Residual(ops.norm(Residual(x[None]), weights.input_norm)[None])
        for layer, entries in zip(weights.layers, cache, strict=True):
            total, qkvg = ops.norm_linear(residual, layer.attention_norm, layer.qkvg)
            attended = ops.cached_attention(qkvg, weights.heads, entries, rows, layer.head_norm)
            residual, mlp = Residual(total[None], ops.linear_partials(attended, layer.out)), layer.mlp
            if isinstance(mlp, Dense):
                residual = ops.mlp(residual, layer.mlp_norm, mlp.gate_up, mlp.down)
                continue
            total, normed = ops.add_and_norm(residual, layer.mlp_norm)
            route = ops.route(ops.linear_partials(normed, mlp.project), mlp.router, state, chosen[mlp.number][: len(x)])
            experts = self.expert_cache.holding(mlp.number, route.chosen) if self.expert_cache else mlp.experts
            residual, state = Residual(total[None], ops.mix(normed, route, experts)), route.state
        return residual

    def raw_logits(self, residual: Residual) -> Tensor:
        """[rows, codebooks x ids], not yet capped."""
        return self.ops.linear(self.ops.norm(residual, self.weights.norm), self.weights.output)
