"""The parts of the published config.json that inference reads. A variant that we do not compute is refused."""

import math
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, PositiveInt

from vox8.loading.documents import read_document


class RopeScaling(BaseModel):
    long_factor: list[float]
    short_factor: list[float]
    original_max_position_embeddings: PositiveInt


class LanguageConfig(BaseModel):
    hidden_size: PositiveInt
    intermediate_size: PositiveInt
    num_attention_heads: PositiveInt
    num_hidden_layers: PositiveInt
    num_key_value_heads: PositiveInt
    kv_channels: PositiveInt | None = None
    max_position_embeddings: PositiveInt
    rms_norm_eps: float
    rope_theta: float
    rope_scaling: RopeScaling
    vocab_size: PositiveInt
    use_mup: Literal[False]
    no_rope: Literal[False] = False


class StackConfig(BaseModel):
    hidden_dim: PositiveInt
    ffn_dim: PositiveInt
    num_heads: PositiveInt
    num_layers: PositiveInt
    kv_channels: PositiveInt | None = None
    dit_mean_mode: bool = False

    @property
    def head_dim(self) -> int:
        return self.kv_channels or self.hidden_dim // self.num_heads


class VocoderConfig(BaseModel):
    encoder_dim: PositiveInt = 128
    encoder_rates: list[PositiveInt] = [2, 5, 8, 8]
    latent_dim: PositiveInt = 64
    decoder_dim: PositiveInt = 2048
    decoder_rates: list[PositiveInt] = [8, 6, 5, 2, 2, 2]
    sample_rate: PositiveInt = 16000
    out_sample_rate: PositiveInt = 48000
    sr_bin_boundaries: list[int] = [20000, 30000, 40000]
    depthwise: Literal[True] = True
    use_noise_block: Literal[False] = False
    cond_type: Literal["scale_bias"] = "scale_bias"
    cond_out_layer: Literal[False] = False


class Config(BaseModel):
    lm_config: LanguageConfig
    encoder_config: StackConfig
    dit_config: StackConfig
    audio_vae_config: VocoderConfig = VocoderConfig()
    patch_size: PositiveInt = 4
    feat_dim: PositiveInt = 64
    residual_lm_num_layers: PositiveInt = 8
    residual_lm_no_rope: bool = False
    scalar_quantization_latent_dim: PositiveInt = 512
    scalar_quantization_scale: PositiveInt = 9
    max_length: PositiveInt = 8192

    @classmethod
    def read(cls, folder: Path) -> "Config":
        return read_document(folder / "config.json", cls)

    def language_stack(self, layers: int) -> StackConfig:
        lm = self.lm_config
        return StackConfig(
            hidden_dim=lm.hidden_size,
            ffn_dim=lm.intermediate_size,
            num_heads=lm.num_attention_heads,
            num_layers=layers,
            kv_channels=lm.kv_channels,
        )

    @property
    def patch_values(self) -> int:
        return self.patch_size * self.feat_dim

    @property
    def samples_in_a_patch(self) -> int:
        return self.patch_size * math.prod(self.audio_vae_config.encoder_rates)

    @property
    def samples_out_a_patch(self) -> int:
        return self.patch_size * math.prod(self.audio_vae_config.decoder_rates)
