"""The backbone's weights as the ops take them."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from vox8.models.zonos2.config import AUDIO_IDS, CODEBOOKS, TEXT_PAD
from vox8.models.zonos2.sources import WeightSource
from vox8.nn.experts import stack_experts
from vox8.ops.moe import Experts, Router
from vox8.ops.operands import HeadNorm, Heads, Linear, Norm

_TILE = 64  # outputs: a GEMM is fastest in whole tiles


class Precision(NamedTuple):
    device: torch.device
    dtype: torch.dtype
    expert_dtype: torch.dtype
    expert_home: torch.device


class Dense(NamedTuple):
    gate_up: Linear
    down: Linear


class MoeLayer(NamedTuple):
    number: int  # among the model's MoE layers
    choices: int
    project: Linear  # down to the router's width
    router: Router
    experts: Experts


class Layer(NamedTuple):
    attention_norm: Norm
    qkvg: Linear
    head_norm: HeadNorm
    out: Linear
    mlp_norm: Norm
    mlp: Dense | MoeLayer


@dataclass(frozen=True)
class Weights:
    embeddings: Tensor  # each codebook's table, and then the text's
    speaker: tuple[Linear, Linear]
    input_norm: Norm
    heads: Heads
    layers: list[Layer]
    norm: Norm
    output: Linear

    @property
    def moe_layers(self) -> list[MoeLayer]:
        return [layer.mlp for layer in self.layers if isinstance(layer.mlp, MoeLayer)]


def read_weights(source: WeightSource, precision: Precision) -> Weights:
    weights = _Reader(source, precision).weights()
    source.finish()
    return weights


class _Reader:
    def __init__(self, source: WeightSource, precision: Precision) -> None:
        self._source, self._config, self._precision = source, source.config, precision

    def weights(self) -> Weights:
        config, device = self._config, self._precision.device
        tables = [
            self._source.take(f"multi_embedder.embedders.{column}.weight", ids, config.width)
            for column, ids in enumerate([*[AUDIO_IDS] * CODEBOOKS, TEXT_PAD + 1])
        ]
        rates = config.rope_theta ** -(torch.arange(0, config.head_dim, 2, dtype=torch.float64) / config.head_dim)
        angles = torch.arange(config.max_length)[:, None] * rates
        rope = torch.stack([angles.cos(), angles.sin()], 1).to(device, torch.float32)
        return Weights(
            embeddings=self._matrix(*tables),
            speaker=(
                self._linear("speaker_lda_projection", config.speaker_rank, config.speaker_width, bias=True),
                self._linear("speaker_projection", config.width, config.speaker_rank, bias=True),
            ),
            input_norm=Norm(torch.ones(config.width, device=device), config.eps),
            heads=Heads(config.heads, config.key_heads, config.head_dim, rope),
            layers=[self._layer(index) for index in range(len(config.choices))],
            norm=self._norm("out_norm", config.width),
            output=self._linear("multi_output", CODEBOOKS * AUDIO_IDS, config.width),
        )

    def _layer(self, index: int) -> Layer:
        config, source, at = self._config, self._source, f"layers.{index}"
        width, queries, keys = config.width, config.heads * config.head_dim, config.key_heads * config.head_dim
        q = source.take(f"{at}.attention.wq.weight", queries, width)
        k, v = source.halves(f"{at}.attention.wkv.weight", ("k", "v"), keys, width)
        gates = source.take(f"{at}.attention.gater.weight", config.heads, width)
        # The model rotates adjacent pairs and the ops halves. Reordering queries and keys alike keeps the scores.
        q, k = (x.reshape(-1, config.head_dim // 2, 2, width).transpose(1, 2).reshape(-1, width) for x in (q, k))
        temperatures = self._vector(f"{at}.attention.temp", 1, config.heads, 1).abs()
        return Layer(
            attention_norm=self._norm(f"{at}.attention_norm", width),
            qkvg=Linear(self._matrix(q, k, v, F.pad(gates, (0, 0, 0, -len(gates) % _TILE)))),
            head_norm=HeadNorm(temperatures, config.head_eps),
            out=self._linear(f"{at}.attention.wo", width, queries),
            mlp_norm=self._norm(f"{at}.ffn_norm", width),
            mlp=self._moe_layer(index) if config.choices[index] else self._dense(f"{at}.feed_forward"),
        )

    def _dense(self, at: str) -> Dense:
        width, hidden = self._config.width, self._config.hidden
        up, gate = self._source.halves(f"{at}.w_in.weight", ("up", "gate"), hidden, width)
        return Dense(Linear(self._matrix(gate, up)), self._linear(f"{at}.w_out", width, hidden))

    def _moe_layer(self, index: int) -> MoeLayer:
        config, source, precision = self._config, self._source, self._precision
        at, number = f"layers.{index}.feed_forward", sum(map(bool, config.choices[:index]))
        count, small = config.experts, config.router_width
        router = Router(
            bias=self._vector(f"{at}.router.down_proj.bias", small),
            carry=self._vector(f"{at}.router.router_states_scale", small) if number else None,
            norm=self._norm(f"{at}.router.rmsnorm_eda", small),
            first=self._linear(f"{at}.router.router_mlp.0", small, small, bias=True),
            second=self._linear(f"{at}.router.router_mlp.2", small, small, bias=True),
            scores=self._linear(f"{at}.router.router_mlp.4", count, small),
            balance=self._vector(f"{at}.router.balancing_biases", count) * config.balance_sign,
        )
        keeping = precision.expert_dtype, precision.device, precision.expert_home
        gate_up = stack_experts(
            source.halves(f"{at}.experts.w13", ("gate", "up"), count, config.hidden, config.width), *keeping
        )
        down = stack_experts([source.take(f"{at}.experts.w2", count, config.width, config.hidden)], *keeping)
        project = self._linear(f"{at}.router.down_proj", small, config.width)
        return MoeLayer(number, config.choices[index], project, router, Experts(count, gate_up, down))

    def _linear(self, name: str, outputs: int, inputs: int, bias: bool = False) -> Linear:
        weight = self._matrix(self._source.take(f"{name}.weight", outputs, inputs))
        return Linear(weight, self._vector(f"{name}.bias", outputs) if bias else None)

    def _norm(self, name: str, width: int) -> Norm:
        return Norm(self._vector(f"{name}.weight", width), self._config.eps)

    def _matrix(self, *pieces: Tensor) -> Tensor:
        return torch.cat([piece.to(self._precision.device, self._precision.dtype) for piece in pieces])

    def _vector(self, name: str, *shape: int) -> Tensor:
        return self._source.take(name, *shape).to(self._precision.device, torch.float32, copy=True).flatten()
