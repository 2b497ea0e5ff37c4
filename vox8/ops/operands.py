"""The weights and layouts that ops take. Vectors (biases, scales, norms, Snake) are float32 on every path."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

FP8 = torch.float8_e4m3fn
FP8_MAX = 448.0


@dataclass(frozen=True)
class Linear:
    """A linear layer's weights, and how it may be quantised."""

    weight: Tensor  # [out, in]
    bias: Tensor | None = None
    scale: Tensor | None = None  # [out], with an FP8 weight: real = weight x scale
    input_scale: Tensor | None = None  # [1], calibrated: the input is always rounded to FP8 at this scale
    fp8_input: bool = False  # a kernel may round each input row to FP8 where that is faster
    modules: tuple[str, ...] = ()  # the checkpoint's modules that are stacked along `out`


class Norm(NamedTuple):
    weight: Tensor
    eps: float


def sum_split_k(partials: Tensor) -> Tensor:
    return partials[0] if len(partials) == 1 else partials.sum(0, dtype=torch.float32)


class Residual(NamedTuple):
    """A transformer's residual stream, with the last GEMM not yet added: the next norm does that."""

    base: Tensor  # [groups, rows, width] in float32 or BF16, as the published model reaches 8,576; perhaps a view
    update: Tensor | None = None  # partials [split_k, groups x rows, width]

    def total(self) -> Tensor:
        return self.base.flatten(0, 1) if self.update is None else self.base.flatten(0, 1) + sum_split_k(self.update)


class Heads(NamedTuple):
    """The layout of a fused QKV row: `queries` heads, then `keys` heads, then as many value heads."""

    queries: int
    keys: int
    dim: int
    rope: Tensor | None  # [positions, 2, dim / 2]: cosines and sines


class HeadNorm(NamedTuple):
    """A weightless RMS norm of each query and key head before RoPE, in attention whose heads are gated."""

    temperatures: Tensor  # [queries], which then scale the queries
    eps: float


class CacheRows(NamedTuple):
    """Each row's entry in a KV cache of shape [entries, 2, keys, dim]: `starts + positions`.

    A kernel reads these before its PDL wait, so they must come from an upload or an earlier graph, never from a kernel
    before it.
    """

    starts: Tensor  # [rows]
    positions: Tensor  # [rows]
    one_per_sequence: bool  # no row attends to another row of this call


@dataclass(frozen=True)
class Convolution:
    """A causal convolution over [batch, time, channels], in the order that its fields apply."""

    channels: int
    taps: int
    dilation: int = 1
    affine: Tensor | None = None  # [2, channels]: scale and shift
    snake_before: Tensor | None = None  # [channels]
    depthwise: Tensor | None = None  # [taps + 1, channels], the bias last. Without it, taps are laid side by side.
    snake_after: Tensor | None = None
    project: Linear | None = None
    skip: bool = False  # add the input to the result
    summed: bool = False  # in place of a projection, add the channels up into one, in float32

    @property
    def history(self) -> int:
        """Earlier time steps that it reads."""
        return (self.taps - 1) * self.dilation
