"""Searches, on an H100, for the tiles of each GEMM at the published shapes, and rewrites the table that we ship.

A tile's speed depends on where the kernels around it have landed, and changing one moves the others. So a step's tiles
are annealed together, inside the model's own step, starting from the present table. Trials run side by side, and take
turns on the card. Usage: python -m benchmarks.tune MODEL_FOLDER [SECONDS_EACH] [TRIAL...]
"""

import itertools
import json
import math
import multiprocessing
import os
import random
import sys
import time
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import partial
from pathlib import Path
from threading import Barrier
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from benchmarks.tile_choices import compiled_forms, nudged
from vox8.models.batching import PrefillChunk
from vox8.models.registry import AnySpeechOptions
from vox8.models.voxcpm2.config import Config
from vox8.models.voxcpm2.executor import DecodeRow, Executor
from vox8.models.voxcpm2.model import Model
from vox8.models.voxcpm2.prompt import Prompt
from vox8.models.voxcpm2.read import read_model
from vox8.models.voxcpm2.weights import Precision
from vox8.ops.operands import CacheRows, Linear
from vox8.ops.triton.gemm import Tile
from vox8.ops.triton.launch import GpuInfo
from vox8.ops.triton.ops import TritonOps
from vox8.ops.triton.tiles import HOPPER_TILES_FILE, Role, gemm_name
from vox8.runtime.cuda_graph import StreamBranch

_CONTEXT, _POSITION, _PROMPT_POSITIONS = 128, 60, 32
_FINALISTS = 8

Gemm = tuple[str, int]  # its name in the table, and its rows
Tiles = dict[Gemm, Tile]


class Trial(NamedTuple):
    weights: str
    piece: str  # a method of `Pieces`
    size: int  # streams, or positions of prompts
    in_patch: bool = False  # time the whole patch, and not the piece alone

    def __str__(self) -> str:
        return f"{self.weights}-{self.piece}-{self.size}" + "-in-patch" * self.in_patch


_STREAMS = [("bf16", 1), ("static", 1), *(("fp8", size) for size in (1, 2, 4, 8, 16, 32, 64, 128))]
# A stack alone is quick to time. But with few streams, much of what it gains is lost among its real neighbours.
ROUNDS = [
    [
        *(Trial(weights, piece, size) for weights, size in _STREAMS for piece in ("solver", "lm", "encoder")),
        *(Trial("fp8", "solver", size) for size in (24, 48, 96)),
        *(Trial("fp8", "prefill", size) for size in (256, 512, 1024)),
    ],
    [Trial("fp8", piece, size, in_patch=True) for size in (1, 2, 4, 8) for piece in ("solver", "lm", "encoder")],
]


class Pieces:
    """Each runs part of a step, and returns something that a wrong kernel would change."""

    def __init__(self, model: Model, trial: Trial) -> None:
        self.executor, self._model, self._size = Executor(model, 128, _CONTEXT, 10), model, trial.size
        self._noise = np.random.default_rng(0).standard_normal(model.config.patch_values, np.float32)
        self._is_prefill = trial.piece == "prefill"
        starts = torch.arange(trial.size, device=model.device) * _CONTEXT
        self._rows = CacheRows(starts, torch.full_like(starts, _POSITION), one_per_sequence=True)
        self._embedded = torch.randn(trial.size, model.config.lm_config.hidden_size, device=model.device)
        self.executor.state.base_cache.normal_()
        self.executor.state.residual_cache.normal_()

    def rewind(self) -> None:
        if self._is_prefill:
            tokens, span = np.arange(_PROMPT_POSITIONS), range(_PROMPT_POSITIONS)
            prompt = Prompt(tokens, np.zeros((len(span), len(self._noise)), np.float32), 1, True, 0, AnySpeechOptions())
            self.executor.prefill([PrefillChunk(slot, prompt, span) for slot in range(self._size // len(span))])
        else:
            self.executor.load_rows([DecodeRow(slot, _POSITION, self._noise, 2.0, 10) for slot in range(self._size)])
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


class TrialOps(TritonOps):
    def __init__(self, gpu: GpuInfo, size: int) -> None:
        super().__init__(torch.bfloat16, gpu)
        self._tuned_rows = size, 5 * size, 22 * size  # of the LMs, the encoder and the DiT
        self.is_listing = True  # until it has seen the GEMMs to tune
        self.tiles: Tiles = {}
        self.forms: dict[Gemm, list[Tile]] = {}

    def tile(self, role: Role, rows: int, linear: Linear) -> Tile:
        gemm = gemm_name(role, linear), rows
        if gemm not in self.tiles:
            is_last_of_encoder = rows == self._tuned_rows[0] and 1024 in linear.weight.shape
            if not self.is_listing or role == "whole" or rows not in self._tuned_rows or is_last_of_encoder:
                return super().tile(role, rows, linear)
            self.tiles[gemm] = super().tile(role, rows, linear)
            self.forms[gemm] = compiled_forms(role, rows, linear)
        return self.tiles[gemm]


def read(folder: Path, trial: Trial, device: torch.device) -> Model:
    precision = Precision(device, torch.bfloat16, torch.float16, trial.weights != "bf16")
    model = read_model(folder, Config.read(folder), precision)
    weights = model.weights
    if trial.piece in ("lm", "prefill") and not trial.in_patch:
        del weights.base_lm.layers[12:], weights.residual_lm.layers[2:]
    if trial.weights == "static":
        fields = {"input_scale": torch.tensor([0.05], device=device), "fp8_input": False}
        for stack in (weights.base_lm, weights.residual_lm, weights.encoder, weights.dit):
            stack.layers[:] = (
                layer._make(replace(part, **fields) if isinstance(part, Linear) else part for part in layer)
                for layer in stack.layers
            )
    return model


class Search:
    def __init__(self, model: Model, trial: Trial, gpu: GpuInfo, turn: AbstractContextManager) -> None:
        self.ops, self._trial, self._turn = TrialOps(gpu, trial.size), trial, turn
        self._pieces = Pieces(replace(model, ops=self.ops), trial)
        self.piece = getattr(self._pieces, trial.piece)
        self._ballast = torch.empty(2**26, dtype=torch.int8, device=model.device)
        self._graph: torch.cuda.CUDAGraph | None = None
        self._wanted: Tensor | None = None
        with self.ops.launch.recording():
            self.piece()
        self.ops.is_listing = False
        if trial.in_patch:
            self.piece = self._pieces.patch

    def run(self, seconds: float) -> Tiles:
        self._pieces.executor.branch = StreamBranch()
        start = tiles = dict(self.ops.tiles)
        draw = random.Random()
        heat = 0.003 if self._trial.in_patch else 0.01  # the share of time that a step may lose
        tried = [(now := self._microseconds(tiles), tiles)]
        end = time.monotonic() + seconds
        while (left := (end - time.monotonic()) / seconds) > 0:
            changed = dict(tiles)
            for name in draw.choices(list(tiles), k=draw.choice([1, 1, 2, 3])):
                changed[name] = nudged(changed[name], self.ops.forms[name], draw)
            tried.append((self._microseconds(changed), changed))
            if tried[-1][0] < now * (1 - heat * left * math.log(1 - draw.random())):
                now, tiles = tried[-1]
        finalists = [start, *(tiles for _, tiles in sorted(tried, key=lambda each: each[0])[:_FINALISTS])]
        times = [sum(self._microseconds(tiles) for _ in range(3)) / 3 for tiles in finalists]
        print(f"{self._trial}: {times[0]:.1f} -> {min(times):.1f} us in {len(tried)} tries", flush=True)
        return finalists[times.index(min(times))]

    def _microseconds(self, tiles: Tiles) -> float:
        self.ops.tiles, graph = tiles, torch.cuda.CUDAGraph()
        graph.capture_begin(self._graph and self._graph.pool(), capture_error_mode="relaxed")
        output = self.piece()
        graph.capture_end()
        self._graph = graph  # The pool lives only as long as one of its graphs.
        with self._turn:
            self._pieces.rewind()
            self._ballast.zero_()  # Weights that another tile left in L2 would stay there, and flatter this one.
            graph.replay()
            result, marks = output.clone(), []
            for _ in range(3 if self._trial.in_patch else 4):
                graph.replay()
                marks.append(torch.cuda.current_stream().record_event(torch.cuda.Event(enable_timing=True)))
            result = result.cpu()
        self._wanted = result if self._wanted is None else self._wanted
        if not (result - self._wanted).norm() < 0.6 * self._wanted.norm():
            raise RuntimeError(f"wrong result with {tiles}")
        return float(np.median([a.elapsed_time(b) for a, b in itertools.pairwise(marks)])) * 1e3


def search(folder: Path, seconds: float, loaded: Barrier, turn: AbstractContextManager, trial: Trial) -> Tiles:
    device = torch.device("cuda", 0)
    torch.set_num_threads(1)
    torch.cuda.set_stream(torch.cuda.Stream(priority=-1))
    ready = Search(read(folder, trial, device), trial, GpuInfo.of(device), turn)
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    loaded.wait()
    return ready.run(seconds)


def write(found: Tiles) -> None:
    table = json.loads(HOPPER_TILES_FILE.read_text())
    for (name, rows), tile in found.items():
        table.setdefault(name, {})[str(rows)] = {
            field: value for field, value in tile._asdict().items() if Tile._field_defaults.get(field) != value
        }
    ordered = {name: dict(sorted(table[name].items(), key=lambda each: int(each[0]))) for name in sorted(table)}
    lines = (f" {json.dumps(name)}: {json.dumps(tiles)}" for name, tiles in ordered.items())
    HOPPER_TILES_FILE.write_text("{\n" + ",\n".join(lines).replace('}, "', '},\n   "') + "\n}\n")


def main(folder: str, seconds: str = "120", *wanted: str) -> None:
    processes, at_once = multiprocessing.get_context("fork"), min(14, os.cpu_count() or 1)
    with processes.Manager() as manager:
        trials = ([trial for trial in trials if not wanted or str(trial) in wanted] for trials in ROUNDS)
        for group in (each[first : first + at_once] for each in trials for first in range(0, len(each), at_once)):
            work = partial(search, Path(folder), float(seconds), manager.Barrier(len(group)), manager.Lock())
            with processes.Pool(len(group)) as pool:
                for found in pool.imap_unordered(work, group):
                    write(found)


if __name__ == "__main__":
    main(*sys.argv[1:])
