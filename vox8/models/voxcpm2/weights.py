"""The checkpoint's tensors, read one at a time into the form that the ops take."""

import logging
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from vox8.errors import LoadError
from vox8.loading.checkpoint import Checkpoint, some_of
from vox8.loading.lora import Lora
from vox8.models.voxcpm2.config import Config, StackConfig
from vox8.nn.transformer import Layer, Transformer
from vox8.ops.operands import Heads, Linear, Norm
from vox8.quant.fp8 import Fp8Weight, quantize_weight
from vox8.quant.layouts import Fp8Modules

log = logging.getLogger(__name__)

# Makes a transformer layer's linear, in place of `Precision`, from the real weights of the modules that it stacks.
LayerLinear = Callable[[dict[str, Tensor]], Linear]


@dataclass(frozen=True)
class Precision:
    device: torch.device
    dtype: torch.dtype  # of activations, and of weights that are not FP8
    vocoder_dtype: torch.dtype
    fp8: bool  # If not, a CPU holds an FP8 file's values in `dtype`, with their scales, and a GPU refuses the file.
    fp8_dit: bool = True  # If not, `fp8` spares the DiT, which is reported to be the most sensitive to rounding.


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

    @property
    def stacks(self) -> tuple[Transformer, ...]:
        return self.base_lm, self.residual_lm, self.encoder, self.dit

    def first_layers(self, convert: Callable[[Linear], Linear] = lambda linear: linear) -> "Weights":
        """With only each stack's first layer, for a check that would take too long on all of them."""

        def cut(stack: Transformer) -> Transformer:
            layer = stack.layers[0]
            qkv, out, gate_up, down = map(convert, (layer.qkv, layer.out, layer.gate_up, layer.down))
            return replace(stack, layers=[layer._replace(qkv=qkv, out=out, gate_up=gate_up, down=down)])

        base_lm, residual_lm, encoder, dit = map(cut, self.stacks)
        return replace(self, base_lm=base_lm, residual_lm=residual_lm, encoder=encoder, dit=dit)

    def quantizable(self) -> Iterator[Linear]:
        """The linears that may be FP8: 424 modules at the published size."""
        for stack in self.stacks:
            for layer in stack.layers:
                yield from (layer.qkv, layer.out, layer.gate_up, layer.down)
        yield from (*self.time_mlp, *self.step_size_mlp)


def load_weights(
    checkpoint: Checkpoint, config: Config, precision: Precision, lora: Lora, layer_linear: LayerLinear | None = None
) -> Weights:
    if checkpoint.holds_fp8 and precision.device.type == "cuda" and not precision.fp8:
        raise LoadError(f"{checkpoint.path} holds FP8 weights, which quantization:none cannot undo: load their source")
    if checkpoint.holds_fp8 and not precision.fp8_dit:
        raise LoadError(f"{checkpoint.path} holds an FP8 DiT, which quantization:fp8-lm cannot undo: load its source")
    if checkpoint.holds_fp8 and lora.files and layer_linear is None:
        log.warning("The linears that LoRA adapts leave FP8. `vox8 quantize --lora` on the source keeps full speed.")
    reader = _WeightReader(checkpoint, config, precision, lora, layer_linear)
    lm, encoder, dit = config.lm_config.hidden_size, config.encoder_config.hidden_dim, config.dit_config.hidden_dim
    latent, code, estimator = config.feat_dim, config.scalar_quantization_latent_dim, "feat_decoder.estimator"

    def time_mlp(name: str) -> tuple[Linear, Linear]:
        modules = (f"{estimator}.{name}.linear_{n}" for n in (1, 2))
        first, second = (reader.linear(dit, {module: dit}, fp8=precision.fp8_dit) for module in modules)
        return first, second

    go_on, stop = reader.real("stop_head", 2, lm).to(torch.float32)
    weights = Weights(
        text_embedding=checkpoint.take("base_lm.embed_tokens.weight", config.lm_config.vocab_size, lm).clone(),
        base_lm=reader.stack("base_lm", config.language_stack(config.lm_config.num_hidden_layers)),
        residual_lm=reader.stack(
            "residual_lm", config.language_stack(config.residual_lm_num_layers), rope=not config.residual_lm_no_rope
        ),
        encoder=reader.stack("feat_encoder.encoder", config.encoder_config),
        # FP8 inputs are reported to cost the published DiT no words. Nobody has shown that for the other stacks.
        dit=reader.stack(f"{estimator}.decoder", config.dit_config, fp8=precision.fp8_dit, fp8_input=True),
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
    lora.finish()
    return weights


class _WeightReader:
    def __init__(
        self, checkpoint: Checkpoint, config: Config, precision: Precision, lora: Lora, layer_linear: LayerLinear | None
    ) -> None:
        self._checkpoint, self._config, self._precision, self._lora = checkpoint, config, precision, lora
        self._fp8_modules, self._layer_linear = Fp8Modules(checkpoint), layer_linear
        self._ropes: dict[int, Tensor] = {}

    def vector(self, name: str, *shape: int) -> Tensor:
        return self._checkpoint.take(name, *shape).to(self._precision.device, torch.float32, copy=True)

    def linear(
        self, inputs: int, outputs: dict[str, int], *, bias: bool = True, fp8: bool = False, fp8_input: bool = False
    ) -> Linear:
        """Stacks the modules named in `outputs`, which read the same input. `fp8` marks those that may be FP8."""
        precision, modules = self._precision, tuple(outputs)
        stored = {name: self._stored(name, size, inputs) for name, size in outputs.items()}
        biases = torch.cat([self.vector(f"{name}.bias", size) for name, size in outputs.items()]) if bias else None
        merged = (self._merged(name, weight) for name, weight in stored.items())
        parts = [weight for weight in stored.values() if isinstance(weight, Fp8Weight)]
        # What an FP8 file's maker left in BF16 stays so. An adapted weight leaves FP8: it sits on E4M3's coarse grid,
        # and rounding it again would take most of a small update back.
        if fp8 and precision.fp8 and not self._checkpoint.holds_fp8:
            parts = [quantize_weight(weight) for weight in merged]
        elif not fp8 or len(parts) < len(modules) or any(map(self._lora.adapts, modules)):
            return Linear(torch.cat([weight.to(precision.dtype) for weight in merged]), biases, modules=modules)
        values = torch.cat([part.values.to(precision.device) for part in parts])
        input_scale = self._shared_input_scale(modules, parts)
        return Linear(
            values if precision.fp8 else values.to(precision.dtype),
            biases,
            torch.cat([part.scale for part in parts]).to(precision.device),
            input_scale,
            fp8_input and precision.fp8 and input_scale is None,
            modules,
        )

    def real(self, module: str, outputs: int, inputs: int) -> Tensor:
        return self._merged(module, self._stored(module, outputs, inputs))

    def _stored(self, module: str, outputs: int, inputs: int) -> Fp8Weight | Tensor:
        fp8 = self._fp8_modules.take(module, outputs, inputs)
        return fp8 or self._checkpoint.take(f"{module}.weight", outputs, inputs)

    def _merged(self, module: str, weight: Fp8Weight | Tensor) -> Tensor:
        real = weight.real() if isinstance(weight, Fp8Weight) else weight
        return self._lora.merge(module, real.to(self._precision.device))

    def _shared_input_scale(self, modules: tuple[str, ...], parts: list[Fp8Weight]) -> Tensor | None:
        """The largest activation scale of linears that share an input, which cuts nothing that the others hold."""
        scales = [part.input_scale for part in parts if part.input_scale is not None]
        if 0 < len(scales) < len(parts):
            raise LoadError(
                f"{self._checkpoint.path}: {some_of(modules)} read one input, but only some have an activation scale"
            )
        return torch.stack(scales).amax(0).to(self._precision.device) if scales else None

    def stack(
        self, prefix: str, shape: StackConfig, *, rope: bool = True, fp8: bool = True, fp8_input: bool = False
    ) -> Transformer:
        lm, width, dim = self._config.lm_config, shape.hidden_dim, shape.head_dim
        queries, keys = shape.num_heads * dim, lm.num_key_value_heads * dim

        def norm(name: str) -> Norm:
            return Norm(self.vector(f"{name}.weight", width), lm.rms_norm_eps)

        def linear(block: str, inputs: int, **outputs: int) -> Linear:
            named = {f"{block}.{name}_proj": size for name, size in outputs.items()}
            if self._layer_linear:
                return self._layer_linear({name: self.real(name, size, inputs) for name, size in named.items()})
            return self.linear(inputs, named, bias=False, fp8=fp8, fp8_input=fp8_input)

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
