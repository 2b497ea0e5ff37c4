"""The checkpoint's tensors, read one at a time into the form that the ops take."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from vox8.models.voxcpm2.config import Config, StackConfig
from vox8.nn.transformer import Layer, Transformer
from vox8.ops.operands import Heads, Linear, Norm
from vox8.quant.checkpoint import Checkpoint
from vox8.quant.fp8 import quantize_rows


@dataclass(frozen=True)
class Precision:
    device: torch.device
    dtype: torch.dtype  # of activations, and of weights that are not FP8
    vocoder_dtype: torch.dtype
    fp8: bool


@dataclass(frozen=True)
class Weights:
    text_embedding: Tensor  # stays on the CPU: a prompt reads a few rows of its 300 MB
    base_lm: Transformer
    residual_lm: Transformer
    encoder: Transformer
    dit: Transformer
    encoder_token: Tensor
    encoder_in: Linear
    encoder_to_lm: Linear
    quantizer_in: Linear
    quantizer_out: Linear
    fusion: Linear
    lm_to_dit: Linear
    residual_to_dit: Linear
    stop_hidden: Linear
    stop_direction: Tensor  # the stop logit's weights less those of going on
    dit_in: Linear
    dit_previous: Linear
    dit_out: Linear
    time_mlp: tuple[Linear, Linear]
    step_size_mlp: tuple[Linear, Linear]


def load_weights(checkpoint: Checkpoint, config: Config, precision: Precision) -> Weights:
    reader = _Reader(checkpoint, config, precision)
    lm, encoder, dit = config.lm_config.hidden_size, config.encoder_config.hidden_dim, config.dit_config.hidden_dim
    latent, code, estimator = config.feat_dim, config.scalar_quantization_latent_dim, "feat_decoder.estimator"

    def time_mlp(name: str) -> tuple[Linear, Linear]:
        first, second = (reader.linear(dit, {f"{estimator}.{name}.linear_{n}": dit}, fp8=True) for n in (1, 2))
        return first, second

    go_on, stop = reader.vector("stop_head.weight", 2, lm)
    weights = Weights(
        text_embedding=checkpoint.take("base_lm.embed_tokens.weight", config.lm_config.vocab_size, lm).clone(),
        base_lm=reader.stack("base_lm", config.language_stack(config.lm_config.num_hidden_layers)),
        residual_lm=reader.stack(
            "residual_lm", config.language_stack(config.residual_lm_num_layers), rope=not config.residual_lm_no_rope
        ),
        encoder=reader.stack("feat_encoder.encoder", config.encoder_config),
        # FP8 inputs are reported to cost the published DiT no words. Nobody has shown that for the other stacks.
        dit=reader.stack(f"{estimator}.decoder", config.dit_config, fp8_input=True),
        encoder_token=reader.vector("feat_encoder.special_token", 1, 1, 1, encoder)[0],
        encoder_in=reader.linear(latent, {"feat_encoder.in_proj": encoder}),
        encoder_to_lm=reader.linear(encoder, {"enc_to_lm_proj": lm}),
        quantizer_in=reader.linear(lm, {"fsq_layer.in_proj": code}),
        quantizer_out=reader.linear(code, {"fsq_layer.out_proj": lm}),
        fusion=reader.linear(2 * lm, {"fusion_concat_proj": lm}),
        lm_to_dit=reader.linear(lm, {"lm_to_dit_proj": dit}),
        residual_to_dit=reader.linear(lm, {"res_to_dit_proj": dit}),
        stop_hidden=reader.linear(lm, {"stop_proj": lm}),
        stop_direction=stop - go_on,
        dit_in=reader.linear(latent, {f"{estimator}.in_proj": dit}),
        dit_previous=reader.linear(latent, {f"{estimator}.cond_proj": dit}),
        dit_out=reader.linear(dit, {f"{estimator}.out_proj": latent}),
        time_mlp=time_mlp("time_mlp"),
        step_size_mlp=time_mlp("delta_time_mlp"),
    )
    checkpoint.finish()
    return weights


class _Reader:
    def __init__(self, checkpoint: Checkpoint, config: Config, precision: Precision) -> None:
        self._checkpoint, self._config, self._precision = checkpoint, config, precision
        self._ropes: dict[int, Tensor] = {}

    def vector(self, name: str, *shape: int) -> Tensor:
        return self._checkpoint.take(name, *shape).to(self._precision.device, torch.float32, copy=True)

    def linear(
        self, inputs: int, outputs: dict[str, int], *, bias: bool = True, fp8: bool = False, fp8_input: bool = False
    ) -> Linear:
        """Stacks the modules named in `outputs`, which read the same input. `fp8` marks those that may be FP8."""
        precision = self._precision
        parts = (
            self._checkpoint.take(f"{name}.weight", size, inputs).to(precision.device) for name, size in outputs.items()
        )
        biases = torch.cat([self.vector(f"{name}.bias", size) for name, size in outputs.items()]) if bias else None
        if not (fp8 and precision.fp8):
            return Linear(torch.cat([part.to(precision.dtype) for part in parts]), biases, modules=tuple(outputs))
        values, scales = zip(*map(quantize_rows, parts), strict=True)
        return Linear(torch.cat(values), biases, torch.cat(scales), fp8_input=fp8_input, modules=tuple(outputs))

    def stack(self, prefix: str, shape: StackConfig, *, rope: bool = True, fp8_input: bool = False) -> Transformer:
        lm, width, dim = self._config.lm_config, shape.hidden_dim, shape.head_dim
        queries, keys = shape.num_heads * dim, lm.num_key_value_heads * dim

        def norm(name: str) -> Norm:
            return Norm(self.vector(f"{name}.weight", width), lm.rms_norm_eps)

        def linear(block: str, inputs: int, **outputs: int) -> Linear:
            named = {f"{block}.{name}_proj": size for name, size in outputs.items()}
            return self.linear(inputs, named, bias=False, fp8=True, fp8_input=fp8_input)

        layers = [
            Layer(
                norm(f"{layer}.input_layernorm"),
                linear(f"{layer}.self_attn", width, q=queries, k=keys, v=keys),
                linear(f"{layer}.self_attn", queries, o=width),
                norm(f"{layer}.post_attention_layernorm"),
                linear(f"{layer}.mlp", width, gate=shape.ffn_dim, up=shape.ffn_dim),
                linear(f"{layer}.mlp", shape.ffn_dim, down=width),
            )
            for layer in (f"{prefix}.layers.{index}" for index in range(shape.num_layers))
        ]
        if rope and dim not in self._ropes:
            self._ropes[dim] = _long_rope(self._config, dim).to(self._precision.device)
        heads = Heads(shape.num_heads, lm.num_key_value_heads, dim, self._ropes[dim] if rope else None)
        return Transformer(layers, norm(f"{prefix}.norm"), heads)


def _long_rope(config: Config, dim: int) -> Tensor:
    lm, scaling = config.lm_config, config.lm_config.rope_scaling
    trained = scaling.original_max_position_embeddings
    factors = torch.tensor(scaling.long_factor if lm.max_position_embeddings > trained else scaling.short_factor)
    frequencies = 1 / lm.rope_theta ** (torch.arange(0, dim, 2) / dim)
    angles = torch.outer(torch.arange(config.max_length), 1 / factors) * frequencies
    gain = math.sqrt(1 + math.log(lm.max_position_embeddings / trained) / math.log(trained))
    return torch.stack([angles.cos(), angles.sin()], 1) * gain
