"""Searches, on an H100, for the tiles of each product at the published shapes, and rewrites the table that we ship.

With dependent launch a tile's speed depends on the kernels around it, so each is timed inside the model's own step,
starting from the present table. Usage: python -m benchmarks.tune MODEL_FOLDER [TRIAL...]
"""

import itertools
import json
import random
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from triton import cdiv, next_power_of_2

from vox8.models.voxcpm2.config import Config
from vox8.models.voxcpm2.model import Model
from vox8.models.voxcpm2.prompt import Prompt
from vox8.models.voxcpm2.read import read_model
from vox8.models.voxcpm2.steps import PatchRow, PromptPiece, Steps
from vox8.models.voxcpm2.weights import Precision
from vox8.nn.graphs import GraphBranch
from vox8.ops.operands import Linear
from vox8.ops.triton.fused import FusedOps
from vox8.ops.triton.launch import Card, Variant, compile_all
from vox8.ops.triton.product import Tile
from vox8.ops.triton.tiles import MEASURED_FILE, MOST_PARTS, Role, fp8_terms, product_name
from vox8.settings import SpeechOptions

_SHARED_MEMORY = 220_000
_FINALISTS = 5
_PAIRS = 300  # tried for one stream, where neighbours compete for a processor's registers
_SLOTS, _CONTEXT, _POSITIONS = 128, 64, 32


Product = tuple[str, int]  # its name in the table, and its rows


class Trial(NamedTuple):
    weights: str
    piece: str  # of `Steps`
    size: int  # streams, or positions of prompts

    def __str__(self) -> str:
        return f"{self.weights}-{self.piece}-{self.size}"


# Few streams are timed by the whole patch. A piece that is replayed alone stays in L2, and so launches sooner.
TRIALS = [
    *(Trial("fp8", "patch", size) for size in (1, 2, 4)),
    *(Trial("fp8", piece, size) for size in (8, 16, 32, 64, 128) for piece in ("refine", "finish")),
    *(Trial("fp8", "prefill", size) for size in (256, 512, 1024)),
    *(Trial(weights, "patch", 1) for weights in ("bf16", "static")),
]


class TrialOps(FusedOps):
    def __init__(self, card: Card, size: int) -> None:
        super().__init__(torch.bfloat16, card)
        self._tuned_rows = size, 5 * size, 22 * size  # of the LMs, the encoder and the DiT
        self.tiles: dict[Product, Tile] = {}
        self.products: dict[Product, tuple[Role, int, Linear]] = {}

    def tile(self, role: Role, rows: int, linear: Linear) -> Tile:
        product, usual = (product_name(role, linear), rows), super().tile(role, rows, linear)
        is_last_of_encoder = rows == self._tuned_rows[0] and 1024 in linear.weight.shape
        if role == "whole" or rows not in self._tuned_rows or is_last_of_encoder:
            return usual
        self.products[product] = role, rows, linear
        return self.tiles.setdefault(product, usual)


def read(folder: Path, weights: str, device: torch.device) -> Model:
    model = read_model(folder, Config.read(folder), Precision(device, torch.bfloat16, torch.float16, weights != "bf16"))
    if weights == "static":
        fields = {"input_scale": torch.tensor([0.05], device=device), "fp8_input": False}
        for stack in (model.weights.base_lm, model.weights.residual_lm, model.weights.encoder, model.weights.dit):
            stack.layers[:] = (
                layer._make(replace(part, **fields) if isinstance(part, Linear) else part for part in layer)
                for layer in stack.layers
            )
    return model


def candidates(role: Role, rows: int, linear: Linear) -> Iterator[Tile]:
    outputs, inputs = linear.weight.shape
    may_widen = role == "parts" and linear.input_scale is None and rows <= 64  # It saves the kernel that rounds.
    if rows == 1 and linear.input_scale is None:
        for (width, warps), norms in itertools.product(
            [(4, 2), (4, 4), (8, 4), (8, 8), (16, 8)], {False, role == "normed"}
        ):
            yield Tile(1, width, 2048, inputs // 2048, warps, norms=norms)
    for terms in {fp8_terms(linear), *[0] * may_widen}:
        tall, value_bytes = rows * (terms or 1), 1 if terms else 2
        full = min(128, max(16, next_power_of_2(tall)))
        if tall <= 90:
            shapes = [(64, 256, 4), (64, 512, 4), (64, 1024, 4), (64, 1024, 8), (128, 256, 8), (128, 512, 8)]
            for height, (width, depth, warps) in itertools.product({full, min(full, 32)}, shapes):
                if inputs // depth <= MOST_PARTS[role] and (width + height) * depth * value_bytes < _SHARED_MEMORY:
                    yield Tile(height, width, depth, inputs // depth, warps, 3, terms)
        if terms != fp8_terms(linear):
            continue
        loops = []
        if tall <= 360:
            loops += itertools.product({full, min(full, 64)}, [(64, 4), (128, 8)], [(256, 4), (128, 4), (128, 8)])
        if tall > 150:
            loops += [(64, (128, 4), (128, 4)), (128, (64, 4), (128, 4)), (256, (128, 8), (128, 4))]
            loops += [(128, shape, (128, stages)) for shape, stages in [((128, 4), 3), ((128, 8), 3), ((128, 8), 4)]]
        for (height, (width, warps), (depth, stages)), parts in itertools.product(loops, (1, 2, 4, 8)):
            programs, fits = cdiv(tall, height) * cdiv(outputs, width) * parts, (width + height) * depth * stages
            if parts <= MOST_PARTS[role] and inputs // parts > depth and fits < _SHARED_MEMORY:  # noqa: SIM102
                if programs >= 40 and (parts == 1 or programs <= 300):
                    first = terms == 2 or tall <= 150
                    yield Tile(height, width, depth // value_bytes, parts, warps, stages, terms, first, prefetch=True)


def with_flags(tiles: list[Tile], linear: Linear) -> list[Tile]:
    """Each with every setting of what bears only on its neighbours."""
    flagged = []
    for tile, late in itertools.product(tiles, (False, True)):
        if tile.loops(linear.weight.shape[1]):
            flagged += [tile._replace(late=late, prefetch=prefetch) for prefetch in (False, True)]
        else:
            flagged += [tile._replace(late=late, prefetch=False, registers=most) for most in (None, 96, 128, 255)]
    return flagged


class Search:
    def __init__(self, model: Model, trial: Trial, card: Card) -> None:
        self.ops, self._trial = TrialOps(card, trial.size), trial
        self._steps = Steps(replace(model, ops=self.ops), _SLOTS, _CONTEXT, 10)
        self._piece = partial(getattr(self._steps, trial.piece).function, trial.size)
        self._noise = np.random.default_rng(0).standard_normal(model.config.patch_values, np.float32)
        self._ballast = torch.empty(2**26, dtype=torch.int8, device=model.device)
        self._graph: torch.cuda.CUDAGraph | None = None
        self._wanted: torch.Tensor | None = None

    def list_variants(self) -> list[Variant]:
        ops = self.ops
        with ops.launch.noting() as variants:
            self._piece()
            kept = dict(ops.tiles)
            tried = [with_flags([kept[name], *candidates(*each)], each[2]) for name, each in ops.products.items()]
            for index in range(max(map(len, tried))):
                ops.tiles = {name: tiles[index % len(tiles)] for name, tiles in zip(kept, tried, strict=True)}
                self._piece()
            ops.tiles = kept
        return list(variants)

    def run(self) -> tuple[float, float]:
        """Microseconds before and after."""
        self._steps.branch = GraphBranch()
        self._steps.state.base_cache.normal_()
        self._steps.state.residual_cache.normal_()
        before, finalists = self._microseconds(), {}
        for name, (_, _, linear) in self.ops.products.items():
            self._improve(name, with_flags([self.ops.tiles[name]], linear))
        for name, product in self.ops.products.items():
            now = self.ops.tiles[name]
            best = self._improve(name, [tile._replace(late=now.late) for tile in candidates(*product)])
            finalists[name] = with_flags(best, product[2])
            self._improve(name, self._improve(name, with_flags(best[:2], product[2])))
        if self._trial.size == 1 and self._trial.weights == "fp8":
            self._try_pairs(finalists)
        return before, self._microseconds()

    def _microseconds(self) -> float:
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin(self._graph and self._graph.pool(), capture_error_mode="relaxed")
        self._piece()
        graph.capture_end()
        self._graph = graph  # The pool lives only as long as one of its graphs.
        self._ballast.zero_()  # Weights that another tile left in L2 would stay there, and flatter this one.
        result = self._result_of(graph)
        self._wanted = result if self._wanted is None else self._wanted
        if not (result - self._wanted).norm() < 0.6 * self._wanted.norm():
            raise RuntimeError(f"wrong result with {self.ops.tiles}")
        marks = []
        for _ in range(7):
            graph.replay()
            marks.append(torch.cuda.current_stream().record_event(torch.cuda.Event(enable_timing=True)))
        marks[-1].synchronize()
        return sorted(a.elapsed_time(b) for a, b in itertools.pairwise(marks))[2] * 1e3

    def _result_of(self, graph: torch.cuda.CUDAGraph) -> torch.Tensor:
        steps, (_, piece, size) = self._steps, self._trial
        if piece == "prefill":
            tokens = np.arange(_POSITIONS)
            prompt = Prompt(tokens, np.zeros((_POSITIONS, len(self._noise)), np.float32), 1, True, 0, SpeechOptions())
            steps.read_prompts([PromptPiece(slot, prompt, range(_POSITIONS)) for slot in range(size // _POSITIONS)])
        else:
            steps.load_rows([PatchRow(slot, _POSITIONS, self._noise, 2.0, 10) for slot in range(size)])
        steps.state.flow_context.fill_(1)
        start = steps.latents(1).clone()
        graph.replay()
        return steps.latents(1) - start if piece in ("patch", "refine") else steps.state.flow_context[0, :2].clone()

    def _improve(self, name: Product, tiles: list[Tile]) -> list[Tile]:
        """Keeps the fastest of `tiles` and the present one, and returns the best few."""
        times = {}
        for tile in dict.fromkeys([self.ops.tiles[name], *tiles]):
            self.ops.tiles[name] = tile
            times[tile] = self._microseconds()
        best = sorted(times, key=times.get)[:_FINALISTS]
        self.ops.tiles[name] = best[0]
        return best

    def _try_pairs(self, finalists: dict[Product, list[Tile]]) -> None:
        draw, tiles, best = random.Random(0), self.ops.tiles, self._microseconds()
        for _ in range(_PAIRS):
            kept = dict(tiles)
            tiles |= {name: draw.choice(finalists[name]) for name in draw.sample(list(finalists), 2)}
            if self._microseconds() < best and (again := self._microseconds()) < best:
                best = again
            else:
                tiles |= kept


def searches(folder: Path, wanted: list[str], device: torch.device, card: Card) -> Iterator[tuple[Trial, Search]]:
    trials = (trial for trial in TRIALS if not wanted or str(trial) in wanted)
    for weights, group in itertools.groupby(trials, lambda trial: trial.weights):
        model = read(folder, weights, device)
        yield from ((trial, Search(model, trial, card)) for trial in group)


def main(folder: str, *wanted: str) -> None:
    device, table = torch.device("cuda", 0), json.loads(MEASURED_FILE.read_text())
    torch.cuda.set_stream(torch.cuda.Stream(priority=-1))
    for trial, search in searches(Path(folder), list(wanted), device, Card.of(device)):
        compile_all(search.list_variants(), device)
        print("{}: {:.1f} -> {:.1f} us".format(trial, *search.run()), flush=True)
        for (name, rows), tile in search.ops.tiles.items():
            table.setdefault(name, {})[str(rows)] = tile
        lines = (f" {json.dumps(name)}: {json.dumps(tiles)}" for name, tiles in sorted(table.items()))
        MEASURED_FILE.write_text("{\n" + ",\n".join(lines).replace('], "', '],\n   "') + "\n}\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
