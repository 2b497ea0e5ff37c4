"""Searching for faster GEMM tiles on the card that is present."""

import math
import os
from collections.abc import Callable, Iterator
from itertools import chain, islice
from pathlib import Path
from statistics import median
from time import monotonic, perf_counter
from typing import NamedTuple

import numpy as np
import torch
from triton import next_power_of_2

from vox8.errors import LoadError
from vox8.models.voxcpm2.config import Config
from vox8.models.voxcpm2.executor import DecodeRow, Executor
from vox8.models.voxcpm2.load import choose_precision, tuned_executor
from vox8.models.voxcpm2.model import Model
from vox8.models.voxcpm2.prompt import PromptBuilder
from vox8.models.voxcpm2.read import read_model
from vox8.models.voxcpm2.tile_trial import TileTrial
from vox8.ops.triton.gemm import Tile
from vox8.ops.triton.launch import GpuInfo, compile_errors
from vox8.ops.triton.tile_file import read_tiles, tile_file_name, write_tiles
from vox8.ops.triton.tile_moves import is_valid, neighbours
from vox8.ops.triton.tiles import Gemm, Tiles
from vox8.runtime.device import device_name
from vox8.runtime.fallback import attempt, first_working_path
from vox8.runtime.tolerance import KernelMismatch
from vox8.settings import LoadOptions

_SIZES = {1: 6, 2: 1, 4: 1, 8: 2}  # streams, and their weight in the time for the search
_PIECES = {"solver": 3, "lm": 2, "encoder": 1}
_LAYOUT = max(_SIZES), 256, 10  # slots, context and solver steps
_CLEARLY_FASTER = 0.995


class Gain(NamedTuple):
    streams: int
    before: float  # seconds for a decode step
    after: float
    kept: bool


def tune(
    folder: Path, device: torch.device, options: LoadOptions, seconds: float, out: Path, report: Callable[[str], None]
) -> tuple[list[Gain], Path | None]:
    """Ends within about `seconds`. Returns the steps' times, and the file in `out` if any tile was worth keeping."""
    start, config = monotonic(), Config.read(folder)
    model = read_model(folder, config, choose_precision(device, options), options.lora)
    prompts, loaded = PromptBuilder(folder, config, _LAYOUT[1]), monotonic()

    report("checking the default tiles")
    built, _, reason = first_working_path(device, lambda gpu: (gpu, tuned_executor(model, gpu, prompts, _LAYOUT, {})))
    if built is None:
        raise LoadError(f"there are no kernels to tune, because {reason}")
    gpu, default = built
    with torch.cuda.stream(torch.cuda.Stream(priority=-1)):
        by_size = _search(model, gpu, start + seconds - (monotonic() - loaded) - 10, report)  # Checking takes as long.
    torch.cuda.synchronize()

    report("checking the tiles that were found")
    found = {gemm: tile for tiles in by_size.values() for gemm, tile in tiles.items()}
    tuned, failure = attempt(device, lambda: tuned_executor(model, gpu, prompts, _LAYOUT, found))
    if tuned is None:
        raise LoadError(f"the tiles that were found fail the check, so none is kept: {failure}")
    gains = [_compare(default, tuned, size) for size in by_size]
    kept = {gemm: tile for gain in gains if gain.kept for gemm, tile in by_size[gain.streams].items()}
    if not kept:
        return gains, None
    name = tile_file_name(device_name(device), gpu)
    write_tiles(out / name, read_tiles([out], name) | kept)  # It may hold another quantization's too.
    return gains, out / name


def _search(model: Model, gpu: GpuInfo, end: float, report: Callable[[str], None]) -> dict[int, Tiles]:
    """Time that one trial leaves goes to the next."""
    trials = [(size, piece, a * b) for size, a in _SIZES.items() for piece, b in _PIECES.items()]
    found: dict[int, Tiles] = {size: {} for size in _SIZES}
    for index, (size, piece, weight) in enumerate(trials):
        share = weight / sum(each[2] for each in trials[index:])
        earlier = {gemm: tile for tiles in found.values() for gemm, tile in tiles.items()}
        climb = _Climb(TileTrial(model, gpu, piece, size), gpu, model.device, earlier)
        before = climb.microseconds
        climb.run(monotonic() + share * (end - monotonic()))
        found[size] |= climb.best
        report(f"{index + 1}/{len(trials)} {piece} at {size} streams: {before:.0f} -> {climb.microseconds:.0f} us")
    return found


class _Climb:
    """Hill climbing, one GEMM's tile at a time. Compiling takes most of the time, so it is done in batches."""

    def __init__(self, trial: TileTrial, gpu: GpuInfo, device: torch.device, earlier: Tiles) -> None:
        self._trial, self._gpu, self._device, self._earlier = trial, gpu, device, earlier
        self.best, self._tried = trial.defaults, set(trial.defaults.items())
        self.microseconds = trial.microseconds(self.best)

    def run(self, end: float) -> None:
        at_once = 2 * min(16, os.cpu_count() or 1)
        while monotonic() < end and (batch := list(islice(self._untried(), at_once))):
            self._try_all([dict([change]) for change in batch], end + 2)
        self._try_all([self._for_the_last_layer()], math.inf)

    def _for_the_last_layer(self) -> Tiles:
        """The winners at its fewer rows. It is too small a share of the step to be timed tile by tile."""
        winners, tiles = {name: tile for (name, _), tile in self.best.items()}, {}
        for (name, rows), operands in self._trial.last_layer.items():
            tile = winners[name]._replace(block_m=min(winners[name].block_m, max(16, next_power_of_2(rows))))
            if rows > 1 and is_valid(tile, self._gpu, *operands):
                tiles[name, rows] = tile
        return tiles

    def _try_all(self, changes: list[Tiles], end: float) -> None:
        needs = [self._trial.variants(self.best | change) for change in changes]
        failed = compile_errors(list(dict.fromkeys(chain(self._trial.variants(self.best), *needs))), self._device)
        for change, need in zip(changes, needs, strict=True):
            if failed.keys().isdisjoint(need) and monotonic() < end:
                self._try(self.best | change)

    def _untried(self) -> Iterator[tuple[Gemm, Tile]]:
        """The GEMMs take turns. What won for the same weights at other row counts goes first."""
        ranked = []
        for gemm, operands in self._trial.gemms.items():
            winners = [tile for (name, _), tile in self._earlier.items() if name == gemm[0] and tile.block_m > 1]
            tiles = [tile for tile in winners if is_valid(tile, self._gpu, *operands)]
            tiles += (near := neighbours(self.best[gemm], self._gpu, *operands))
            tiles += [far for tile in near for far in neighbours(tile, self._gpu, *operands)]  # past a local optimum
            ranked += [(rank, gemm, tile) for rank, tile in enumerate(tiles)]
        for _, gemm, tile in sorted(ranked, key=lambda each: each[0]):
            if (gemm, tile) not in self._tried:
                self._tried.add((gemm, tile))
                yield gemm, tile

    def _try(self, tiles: Tiles) -> None:
        try:
            if self._trial.microseconds(tiles) < _CLEARLY_FASTER * self.microseconds:  # Again, as the clock may drift.
                present, changed = (self._trial.microseconds(each) for each in (self.best, tiles))
                self.best, self.microseconds = (tiles, changed) if changed < present else (self.best, present)
        except KernelMismatch:
            pass


def _compare(default: Executor, tuned: Executor, streams: int) -> Gain:
    model = default.model
    noise, moves = np.ones(model.config.patch_values, np.float32), model.schedule.runs["euler", _LAYOUT[2]]
    rows = [DecodeRow(slot, 0, noise, 2.0, moves) for slot in range(streams)]

    def seconds(executor: Executor) -> float:
        start = perf_counter()
        for _ in range(5):
            executor.decode_step(rows, len(moves))
        torch.cuda.synchronize()
        return (perf_counter() - start) / 5

    before, after = map(median, zip(*((seconds(default), seconds(tuned)) for _ in range(5)), strict=True))
    return Gain(streams, before, after, after < _CLEARLY_FASTER * before)
