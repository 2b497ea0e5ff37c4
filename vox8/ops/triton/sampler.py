"""Drawing codes, one program for each codebook of each row, and embedding them for the next step."""

import torch
import triton
import triton.language as tl
from torch import Tensor

from vox8.ops.sampling import COLDEST, Sampler, SampleRows
from vox8.ops.triton.launch import Launcher
from vox8.ops.triton.pdl import pdl_launch_dependents, pdl_wait

_COLDEST = tl.constexpr(COLDEST)


@triton.jit
def _likeliest(weights: tl.tensor, amounts: tl.tensor, limit: tl.tensor) -> tl.tensor:
    """The largest weights, until their `amounts` exceed `limit`. Their floor is found one bit at a time."""
    keys, floor = weights.to(tl.int32, bitcast=True), 0
    for bit in range(29, -1, -1):
        trial = floor | (1 << bit)
        floor = tl.where(tl.sum(tl.where(keys >= trial, amounts, 0.0)) > limit, trial, floor)
    return keys >= floor


@triton.jit(do_not_specialize=["slots", "positions"])
def _sample(
    raw: tl.tensor,
    settings: tl.tensor,
    chances: tl.tensor,
    drawn_at: tl.tensor,
    latest: tl.tensor,
    slots: tl.tensor,
    positions: tl.tensor,
    logits: tl.tensor,
    codes: tl.tensor,
    cap: tl.tensor,
    penalised_ids: tl.tensor,
    context: tl.tensor,
    IDS: tl.constexpr,
    BLOCK: tl.constexpr,
    SETTINGS: tl.constexpr,
    PDL: tl.constexpr,
) -> None:
    row, book, books, i = tl.program_id(0), tl.program_id(1), tl.num_programs(1), tl.arange(0, BLOCK)
    # All of this was written by uploads, or by an earlier step.
    slot, position, inside = tl.load(slots + row), tl.load(positions + row), i < IDS
    mine, history = settings + slot * SETTINGS, drawn_at + (slot * books + book) * IDS
    temperature, top_k, top_p, min_p = tl.load(mine), tl.load(mine + 1), tl.load(mine + 2), tl.load(mine + 3)
    penalty, window = tl.where(book < tl.load(mine + 6), tl.load(mine + 4), 1.0), tl.load(mine + 5)
    chance = tl.load(chances + (slot * context + position) * books + book)
    recent = tl.load(history + i, inside, 0) >= position - window.to(tl.int32)
    pdl_wait(PDL)

    at = (row * books + book) * IDS + i
    z = cap * (2 * tl.sigmoid(tl.load(raw + at, inside, 0.0) * (2 / cap)) - 1)
    tl.store(logits + at, z, inside)
    broken = tl.sum((z != z).to(tl.int32)) > 0
    z = tl.where(recent & (i < penalised_ids), tl.where(z > 0, z / penalty, z * penalty), z)
    z = tl.where(inside, z, -float("inf"))
    weights = tl.exp((z - tl.max(z)) / tl.maximum(temperature, _COLDEST))
    # With no top-p, min-p leaves few enough codes, as a rule, for top-k to have nothing to do.
    if top_p < 1 or tl.sum((weights >= min_p).to(tl.int32)) > top_k:
        weights = tl.where(_likeliest(weights, inside.to(tl.float32), top_k - 0.5), weights, 0.0)
    if top_p < 1:
        weights = tl.where(_likeliest(weights, weights, top_p * tl.sum(weights)), weights, 0.0)
    weights = tl.where(weights >= min_p, weights, 0.0)
    passed = (weights > 0) & (tl.cumsum(weights, 0) > chance * tl.sum(weights))
    code = tl.minimum(tl.min(tl.where(passed, i, IDS)), tl.max(tl.where(weights > 0, i, 0)))
    tl.store(codes + row * books + book, tl.where(broken, -1, code))
    tl.store(latest + slot * books + book, code)
    tl.store(history + code, position)


@triton.jit(do_not_specialize=["slots", "extra"])
def _embed(
    tables: tl.tensor,
    latest: tl.tensor,
    slots: tl.tensor,
    out: tl.tensor,
    extra: tl.tensor,
    WIDTH: tl.constexpr,
    BOOKS: tl.constexpr,
    IDS: tl.constexpr,
    BLOCK: tl.constexpr,
    PDL: tl.constexpr,
) -> None:
    row, columns = tl.program_id(0), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    pdl_wait(PDL)
    pdl_launch_dependents(PDL)
    codes, inside = latest + tl.load(slots + row) * BOOKS, columns < WIDTH
    total = tl.load(tables + extra * WIDTH + columns, inside).to(tl.float32)
    for book in tl.static_range(BOOKS):
        total += tl.load(tables + (book * IDS + tl.load(codes + book)) * WIDTH + columns, inside)
    tl.store(out + row * WIDTH + columns, total, inside)


def sample(launch: Launcher, raw: Tensor, sampler: Sampler, rows: SampleRows) -> None:
    count, books, ids = rows.logits.shape
    launch(
        _sample,
        (count, books),
        *(raw, sampler.settings, sampler.chances, sampler.drawn_at, sampler.latest, *rows),
        *(float(sampler.cap), sampler.penalised_ids, sampler.chances.shape[1]),
        IDS=ids,
        BLOCK=triton.next_power_of_2(ids),
        SETTINGS=sampler.settings.shape[1],
    )


def embed_latest(launch: Launcher, tables: Tensor, sampler: Sampler, slots: Tensor, extra: int) -> Tensor:
    (books, ids), width, block = sampler.drawn_at.shape[1:], tables.shape[1], 512
    out = tables.new_empty((len(slots), width), dtype=torch.float32)
    grid = len(slots), triton.cdiv(width, block)
    launch(_embed, grid, tables, sampler.latest, slots, out, extra, WIDTH=width, BOOKS=books, IDS=ids, BLOCK=block)
    return out
