"""Searches, on an H100, for the tiles of each GEMM at the published shapes, and rewrites the table that we ship.

A tile's speed depends on where the kernels around it have landed, and changing one moves the others. So a step's tiles
are annealed together, inside the model's own step, starting from the present table. Trials run side by side, and take
turns on the card. Usage: python -m benchmarks.tune MODEL_FOLDER [SECONDS_EACH] [TRIAL...]
"""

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

import torch

from benchmarks.tile_choices import compiled_forms, nudged
from vox8.models.voxcpm2.config import Config
from vox8.models.voxcpm2.model import Model
from vox8.models.voxcpm2.read import read_model
from vox8.models.voxcpm2.tile_trial import TileTrial
from vox8.models.voxcpm2.weights import Precision
from vox8.ops.operands import Linear
from vox8.ops.triton.launch import GpuInfo
from vox8.ops.triton.tiles import HOPPER_TILES_FILE, Tiles, parse_table, table_json

_FINALISTS = 8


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
        *(Trial("fp8", "solver", size) for size in (24, 40, 48, 80, 96, 112, 160, 192, 224, 256)),
        *(Trial("fp8", "prefill", size) for size in (256, 512, 1024)),
    ],
    [Trial("fp8", piece, size, in_patch=True) for size in (1, 2, 4, 8) for piece in ("solver", "lm", "encoder")],
]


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


def anneal(trial: Trial, timed: TileTrial, seconds: float, turn: AbstractContextManager) -> Tiles:
    forms = {gemm: compiled_forms(*operands) for gemm, operands in timed.gemms.items()}
    tiles, draw = timed.defaults, random.Random()
    heat = 0.003 if trial.in_patch else 0.01  # the share of time that a step may lose
    tried = [(now := timed.microseconds(tiles, turn), tiles)]
    end = time.monotonic() + seconds
    while (left := (end - time.monotonic()) / seconds) > 0:
        changed = dict(tiles)
        for name in draw.choices(list(tiles), k=draw.choice([1, 1, 2, 3])):
            changed[name] = nudged(changed[name], forms[name], draw)
        tried.append((timed.microseconds(changed, turn), changed))
        if tried[-1][0] < now * (1 - heat * left * math.log(1 - draw.random())):
            now, tiles = tried[-1]
    finalists = [timed.defaults, *(tiles for _, tiles in sorted(tried, key=lambda each: each[0])[:_FINALISTS])]
    times = [sum(timed.microseconds(tiles, turn) for _ in range(3)) / 3 for tiles in finalists]
    print(f"{trial}: {times[0]:.1f} -> {min(times):.1f} us in {len(tried)} tries", flush=True)
    return finalists[times.index(min(times))]


def search(folder: Path, seconds: float, loaded: Barrier, turn: AbstractContextManager, trial: Trial) -> Tiles:
    device = torch.device("cuda", 0)
    torch.set_num_threads(1)
    torch.cuda.set_stream(torch.cuda.Stream(priority=-1))
    ready = TileTrial(read(folder, trial, device), GpuInfo.of(device), *trial[1:])
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    loaded.wait()
    return anneal(trial, ready, seconds, turn)


def write(found: Tiles) -> None:
    ordered = table_json(parse_table(json.loads(HOPPER_TILES_FILE.read_text())) | found)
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
