"""The ops for a CPU with integer weights.

Rounding an input to 8 bits turns a difference in its last bit into one of 1%, which the next patches then amplify. So
every op that feeds the model gives a row the same bits, whatever its batch and however its prompt was split.
"""

from itertools import groupby

import torch
from torch import Tensor
from torch.nn import functional as F

from vox8.ops.cpu_gemm import IntegerLinear, float_gemm
from vox8.ops.operands import CacheRows, Convolution, HeadNorm, Heads, Linear, Norm, Residual
from vox8.ops.plain import Ops


class CpuOps(Ops):
    def linear(self, x: Tensor, linear: Linear) -> Tensor:
        """A linear that is not an integer one should be float64, in which the order of its sums does not show."""
        return linear(x) if isinstance(linear, IntegerLinear) else super().linear(x, linear)

    def norm_swiglu(self, residual: Residual, norm: Norm, gate_up: Linear) -> tuple[Tensor, Tensor]:
        total, partials = self.norm_linear(residual, norm, gate_up)
        gate, up = partials[0].chunk(2, 1)
        # Not F.silu, which rounds the last values of each thread's share in another way.
        return total, (gate * up).div_(gate.neg().exp_().add_(1))

    def local_attention(self, qkv: Tensor, heads: Heads, length: int, kept: slice) -> Tensor:
        positions = torch.arange(qkv.shape[1]) % length
        q, k, v = (x.unflatten(0, (-1, length)) for x in self._split_heads(qkv, heads, positions))
        return _attend(q[:, kept], k, v)

    def cached_attention(
        self, qkv: Tensor, heads: Heads, cache: Tensor, rows: CacheRows, norm: HeadNorm | None = None
    ) -> Tensor:
        if norm is not None:
            return super().cached_attention(qkv, heads, cache, rows, norm)
        q, k, v = self._split_heads(qkv, heads, rows.positions)
        cache[rows.starts + rows.positions] = torch.stack([k, v], 1)
        attended, row = [], 0
        for start, run in groupby(zip(rows.starts.tolist(), rows.positions.tolist(), strict=True), lambda at: at[0]):
            positions = [position for _, position in run]
            these, span = slice(row, row + len(positions)), max(positions) + 1
            queries, entries, visible = q[None, these], cache[None, start : start + span], None
            if not rows.one_per_sequence:
                # The order of these sums depends on where the prompt was split. In float64 that does not show.
                queries, entries = queries.double(), entries.double()
                visible = (torch.arange(span) <= rows.positions[these, None]).repeat(heads.queries // heads.keys, 1)
            attended.append(_attend(queries, *entries.unbind(2), visible=visible))
            row = these.stop
        return torch.cat(attended).float()

    def convolve(self, x: Tensor, conv: Convolution, past: Tensor, future: Tensor) -> Tensor:
        """Nothing that the vocoder makes is fed back, and clips come in one shape, so its GEMMs are float32."""
        time = x.shape[1]
        padded = torch.cat([past, x if conv.affine is None else x * conv.affine[0] + conv.affine[1]], 1)
        future.copy_(padded[:, time:])
        _snake_in_place(padded, conv.snake_before)
        if conv.depthwise is None:
            y = torch.cat([padded[:, tap * conv.dilation :][:, :time] for tap in range(conv.taps)], -1)
        else:
            image, taps = padded[:, None].permute(0, 3, 1, 2), conv.depthwise[:-1].T[:, None, None].contiguous()
            y = F.conv2d(image, taps, conv.depthwise[-1], dilation=(1, conv.dilation), groups=conv.channels)[:, :, 0].mT
            _snake_in_place(y, conv.snake_after)
            y = y.sum(-1, keepdim=True) if conv.summed else y
        if conv.project is not None:
            y = float_gemm(y, conv.project.weight, conv.project.bias)
        return y.add_(x) if conv.skip else y


def _snake_in_place(x: Tensor, alpha: Tensor | None) -> None:
    if alpha is not None:
        x.addcmul_((x * alpha).sin_().square_(), (alpha + 1e-9).reciprocal_())


def _attend(q: Tensor, k: Tensor, v: Tensor, *, visible: Tensor | None = None) -> Tensor:
    """[sequences, rows, heads, dim] each -> [sequences x rows, width]. Queries that share keys make one GEMM."""
    sequences, rows, heads, dim = q.shape
    grouped = q.transpose(1, 2).reshape(sequences, k.shape[2], -1, dim)
    attended = F.scaled_dot_product_attention(grouped, k.transpose(1, 2), v.transpose(1, 2), visible)
    return attended.unflatten(2, (-1, rows)).permute(0, 3, 1, 2, 4).reshape(sequences * rows, heads * dim)
