"""Every op in plain PyTorch: the specification, the CPU path and the fallback.

Partials are a tensor [split_k, rows, width] that stands for its sum over the first axis. They let a GEMM use split-K
and leave the reduction to the next op.
"""

from itertools import groupby

import torch
from torch import Tensor
from torch.nn import functional as F
from torch.nn.attention import SDPBackend, sdpa_kernel

from vox8.ops.operands import FP8, FP8_MAX, CacheRows, Convolution, HeadNorm, Heads, Linear, Norm, Residual, sum_split_k


class Ops:
    """The operations that models are written in. A subclass replaces them with faster ones."""

    def __init__(self, dtype: torch.dtype) -> None:
        self.dtype = dtype  # of the activations inside a transformer layer

    def linear(self, x: Tensor, linear: Linear) -> Tensor:
        """[..., in] -> [..., out], in the dtype of `x`."""
        weight, rounded = linear.weight, x
        if linear.input_scale is not None:
            rounded = (x.float() / linear.input_scale).clamp(-FP8_MAX, FP8_MAX).to(FP8).float() * linear.input_scale
        if linear.scale is not None:
            weight = weight.to(self.dtype)
        y = self.multiply(rounded.to(weight.dtype), weight)
        if linear.scale is not None:
            y = y * linear.scale
        return (y if linear.bias is None else y + linear.bias).to(x.dtype)

    def multiply(self, x: Tensor, weight: Tensor) -> Tensor:
        return F.linear(x, weight)

    def linear_partials(self, x: Tensor, linear: Linear) -> Tensor:
        """[rows, in] -> partials."""
        return self.linear(x, linear)[None]

    def norm(self, residual: Residual, norm: Norm) -> Tensor:
        """RMS norm: [rows, width] in float32."""
        return _normed(residual.total(), norm)

    def norm_linear(self, residual: Residual, norm: Norm, linear: Linear) -> tuple[Tensor, Tensor]:
        """The residual added up, and the partials of a linear over its norm."""
        total = residual.total()
        return total, self.linear_partials(_normed(total, norm), linear)

    def norm_swiglu(self, residual: Residual, norm: Norm, gate_up: Linear) -> tuple[Tensor, Tensor]:
        """The residual added up, and [rows, out / 2] gated activations of its norm."""
        total = residual.total()
        gate, up = self.linear(_normed(total, norm), gate_up).chunk(2, -1)
        return total, (F.silu(gate) * up).to(self.dtype)

    def mlp(self, residual: Residual, norm: Norm, gate_up: Linear, down: Linear) -> Residual:
        """The residual after a pre-norm SwiGLU block."""
        total, gated = self.norm_swiglu(residual, norm, gate_up)
        return Residual(total[None], self.linear_partials(gated, down))

    def local_attention(self, qkv: Tensor, heads: Heads, length: int, kept: slice) -> Tensor:
        """Unmasked attention within each run of `length` rows of QKV partials, for its `kept` rows."""
        positions = torch.arange(qkv.shape[1], device=qkv.device) % length
        q, k, v = (x.unflatten(0, (-1, length)).transpose(1, 2) for x in self._split_heads(qkv, heads, positions))
        attended = _attend(q[:, :, kept], k, v)
        return attended.transpose(1, 2).reshape(-1, heads.queries * heads.dim)

    def project_local_attention(self, qkv: Tensor, heads: Heads, length: int, kept: slice, out: Linear) -> Tensor:
        """The partials of `local_attention`'s output projection."""
        return self.linear_partials(self.local_attention(qkv, heads, length, kept), out)

    def cached_attention(
        self, qkv: Tensor, heads: Heads, cache: Tensor, rows: CacheRows, norm: HeadNorm | None = None
    ) -> Tensor:
        """Appends each row to the KV cache, then attends causally. With `norm`, one gate a query head follows V."""
        if norm is not None:
            total, width = sum_split_k(qkv).float(), (heads.queries + 2 * heads.keys) * heads.dim
            q, k, v = total[:, :width].unflatten(1, (-1, heads.dim)).split([heads.queries, heads.keys, heads.keys], 1)
            q, k = (F.rms_norm(x, (heads.dim,), eps=norm.eps) for x in (q, k))
            normed = torch.cat([q * norm.temperatures[:, None], k, v], 1).flatten(1)[None]
            gates = total[:, width : width + heads.queries, None].sigmoid()
            return (self.cached_attention(normed, heads, cache, rows).view(q.shape) * gates).flatten(1).to(self.dtype)
        q, k, v = self._split_heads(qkv, heads, rows.positions)
        cache[rows.starts + rows.positions] = torch.stack([k, v], 1)
        return self._attend_to_cache(q, cache, rows).flatten(1)

    def _attend_to_cache(self, q: Tensor, cache: Tensor, rows: CacheRows) -> Tensor:
        """[rows, heads, dim] -> the same."""
        attended, row = torch.empty_like(q), 0
        for start, run in groupby(zip(*torch.stack(rows[:2]).tolist(), strict=True), key=lambda pair: pair[0]):
            positions = [position for _, position in run]
            these, span = slice(row, row + len(positions)), max(positions) + 1
            keys, values = cache[start : start + span].permute(1, 2, 0, 3)[:, None]
            visible = torch.arange(span, device=q.device) <= rows.positions[these, None]
            queries = q[these].transpose(0, 1)[None]
            result = _attend(queries, keys, values, visible)
            attended[these], row = result[0].transpose(0, 1), these.stop
        return attended

    def flow_rows(
        self, context: Tensor, slots: Tensor, times: Tensor, cursors: Tensor, latents: Tensor, project: Linear
    ) -> Tensor:
        """A flow model's input with and without its conditions: [batch, 2, conditions + 1 + 2 x frames, width].

        `context[slot]` is the conditions and then the previous frames. `times[cursor]` goes between the two, and the
        projected `latents` [batch, frames, channels] go last.
        """
        known, frames = context[slots], latents.shape[1]
        guided = torch.cat(
            [known[:, :-frames], times[cursors, None], known[:, -frames:], self.linear(latents, project)], 1
        )
        rows = torch.stack([guided, guided], 1)
        rows[:, 1, : known.shape[1] - frames] = 0
        return rows

    def guided_step(
        self, latents: Tensor, velocity: Tensor, cfg_value: Tensor, sizes: Tensor, cursors: Tensor, last: Tensor
    ) -> None:
        """One solver move in place, along velocities [batch, 2, values] with and without conditions.

        The unconditioned one is first scaled to fit the other (CFG-Zero*). `sizes[cursor]` weighs the guided velocity
        and the `last` one [batch, values], which it then replaces. A cursor moves on until its size is zero.
        """
        guided, free = velocity.unbind(1)
        free = free * (guided * free).sum(1, keepdim=True) / (free.square().sum(1, keepdim=True) + 1e-8)
        guided = free + cfg_value[:, None] * (guided - free)
        size, last_size = sizes[cursors, :, None].unbind(1)
        latents -= (size * guided + (last_size * last).where(last_size != 0, 0)).view_as(latents)
        last.copy_(guided)
        cursors += size[:, 0] != 0

    def convolve(self, x: Tensor, conv: Convolution, past: Tensor, future: Tensor) -> Tensor:
        """One causal convolution. `past` [batch, history, channels] precedes `x`; the next goes to `future`."""
        y, time = x.float(), x.shape[1]
        if conv.affine is not None:
            y = y * conv.affine[0] + conv.affine[1]
        padded = torch.cat([past, y.to(x.dtype)], 1)
        future.copy_(padded[:, time:])
        padded = _snake(padded.float(), conv.snake_before)
        taps = [padded[:, tap * conv.dilation :][:, :time] for tap in range(conv.taps)]
        if conv.depthwise is None:
            y = torch.cat(taps, -1).to(x.dtype)
        else:
            y = conv.depthwise[-1].expand(x.shape).clone()
            for tap, weight in zip(taps, conv.depthwise[:-1], strict=True):
                y.addcmul_(tap, weight)
            y = _snake(y, conv.snake_after)
            y = y.sum(-1, keepdim=True) if conv.summed else y.to(x.dtype)
        if conv.project is not None:
            y = self.linear(y, conv.project)
        return x + y if conv.skip else y

    def _split_heads(self, qkv: Tensor, heads: Heads, positions: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        rotated, v = (
            sum_split_k(qkv).float().unflatten(1, (-1, heads.dim)).split([heads.queries + heads.keys, heads.keys], 1)
        )
        if heads.rope is not None:
            cos, sin = heads.rope[positions, :, None].unbind(1)
            low, high = rotated.chunk(2, -1)
            rotated = torch.cat([(low * cos).addcmul_(high, sin, value=-1), (high * cos).addcmul_(low, sin)], -1)
        q, k = rotated.to(self.dtype).split([heads.queries, heads.keys], 1)
        return q, k, v.to(self.dtype)


class CapturableOps(Ops):
    """The plain ops with a decode step that never reads a tensor on the host, so that a CUDA graph can hold it."""

    def __init__(self, dtype: torch.dtype, context: int, device: torch.device) -> None:
        super().__init__(dtype)
        self._positions = torch.arange(context, device=device)

    def _attend_to_cache(self, q: Tensor, cache: Tensor, rows: CacheRows) -> Tensor:
        if not rows.one_per_sequence:
            return super()._attend_to_cache(q, cache, rows)
        # Each row gathers a whole context. Past its end it repeats its last entry, as the cache may hold NaN there.
        last = rows.positions[:, None]
        keys, values = cache[rows.starts[:, None] + self._positions.minimum(last)].permute(2, 0, 3, 1, 4)
        grouped = q.unflatten(1, (keys.shape[1], -1))  # A KV head's query heads stand in for a sequence.
        return _attend(grouped, keys, values, (self._positions <= last)[:, None, None]).flatten(1, 2)


def _attend(q: Tensor, k: Tensor, v: Tensor, visible: Tensor | None = None) -> Tensor:
    # Not cuDNN's, which would build a kernel for each new length.
    with sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]):
        return F.scaled_dot_product_attention(q, k, v, visible, enable_gqa=q.shape[1] != k.shape[1])


def _normed(x: Tensor, norm: Norm) -> Tensor:
    return F.rms_norm(x, norm.weight.shape, norm.weight, norm.eps)


def _snake(x: Tensor, alpha: Tensor | None) -> Tensor:
    return x if alpha is None else torch.addcmul(x, (x * alpha).sin_().square_(), (alpha + 1e-9).reciprocal())
