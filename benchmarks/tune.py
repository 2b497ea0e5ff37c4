"""Searches, on an H100, for the tiles of each product at the published shapes, and rewrites the table that we ship.

With dependent launch a tile's speed depends on the kernels around it, so each is timed inside a chain of whole layers,
one product at a time, starting from the present table. Usage: python -m benchmarks.tune [CHAIN...]
"""

import itertools
import json
import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from triton import cdiv, next_power_of_2

from vox8.nn.transformer import Layer, Transformer
from vox8.ops.operands import FP8, CacheRows, Heads, Linear, Norm
from vox8.ops.triton.fused import FusedOps
from vox8.ops.triton.launch import Card, Variant, compile_all
from vox8.ops.triton.product import Tile
from vox8.ops.triton.tiles import MEASURED_FILE, MOST_PARTS, Role, fp8_terms, product_name

_SHARED_MEMORY = 220_000
_FINALISTS = 5


class Chain(NamedTuple):
    stack: str
    weights: str
    size: int  # streams, or positions of a prompt

    def __str__(self) -> str:
        return f"{self.stack}-{self.weights}-{self.size}"


CHAINS = [
    *(Chain(stack, weights, 1) for weights in ("fp8", "bf16", "static") for stack in ("dit", "lm", "encoder")),
    *(Chain("dit", "fp8", size) for size in (2, 4, 8, 16, 32, 64, 128)),
    *(Chain("lm", "fp8", size) for size in (2, 8, 16, 32, 64, 128, 256, 512, 1024)),
    *(Chain("encoder", "fp8", size) for size in (4, 8, 16, 32, 128)),
]


class TrialOps(FusedOps):
    def __init__(self, card: Card) -> None:
        super().__init__(torch.bfloat16, card)
        self.tiles: dict[str, Tile] = {}
        self.products: dict[str, tuple[Role, int, Linear]] = {}

    def tile(self, role: Role, rows: int, linear: Linear) -> Tile:
        name = product_name(role, linear)
        self.products[name] = role, rows, linear
        return self.tiles.setdefault(name, super().tile(role, rows, linear))


def build(chain: Chain, ops: TrialOps, layers: int) -> Callable[[], torch.Tensor]:
    width, hidden = (2048, 6144) if chain.stack == "lm" else (1024, 4096)

    def linear(outputs: int, inputs: int) -> Linear:
        if chain.weights == "bf16":
            return Linear((torch.randn(outputs, inputs) / inputs**0.5).bfloat16())
        fixed = torch.tensor([0.05]) if chain.weights == "static" else None
        scale = torch.full([outputs], inputs**-0.5)
        return Linear(torch.randn(outputs, inputs).to(FP8), None, scale, fixed, chain.stack == "dit")

    norm = Norm(torch.ones(width), 1e-5)
    shapes = (2560, width), (width, 2048), (2 * hidden, width), (width, hidden)
    made = ([linear(*shape) for shape in shapes] for _ in range(layers))
    heads = Heads(16, 2, 128, torch.rand(256, 2, 64))
    stack = Transformer([Layer(norm, qkv, out, norm, up, down) for qkv, out, up, down in made], norm, heads)
    if chain.stack != "lm":
        x = torch.randn(*((2 * chain.size, 11) if chain.stack == "dit" else (chain.size, 5)), width)
        return lambda: stack.run_local(ops, x, slice(0, x.shape[1]))
    x, row, cache = torch.randn(chain.size, width), torch.arange(chain.size), stack.new_cache(2**14, ops.dtype).zero_()
    rows = (
        CacheRows(row * 128, row * 0 + 60, True) if chain.size <= 128 else CacheRows(row // 128 * 128, row % 128, False)
    )
    return lambda: stack.run_cached(ops, x, cache, rows)


def candidates(role: Role, rows: int, linear: Linear) -> Iterator[Tile]:
    outputs, inputs = linear.weight.shape
    may_widen = role == "parts" and linear.input_scale is None and rows <= 64  # It saves the kernel that rounds.
    if rows == 1 and linear.input_scale is None:
        yield from (Tile(1, width, 2048, inputs // 2048, warps) for width, warps in [(4, 2), (4, 4), (8, 4), (16, 8)])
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


def list_variants(run: Callable[[], torch.Tensor], ops: TrialOps) -> list[Variant]:
    with ops.launch.noting() as variants:
        run()
        for name, product in ops.products.items():
            kept = ops.tiles[name]
            for ops.tiles[name] in candidates(*product):
                run()
            ops.tiles[name] = kept
    return list(variants)


class Search:
    def __init__(self, run: Callable[[], torch.Tensor], ops: TrialOps, layers: int) -> None:
        self._run, self._ops, self._layers = run, ops, layers
        self._wanted, self._graph, self._pool = run(), None, torch.cuda.graph_pool_handle()

    def microseconds(self) -> float:
        """For one layer."""
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin(self._pool, capture_error_mode="relaxed")
        result = self._run()
        graph.capture_end()
        self._graph = graph  # The pool lives only as long as one of its graphs.
        marks = []
        for _ in range(6):
            graph.replay()
            marks.append(torch.cuda.current_stream().record_event(torch.cuda.Event(enable_timing=True)))
        if not (result - self._wanted).norm() < 0.25 * self._wanted.norm():
            raise RuntimeError(f"wrong result with {self._ops.tiles}")
        return sorted(a.elapsed_time(b) for a, b in itertools.pairwise(marks))[1] * 1e3 / self._layers

    def improve(self, name: str, tiles: list[Tile]) -> list[Tile]:
        """Keeps the fastest of `tiles` and the present one, and returns the best few."""
        timed = []
        for tile in dict.fromkeys([self._ops.tiles[name], *tiles]):
            self._ops.tiles[name] = tile
            timed.append((self.microseconds(), tile))
        timed.sort()
        self._ops.tiles[name] = timed[0][1]
        return [tile for _, tile in timed[:_FINALISTS]]

    def run(self, rounds: int) -> None:
        def with_flags(tiles: list[Tile]) -> list[Tile]:
            flags = list(itertools.product((False, True), repeat=2))
            return [tile._replace(late=late, prefetch=prefetch) for tile in tiles for late, prefetch in flags]

        for _ in range(rounds):
            for name in self._ops.products:
                self.improve(name, with_flags([self._ops.tiles[name]]))
            for name, product in self._ops.products.items():
                now = self._ops.tiles[name]
                best = self.improve(name, [tile._replace(late=now.late) for tile in candidates(*product)])
                self.improve(name, self.improve(name, with_flags(best[:2])))


def main(wanted: list[str]) -> None:
    device, table = torch.device("cuda", 0), json.loads(MEASURED_FILE.read_text())
    torch.set_default_device(device)
    torch.cuda.set_stream(torch.cuda.Stream())
    for chain in (chain for chain in CHAINS if not wanted or str(chain) in wanted):
        ops, layers = TrialOps(Card.of(device)), 4 if chain.stack == "lm" else 8  # either is several times L2
        run = build(chain, ops, layers)
        compile_all(list_variants(run, ops), device)
        search = Search(run, ops, layers)
        before = search.microseconds()
        search.run(rounds=2 if chain.size == 1 and chain.weights == "fp8" else 1)
        print(f"{chain}: {before:.1f} -> {search.microseconds():.1f} us a layer", flush=True)
        for name, (_, rows, _) in ops.products.items():
            table.setdefault(name, {})[str(rows)] = ops.tiles[name]
        lines = (f" {json.dumps(name)}: {json.dumps(tiles)}" for name, tiles in sorted(table.items()))
        MEASURED_FILE.write_text("{\n" + ",\n".join(lines).replace('], "', '],\n   "') + "\n}\n")


if __name__ == "__main__":
    main(sys.argv[1:])
