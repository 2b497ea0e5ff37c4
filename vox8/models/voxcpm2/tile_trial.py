"""Timing a set of tiles inside one of the model's own steps, where a GEMM has its real neighbours and a cold L2."""

import itertools
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from vox8.models.batching import PrefillChunk
from vox8.models.voxcpm2.executor import DecodeRow, Executor
from vox8.models.voxcpm2.model import Model
from vox8.models.voxcpm2.options import VoxCPM2Options
from vox8.models.voxcpm2.prompt import Prompt
from vox8.ops.operands import CacheRows, Linear
from vox8.ops.triton.gemm import Tile
from vox8.ops.triton.launch import GpuInfo, KernelVariant
from vox8.ops.triton.ops import TritonOps
from vox8.ops.triton.tiles import Gemm, Role, Tiles, gemm_name
from vox8.runtime.cuda_graph import StreamBranch
from vox8.runtime.tolerance import require_small

_CONTEXT, _POSITION, _PROMPT_POSITIONS = 128, 60, 32
_GROSS_ERROR = 0.6  # The check at load is the strict one.


class Pieces:
    """Each runs part of a step, and returns what a wrong kernel would change. `size` is streams, or positions."""

    def __init__(self, model: Model, piece: str, size: int) -> None:
        self.executor, self._model, self._size = Executor(model, min(size, 256), _CONTEXT, 10), model, size
        self._noise = np.random.default_rng(0).standard_normal(model.config.patch_values, np.float32)
        self._is_prefill = piece == "prefill"
        starts = torch.arange(size, device=model.device) * _CONTEXT
        self._rows = CacheRows(starts, torch.full_like(starts, _POSITION), one_per_sequence=True)
        self._embedded = torch.randn(size, model.config.lm_config.hidden_size, device=model.device)
        self.executor.state.base_cache.normal_()
        self.executor.state.residual_cache.normal_()

    def rewind(self) -> None:
        if self._is_prefill:
            tokens, span = np.arange(_PROMPT_POSITIONS), range(_PROMPT_POSITIONS)
            prompt = Prompt(tokens, np.zeros((len(span), len(self._noise)), np.float32), 1, True, 0, VoxCPM2Options())
            self.executor.prefill([PrefillChunk(slot, prompt, span) for slot in range(self._size // len(span))])
        else:
            moves = self._model.schedule.runs["euler", 10]
            self.executor.load_rows([DecodeRow(slot, _POSITION, self._noise, 2.0, moves) for slot in range(self._size)])
        self.executor.state.flow_context.fill_(1)

    def solver(self) -> Tensor:
        start = self.executor.latents(1).clone()
        self.executor.solver_step(self._size)
        return self.executor.latents(1) - start

    def lm(self) -> Tensor:
        model = self._model
        return model.weights.base_lm.run_cached(model.ops, self._embedded, self.executor.state.base_cache, self._rows)

    def encoder(self) -> Tensor:
        return self._model.embed_patches(self.executor.latents(self._size))

    def prefill(self) -> Tensor:
        self.executor.prefill_graph(self._size)
        return self.executor.state.flow_context[0, :2]

    def patch(self) -> Tensor:
        start = self.executor.latents(1).clone()
        self.executor.decode_graph(self._size)
        moved = self.executor.latents(1) - start
        return torch.cat([part.flatten() / part.norm() for part in (moved, self.executor.state.flow_context[0, :2])])


class _ListingOps(TritonOps):
    """Notes the layers' GEMMs that it is asked for."""

    def __init__(self, dtype: torch.dtype, gpu: GpuInfo) -> None:
        super().__init__(dtype, gpu)
        self.seen: dict[Gemm, tuple[Role, int, Linear]] = {}

    def tile(self, role: Role, rows: int, linear: Linear) -> Tile:
        if role != "whole":
            self.seen[gemm_name(role, linear), rows] = role, rows, linear
        return super().tile(role, rows, linear)


class TileTrial:
    """The GEMMs of one piece at one size. Its methods need a current CUDA stream other than the default."""

    def __init__(self, model: Model, gpu: GpuInfo, piece: str, size: int, in_patch: bool = False) -> None:
        """`piece` is a method of `Pieces`. With `in_patch`, the whole patch is timed, and not the piece alone."""
        self._ops = _ListingOps(model.ops.dtype, gpu)
        self._pieces = Pieces(replace(model, ops=self._ops), piece, size)
        self._run = getattr(self._pieces, piece)
        self.variants({})
        most_rows = max(rows for _, rows in self._ops.seen)  # A stack's last layer may have fewer.
        self.gemms = {gemm: operands for gemm, operands in self._ops.seen.items() if gemm[1] == most_rows}
        self.last_layer = {gemm: operands for gemm, operands in self._ops.seen.items() if gemm not in self.gemms}
        self.defaults = {gemm: self._ops.tile(*operands) for gemm, operands in self.gemms.items()}
        if in_patch:
            self._run, self._pieces.executor.branch = self._pieces.patch, StreamBranch()
        self._ballast = torch.empty(2**26, dtype=torch.int8, device=model.device)
        self._graph: torch.cuda.CUDAGraph | None = None
        self._wanted: Tensor | None = None

    def variants(self, tiles: Tiles) -> list[KernelVariant]:
        self._ops.tiles = tiles
        with self._ops.launch.recording() as variants:
            self._run()
        return list(variants)

    def microseconds(self, tiles: Tiles, turn: AbstractContextManager[object] | None = None) -> float:
        """Raises `KernelMismatch` if the result is far from the first call's. `turn` is held while the GPU works."""
        self._ops.tiles, graph = tiles, torch.cuda.CUDAGraph()
        graph.capture_begin(self._graph.pool() if self._graph else None, capture_error_mode="relaxed")
        try:
            output = self._run()
        finally:
            graph.capture_end()
        self._graph = graph  # The pool lives only as long as one of its graphs.
        with turn or nullcontext():
            self._pieces.rewind()
            self._ballast.zero_()  # Weights that another tile left in L2 would stay there, and flatter this one.
            graph.replay()
            result, marks = output.clone(), []
            for _ in range(4):
                graph.replay()
                marks.append(torch.cuda.current_stream().record_event(torch.cuda.Event(enable_timing=True)))
            result = result.cpu()
        self._wanted = result if self._wanted is None else self._wanted
        require_small("a tile's result", float((result - self._wanted).norm() / self._wanted.norm()), _GROSS_ERROR)
        return float(np.median([a.elapsed_time(b) for a, b in itertools.pairwise(marks)])) * 1e3
