"""The AudioVAE as two channels-last convolution chains, with weight norm folded in."""

import bisect
import hashlib
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from vox8.loading.checkpoint import Checkpoint
from vox8.models.voxcpm2.config import VocoderConfig
from vox8.models.voxcpm2.weights import Precision
from vox8.nn.convolutions import ConvolutionChain
from vox8.ops.operands import Convolution, Linear
from vox8.ops.plain import Ops

_TAPS = 7


@dataclass(frozen=True)
class Vocoder:
    decoder: ConvolutionChain
    encoder: ConvolutionChain
    encoder_digest: str

    def decode(self, ops: Ops, latents: Tensor, past: Tensor) -> tuple[Tensor, Tensor]:
        """[batch, frames, latent] -> float32 [batch, samples], and the history to go on from."""
        samples, future = self.decoder.run(ops, latents, past)
        return samples[..., 0].tanh(), future

    def encode(self, ops: Ops, samples: Tensor, past: Tensor) -> tuple[Tensor, Tensor]:
        """[batch, samples] -> [batch, frames, latent], and the history to go on from."""
        # The first convolution has one input channel: a depthwise one over copies of it.
        copies = samples.to(self.encoder.dtype)[..., None].repeat(1, 1, self.encoder.stages[0].channels)
        return self.encoder.run(ops, copies, past)


def load_vocoder(checkpoint: Checkpoint, config: VocoderConfig, precision: Precision) -> Vocoder:
    reader = _VocoderReader(checkpoint, precision)
    encoder = _encoder_stages(reader, config)
    digest = reader.digest.hexdigest()[:16]
    decoder = _decoder_stages(reader, config)
    checkpoint.finish()
    dtype, device = precision.vocoder_dtype, precision.device
    return Vocoder(ConvolutionChain(decoder, dtype, device), ConvolutionChain(encoder, dtype, device), digest)


def _encoder_stages(reader: "_VocoderReader", config: VocoderConfig) -> list[Convolution]:
    width = config.encoder_dim
    stages = [reader.depthwise("encoder.block.0", width)]
    for index, stride in enumerate(config.encoder_rates, 1):
        block = f"encoder.block.{index}.block"
        stages += reader.residual_units(block, 0, width)
        # `stride` steps side by side are one step of a two-tap convolution.
        snake = reader.snake(f"{block}.3", width).repeat(stride)
        project = reader.dense(f"{block}.4", 2 * width, width, 2 * stride)
        stages.append(Convolution(width * stride, 2, snake_before=snake, project=project))
        width *= 2
    reader.dense("encoder.fc_logvar", config.latent_dim, width, 3)  # for training only
    return [*stages, Convolution(width, 3, project=reader.dense("encoder.fc_mu", config.latent_dim, width, 3))]


def _decoder_stages(reader: "_VocoderReader", config: VocoderConfig) -> list[Convolution]:
    width, bins = config.decoder_dim, len(config.sr_bin_boundaries) + 1
    reader.take("decoder.sr_bin_boundaries", bins - 1)  # a copy of the config's
    rate_bin = bisect.bisect_left(config.sr_bin_boundaries, config.out_sample_rate)
    widen = reader.dense("decoder.model.1", width, config.latent_dim, 1)
    stages = [replace(reader.depthwise("decoder.model.0", config.latent_dim), project=widen)]
    for index, stride in enumerate(config.decoder_rates, 2):
        block, tables = f"decoder.model.{index}.block", f"decoder.sr_cond_model.{index}"
        affine = torch.stack(
            [reader.take(f"{tables}.{kind}_embed.weight", bins, width)[rate_bin] for kind in ("scale", "bias")]
        )
        snake, project = reader.snake(f"{block}.0", width), reader.transposed(f"{block}.1", width, stride)
        stages.append(Convolution(width, 2, affine=affine, snake_before=snake, project=project))
        width //= 2
        stages += reader.residual_units(block, 2, width)
    last = len(config.decoder_rates) + 3
    taps = reader.weight(f"decoder.model.{last}", 1, width, _TAPS)[0].T
    bias = torch.nn.functional.pad(reader.take(f"decoder.model.{last}.bias", 1), (0, width - 1))
    snake = reader.snake(f"decoder.model.{last - 1}", width)
    # The last convolution has one output channel: a depthwise one, summed.
    return [
        *stages,
        Convolution(width, _TAPS, snake_before=snake, depthwise=torch.cat([taps, bias[None]]), summed=True),
    ]


class _VocoderReader:
    def __init__(self, checkpoint: Checkpoint, precision: Precision) -> None:
        self._checkpoint, self._precision = checkpoint, precision
        self.digest = hashlib.sha256()  # of the start of each tensor read so far, which any training changes

    def take(self, name: str, *shape: int) -> Tensor:
        tensor = self._checkpoint.take(name, *shape)
        self.digest.update(tensor.flatten()[:256].float().numpy().tobytes())
        return tensor.to(self._precision.device, torch.float32, copy=True)

    def weight(self, name: str, *shape: int) -> Tensor:
        direction, length = self.take(f"{name}.weight_v", *shape), self.take(f"{name}.weight_g", shape[0], 1, 1)
        return direction.mul_(length / torch.linalg.vector_norm(direction, dim=(1, 2), keepdim=True))

    def snake(self, name: str, channels: int) -> Tensor:
        return self.take(f"{name}.alpha", 1, channels, 1).flatten()

    def depthwise(self, name: str, channels: int, dilation: int = 1) -> Convolution:
        taps, bias = self.weight(name, channels, 1, _TAPS)[:, 0].T, self.take(f"{name}.bias", channels)
        return Convolution(channels, _TAPS, dilation, depthwise=torch.cat([taps, bias[None]]))

    def dense(self, name: str, outputs: int, inputs: int, taps: int) -> Linear:
        """A convolution as a linear over `taps` steps side by side, the oldest first."""
        weight = self.weight(name, outputs, inputs, taps).to(self._precision.vocoder_dtype)
        return Linear(weight.transpose(1, 2).flatten(1).contiguous(), self.take(f"{name}.bias", outputs))

    def transposed(self, name: str, inputs: int, stride: int) -> Linear:
        """A transposed convolution as a linear from the previous and the present step to `stride` steps."""
        weight = self.weight(name, inputs, inputs // 2, 2 * stride).to(self._precision.vocoder_dtype)
        present, previous = weight.permute(2, 1, 0).flatten(0, 1).chunk(2)
        return Linear(torch.cat([previous, present], 1), self.take(f"{name}.bias", inputs // 2).repeat(stride))

    def residual_units(self, block: str, first: int, channels: int) -> list[Convolution]:
        units = {f"{block}.{first + index}.block": dilation for index, dilation in enumerate((1, 3, 9))}
        return [
            replace(
                self.depthwise(f"{unit}.1", channels, dilation),
                snake_before=self.snake(f"{unit}.0", channels),
                snake_after=self.snake(f"{unit}.2", channels),
                project=self.dense(f"{unit}.3", channels, channels, 1),
                skip=True,
            )
            for unit, dilation in units.items()
        ]
