"""Each op as one to three kernels. `vox8.ops.plain` says what they compute."""

import torch
from torch import Tensor

from vox8.ops.operands import FP8, CacheRows, Convolution, Heads, Linear, Norm
from vox8.ops.plain import Ops
from vox8.ops.triton import attention, convolution, flow
from vox8.ops.triton.launch import Card, Launcher
from vox8.ops.triton.product import Tile, product
from vox8.ops.triton.rows import Rows, prepare_rows
from vox8.ops.triton.tiles import Role, choose_tile


class FusedOps(Ops):
    def __init__(self, dtype: torch.dtype, card: Card) -> None:
        super().__init__(dtype)
        self.launch = Launcher(card)

    def tile(self, role: Role, rows: int, linear: Linear) -> Tile:
        return choose_tile(self.launch.card, role, rows, linear)

    def linear(self, x: Tensor, linear: Linear) -> Tensor:
        return self._product("whole", x, linear, x.dtype).view(*x.shape[:-1], -1)

    def norm(self, stream: Tensor, norm: Norm) -> Tensor:
        return prepare_rows(self.launch, stream, norm, torch.float32)[1].values

    def norm_linear(self, stream: Tensor, norm: Norm, linear: Linear) -> tuple[Tensor, Tensor]:
        return self._norm_product("normed", stream, norm, linear)

    def norm_swiglu(self, stream: Tensor, norm: Norm, gate_up: Linear) -> tuple[Tensor, Tensor]:
        total, gated = self._norm_product("gated", stream, norm, gate_up)
        return total, gated[0]

    def add_linear(self, residual: Tensor, x: Tensor, linear: Linear) -> Tensor:
        return self._product("added", x, linear, torch.float32, residual)

    def local_attention(self, qkv: Tensor, heads: Heads, length: int, kept: slice) -> Tensor:
        return attention.local_attention(self.launch, qkv, heads, length, kept, self.dtype)

    def cached_attention(self, qkv: Tensor, heads: Heads, cache: Tensor, rows: CacheRows) -> Tensor:
        return attention.cached_attention(self.launch, qkv, heads, cache, rows)

    def flow_rows(
        self, context: Tensor, slots: Tensor, times: Tensor, cursors: Tensor, latents: Tensor, project: Linear
    ) -> Tensor:
        return flow.flow_rows(self.launch, context, slots, times, cursors, latents, project)

    def guided_step(self, latents: Tensor, velocity: Tensor, guidance: Tensor, sizes: Tensor, cursors: Tensor) -> None:
        flow.guided_step(self.launch, latents, velocity, guidance, sizes, cursors)

    def convolve(self, x: Tensor, conv: Convolution, past: Tensor, future: Tensor) -> Tensor:
        y = convolution.taps(self.launch, x, conv, past, future)
        if conv.project is None or convolution.is_fused(conv):
            return y
        return self._product("whole", y, conv.project, x.dtype, x if conv.skip else None).view(*x.shape[:2], -1)

    def _norm_product(self, role: Role, stream: Tensor, norm: Norm, linear: Linear) -> tuple[Tensor, Tensor]:
        tile = self.tile(role, stream.shape[1], linear)
        total, rows = prepare_rows(self.launch, stream, norm, FP8 if tile.fp8 else self.dtype, linear.input_scale)
        return total, product(self.launch, rows, linear, tile, (self.dtype, self.dtype), gated=role == "gated")

    def _product(
        self, role: Role, x: Tensor, linear: Linear, dtype: torch.dtype, residual: Tensor | None = None
    ) -> Tensor:
        rows = Rows(x.reshape(-1, x.shape[-1]).contiguous())
        tile = self.tile(role, len(rows.values), linear)
        if tile.fp8 and tile.loops(x.shape[-1]):  # A program that does not loop sees enough to round its own input.
            rows = prepare_rows(self.launch, rows.values[None], None, FP8, linear.input_scale)[1]
        arithmetic = self.dtype if linear.weight.dtype == FP8 else linear.weight.dtype
        return product(self.launch, rows, linear, tile, (arithmetic, dtype), residual=residual)
