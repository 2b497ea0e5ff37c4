"""Each op as one to three kernels. `vox8.ops.plain` says what they compute."""

from functools import partial

import torch
from torch import Tensor

from vox8.ops.operands import FP8, CacheRows, Convolution, Heads, Linear, Norm, Residual
from vox8.ops.plain import Ops
from vox8.ops.triton import convolution, flow
from vox8.ops.triton.cached_attention import cached_attention
from vox8.ops.triton.gate import gate
from vox8.ops.triton.launch import Card, Launcher
from vox8.ops.triton.local_attention import local_attention
from vox8.ops.triton.product import Tile, product
from vox8.ops.triton.rows import Rows, prepare_rows
from vox8.ops.triton.tiles import Role, choose_tile, is_measured
from vox8.ops.triton.vector import vector_product


class FusedOps(Ops):
    most_row_warps = 8
    places_programs = True  # on the card that its tiles were measured on

    def __init__(self, dtype: torch.dtype, card: Card) -> None:
        super().__init__(dtype)
        self.launch = Launcher(card, self.places_programs and is_measured(card))
        self._arrivals: Tensor | None = None  # made by the first use, which is never inside a capture
        self._rows = partial(prepare_rows, self.launch, most_warps=self.most_row_warps)

    def tile(self, role: Role, rows: int, linear: Linear) -> Tile:
        return choose_tile(self.launch.card, role, rows, linear)

    def linear(self, x: Tensor, linear: Linear) -> Tensor:
        return self._product("whole", x, linear).view(*x.shape[:-1], -1)

    def linear_parts(self, x: Tensor, linear: Linear) -> Tensor:
        return self._product("parts", x, linear)

    def norm(self, residual: Residual, norm: Norm) -> Tensor:
        return self._rows(residual, norm, torch.float32)[1].values

    def norm_linear(self, residual: Residual, norm: Norm, linear: Linear) -> tuple[Tensor, Tensor]:
        return self._norm_product("normed", residual, norm, linear)

    def norm_swiglu(self, residual: Residual, norm: Norm, gate_up: Linear) -> tuple[Tensor, Tensor]:
        total, y = self._norm_product("gated", residual, norm, gate_up)
        return total, y[0] if len(y) == 1 else gate(self.launch, y)

    def local_attention(self, qkv: Tensor, heads: Heads, length: int, kept: slice) -> Tensor:
        return local_attention(self.launch, qkv, heads, length, kept).values

    def project_local_attention(self, qkv: Tensor, heads: Heads, length: int, kept: slice, out: Linear) -> Tensor:
        tile = self.tile("parts", qkv.shape[1] // length * (kept.stop - kept.start), out)
        rounded = tile.terms == 1 and out.input_scale is None
        rows = local_attention(self.launch, qkv, heads, length, kept, rounded, tile.reserve_ahead)
        if rounded:
            return product(self.launch, rows, out, tile, (self.dtype, self.dtype))
        return self.linear_parts(rows.values, out)

    def cached_attention(self, qkv: Tensor, heads: Heads, cache: Tensor, rows: CacheRows) -> Tensor:
        if self._arrivals is None:
            self._arrivals = torch.zeros(self.launch.card.processors, dtype=torch.int32, device=qkv.device)
        return cached_attention(self.launch, qkv, heads, cache, rows, self._arrivals)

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
        return self._product("whole", y, conv.project, x if conv.skip else None).view(*x.shape[:2], -1)

    def _norm_product(self, role: Role, residual: Residual, norm: Norm, linear: Linear) -> tuple[Tensor, Tensor]:
        tile = self.tile(role, residual.base.shape[:2].numel(), linear)
        gated = role == "gated" and tile.parts == 1
        if tile.norms:
            return vector_product(self.launch, residual, norm, linear, tile, self.dtype, gated)
        total, rows = self._rows(residual, norm, self.dtype, tile.terms, linear.input_scale, tile.reserve_ahead)
        if tile.rows == 1:
            _, y = vector_product(self.launch, Residual(rows.values[None]), None, linear, tile, self.dtype, gated)
            return total, y
        return total, product(self.launch, rows, linear, tile, (self.dtype, self.dtype), gated=gated)

    def _product(self, role: Role, x: Tensor, linear: Linear, skip: Tensor | None = None) -> Tensor:
        rows = Rows(x.reshape(-1, x.shape[-1]).contiguous())
        tile = self.tile(role, len(rows.values), linear)
        if tile.rows == 1:
            _, y = vector_product(self.launch, Residual(rows.values[None]), None, linear, tile, x.dtype)
            return y if skip is None else y + skip.view_as(y)
        if tile.terms == 2 or (tile.terms and tile.loops(x.shape[-1])):  # Else a program rounds its own input.
            _, rows = self._rows(
                Residual(rows.values[None]), None, x.dtype, tile.terms, linear.input_scale, tile.reserve_ahead
            )
        arithmetic = self.dtype if linear.weight.dtype == FP8 else linear.weight.dtype
        return product(self.launch, rows, linear, tile, (arithmetic, x.dtype), skip=skip)
