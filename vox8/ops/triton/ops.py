"""`Ops` on Triton kernels, one to three for each op. `vox8.ops.plain` says what they compute."""

from functools import partial

import torch
from torch import Tensor

from vox8.ops.operands import FP8, CacheRows, Convolution, HeadNorm, Heads, Linear, Norm, Residual
from vox8.ops.plain import Ops
from vox8.ops.triton import convolution, flow
from vox8.ops.triton.attention import cached_attention
from vox8.ops.triton.gemm import Tile, gemm
from vox8.ops.triton.gemv import gemv
from vox8.ops.triton.launch import GpuInfo, Launcher
from vox8.ops.triton.local_attention import local_attention
from vox8.ops.triton.norm import GemmInput, NextGemm, add_norm_quantize
from vox8.ops.triton.swiglu import split_k_swiglu
from vox8.ops.triton.tiles import Role, Tiles, choose_tile, gemm_name, is_132_sm_hopper
from vox8.ops.triton.tma_gemm import tma_gemm


class TritonOps(Ops):
    max_norm_warps = 8
    reserves_smem = True  # on the GPU that its tiles were measured on

    def __init__(self, dtype: torch.dtype, gpu: GpuInfo, tiles: Tiles | None = None) -> None:
        """`tiles` go before the table and the rule."""
        super().__init__(dtype)
        self.tiles = tiles or {}
        self.launch = Launcher(gpu, self.reserves_smem and is_132_sm_hopper(gpu))
        self._arrivals: Tensor | None = None  # made by the first use, which is never inside a capture
        self._prepare_input = partial(add_norm_quantize, self.launch, max_warps=self.max_norm_warps)

    def tile(self, role: Role, rows: int, linear: Linear) -> Tile:
        return self.tiles.get((gemm_name(role, linear), rows)) or choose_tile(self.launch.gpu, role, rows, linear)

    def linear(self, x: Tensor, linear: Linear) -> Tensor:
        return self._gemm("whole", x, linear).view(*x.shape[:-1], -1)

    def linear_partials(self, x: Tensor, linear: Linear) -> Tensor:
        return self._gemm("residual", x, linear)

    def norm(self, residual: Residual, norm: Norm) -> Tensor:
        return self._prepare_input(residual, norm, torch.float32)[1].values

    def norm_linear(self, residual: Residual, norm: Norm, linear: Linear) -> tuple[Tensor, Tensor]:
        return self._norm_gemm("qkv", residual, norm, linear)

    def norm_swiglu(self, residual: Residual, norm: Norm, gate_up: Linear) -> tuple[Tensor, Tensor]:
        total, y = self._norm_gemm("gated", residual, norm, gate_up)
        return total, y[0] if len(y) == 1 else split_k_swiglu(self.launch, y)

    def mlp(self, residual: Residual, norm: Norm, gate_up: Linear, down: Linear) -> Residual:
        rows = residual.base.shape[:2].numel()
        first, second = self.tile("gated", rows, gate_up), self.tile("residual", rows, down)
        if not (first.tma_loop and second.terms == 1 and down.input_scale is None):
            return super().mlp(residual, norm, gate_up, down)
        total, x = self._normed(residual, norm, gate_up, first)
        gated = tma_gemm(self.launch, x, gate_up, first, FP8, gated=True)
        return Residual(total[None], self._multiply(gated, down, second, self.dtype))

    def local_attention(self, qkv: Tensor, heads: Heads, length: int, kept: slice) -> Tensor:
        return local_attention(self.launch, qkv, heads, length, kept).values

    def project_local_attention(self, qkv: Tensor, heads: Heads, length: int, kept: slice, out: Linear) -> Tensor:
        tile = self.tile("residual", qkv.shape[1] // length * (kept.stop - kept.start), out)
        rounded = tile.terms == 1 and out.input_scale is None
        rows = local_attention(self.launch, qkv, heads, length, kept, rounded, _next_gemm(tile, out))
        if rounded:
            return self._multiply(rows, out, tile, self.dtype)
        return self.linear_partials(rows.values, out)

    def cached_attention(
        self, qkv: Tensor, heads: Heads, cache: Tensor, rows: CacheRows, norm: HeadNorm | None = None
    ) -> Tensor:
        if self._arrivals is None:
            self._arrivals = torch.zeros(self.launch.gpu.sms, dtype=torch.int32, device=qkv.device)
        return cached_attention(self.launch, qkv, heads, cache, rows, norm, self._arrivals)

    def flow_rows(
        self, context: Tensor, slots: Tensor, times: Tensor, cursors: Tensor, latents: Tensor, project: Linear
    ) -> Tensor:
        return flow.flow_rows(self.launch, context, slots, times, cursors, latents, project)

    def guided_step(
        self, latents: Tensor, velocity: Tensor, cfg_value: Tensor, sizes: Tensor, cursors: Tensor, last: Tensor
    ) -> None:
        flow.guided_step(self.launch, latents, velocity, cfg_value, sizes, cursors, last)

    def convolve(self, x: Tensor, conv: Convolution, past: Tensor, future: Tensor) -> Tensor:
        y = convolution.taps(self.launch, x, conv, past, future)
        if conv.project is None or convolution.is_fused(conv):
            return y
        return self._gemm("whole", y, conv.project, x if conv.skip else None).view(*x.shape[:2], -1)

    def _normed(self, residual: Residual, norm: Norm, linear: Linear, tile: Tile) -> tuple[Tensor, GemmInput]:
        return self._prepare_input(residual, norm, self.dtype, tile.terms, linear.input_scale, _next_gemm(tile, linear))

    def _norm_gemm(self, role: Role, residual: Residual, norm: Norm, linear: Linear) -> tuple[Tensor, Tensor]:
        tile = self.tile(role, residual.base.shape[:2].numel(), linear)
        gated = role == "gated" and tile.split_k == 1
        if tile.fuse_norm:
            return gemv(self.launch, residual, norm, linear, tile, self.dtype, gated)
        total, rows = self._normed(residual, norm, linear, tile)
        if tile.block_m == 1:
            _, y = gemv(self.launch, Residual(rows.values[None]), None, linear, tile, self.dtype, gated)
            return total, y
        return total, self._multiply(rows, linear, tile, self.dtype, gated)

    def _gemm(self, role: Role, x: Tensor, linear: Linear, skip: Tensor | None = None) -> Tensor:
        rows = GemmInput(x.reshape(-1, x.shape[-1]).contiguous())
        tile = self.tile(role, len(rows.values), linear)
        if tile.block_m == 1:
            _, y = gemv(self.launch, Residual(rows.values[None]), None, linear, tile, x.dtype)
            return y if skip is None else y + skip.view_as(y)
        if tile.terms == 2 or (tile.terms and tile.loops(x.shape[-1])):  # Else a program rounds its own input.
            _, rows = self._prepare_input(
                Residual(rows.values[None]), None, x.dtype, tile.terms, linear.input_scale, _next_gemm(tile, linear)
            )
        return self._multiply(rows, linear, tile, x.dtype, skip=skip)

    def _multiply(
        self,
        x: GemmInput,
        linear: Linear,
        tile: Tile,
        dtype: torch.dtype,
        gated: bool = False,
        skip: Tensor | None = None,
    ) -> Tensor:
        if tile.tma_loop:
            return tma_gemm(self.launch, x, linear, tile, dtype, gated).values[None]
        arithmetic = self.dtype if linear.weight.dtype == FP8 else linear.weight.dtype
        return gemm(self.launch, x, linear, tile, (arithmetic, dtype), gated=gated, skip=skip)


def _next_gemm(tile: Tile, linear: Linear) -> NextGemm:
    size = 1024 * tile.producer_prefetch_kib
    return NextGemm(tile.producer_smem_kib, linear.weight.view(torch.int8).flatten()[:size] if size else None)
