"""The model's sizes, from `params.json` or from a GGUF file's keys."""

import math
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel, PositiveFloat, PositiveInt

CODEBOOKS = 9
CODEBOOK_SIZE = 1024
END_OF_AUDIO = 1024
AUDIO_PAD = 1025
AUDIO_IDS = 1026
TEXT_PAD = 519
SAMPLE_RATE = 44_100
FRAME_SAMPLES = 512
FRAMES_A_SECOND = SAMPLE_RATE / FRAME_SAMPLES


@dataclass(frozen=True)
class Config:
    choices: tuple[int, ...]  # for each layer, the experts that a row goes through: 0 in a dense one
    width: int
    hidden: int
    heads: int
    key_heads: int
    head_dim: int
    experts: int
    router_width: int
    speaker_width: int
    speaker_rank: int
    max_length: int
    eps: float
    rope_theta: float
    logit_cap: float
    head_eps: float = 1e-6
    balance_sign: int = 1


class Params(BaseModel):
    """`params.json`. The defaults are the published model's, and the prompt's ids allow no other vocabulary."""

    model_type: Literal["zonos2"] = "zonos2"
    n_layers: PositiveInt = 28
    dim: PositiveInt = 2048
    head_dim: PositiveInt = 128
    n_heads: PositiveInt | None = None
    n_kv_heads: PositiveInt = 4
    ffn_dim_multiplier: PositiveFloat = 1.5
    multiple_of: PositiveInt = 256
    norm_eps: PositiveFloat = 1e-5
    rope_theta: PositiveFloat = 10_000
    max_seqlen: PositiveInt = 6144
    loss_softcap: PositiveFloat = 15
    n_codebooks: Literal[9] = 9
    codebook_size: Literal[1024] = 1024
    eoa_id: Literal[1024] = 1024
    audio_pad_id: Literal[1025] = 1025
    text_vocab: Literal[519] = 519
    speaking_rate_num_buckets: Literal[8] = 8
    quality_num_buckets: Literal[60] = 60
    speaker_embedding_dim: PositiveInt = 2048
    speaker_lda_dim: PositiveInt = 1024
    moe_n_experts: PositiveInt = 16
    moe_router_topk: PositiveInt = 1
    special_topk_layers: dict[int, PositiveInt] | None = {26: 2}
    moe_router_dim: PositiveInt = 128
    moe_start_from_layer: int = 3
    moe_end_from_layer: int = 1
    moe_balancing_strategy: Literal["legacy", "old", "aux", "aux_loss", "quantile", "current", "qbalancing"] = "legacy"

    def config(self) -> Config:
        mixed = range(self.moe_start_from_layer, self.n_layers - self.moe_end_from_layer)
        return Config(
            choices=tuple(
                (self.special_topk_layers or {}).get(layer, self.moe_router_topk)
                if layer in mixed and self.moe_n_experts > 1
                else 0
                for layer in range(self.n_layers)
            ),
            width=self.dim,
            hidden=math.ceil(int(self.ffn_dim_multiplier * self.dim) / self.multiple_of) * self.multiple_of,
            heads=self.n_heads or self.dim // self.head_dim,
            key_heads=self.n_kv_heads,
            head_dim=self.head_dim,
            experts=self.moe_n_experts,
            router_width=self.moe_router_dim,
            speaker_width=self.speaker_embedding_dim,
            speaker_rank=self.speaker_lda_dim,
            max_length=self.max_seqlen,
            eps=self.norm_eps,
            rope_theta=self.rope_theta,
            logit_cap=self.loss_softcap,
            balance_sign=-1 if self.moe_balancing_strategy in ("quantile", "current", "qbalancing") else 1,
        )
