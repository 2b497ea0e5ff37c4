from dataclasses import replace

import pytest
import torch

from tests.compare import relative_error
from vox8.ops.operands import CacheRows, Heads, Linear
from vox8.ops.triton.gemm import Tile
from vox8.ops.triton.ops import TritonOps
from vox8.quant.fp8 import quantize_weight


def make_heads(rope):
    angles = torch.randn(256, 16)
    return Heads(8, 2, 32, torch.stack([angles.cos(), angles.sin()], 1) if rope else None)


@pytest.mark.parametrize(
    ("parts", "sequences", "length", "kept"),
    [(1, 2, 11, slice(0, 11)), (2, 3, 11, slice(7, 11)), (1, 17, 5, slice(0, 1))],
)
def test_local_attention(kernels, plain, dtype, parts, sequences, length, kept):
    qkv, heads = torch.randn(parts, sequences * length, 12 * 32).to(dtype), make_heads(rope=True)
    got, wanted = (ops.local_attention(qkv, heads, length, kept) for ops in (kernels, plain))
    assert relative_error(got, wanted) < 0.01


@pytest.mark.parametrize(("sequences", "kept"), [(3, slice(0, 11)), (17, slice(7, 11))])
def test_local_attention_rounds_for_an_fp8_gemm(kernels, plain, dtype, sequences, kept):
    if not kernels.launch.gpu.has_fp8:
        pytest.skip("this card has no FP8 arithmetic")
    kernels.tile = lambda *_: Tile(64, 64, 128, terms=1, swap_ab=False)
    qkv, heads = torch.randn(2, sequences, 11, 12 * 32), make_heads(rope=True)
    qkv[:, 0, :, -1] *= 400  # in one key head's values, of one sequence
    qkv[:, 1, :, -64:] /= 400
    weight, scale, _ = quantize_weight(torch.randn(64, 256))
    arguments = qkv.flatten(1, 2).to(dtype), heads, 11, kept, Linear(weight, scale=scale)
    got, wanted = (ops.project_local_attention(*arguments).view(sequences, -1) for ops in (kernels, plain))
    assert max(map(relative_error, got, wanted)) < 0.04


@pytest.mark.parametrize(
    ("positions", "sms"), [([128, 129], 132), ([1100, 300, 5], 132), ([700, 0], 4), ([300, 0, 9], 4)]
)
def test_long_sequences_give_the_same_bytes_each_time(gpu, plain, dtype, positions, sms):
    """Few rows share each sequence among programs, of which the last to end reduces the splits."""
    kernels, rows = TritonOps(dtype, replace(gpu, sms=sms)), len(positions)
    angles, cache = torch.randn(1101, 16), torch.randn(rows * 1101, 2, 2, 32).to(dtype)
    heads = Heads(6, 2, 32, torch.stack([angles.cos(), angles.sin()], 1))
    where, qkv = CacheRows(torch.arange(rows) * 1101, torch.tensor(positions), True), torch.randn(1, rows, 320) * 2
    got, again = (kernels.cached_attention(qkv.to(dtype), heads, cache, where) for _ in range(2))
    assert torch.equal(got, again)
    assert max(map(relative_error, got, plain.cached_attention(qkv.to(dtype), heads, cache.float(), where))) < 0.015


@pytest.mark.parametrize("rope", [True, False])
@pytest.mark.parametrize(
    ("starts", "positions", "independent"),
    [([400, 0, 200], [0, 150, 64], True), ([200, 200, 200, 0, 0], [62, 63, 64, 0, 1], False)],
)
def test_cached_attention(kernels, plain, dtype, rope, starts, positions, independent):
    # Entries that no sequence has written must never be read.
    cache = torch.full((401, 2, 2, 32), torch.nan, dtype=dtype)
    for start, position in dict(reversed(list(zip(starts, positions, strict=True)))).items():
        cache[start : start + position].normal_()
    rows, reference = CacheRows(torch.tensor(starts), torch.tensor(positions), independent), cache.float()
    qkv, heads = torch.randn(2, len(starts), 12 * 32).to(dtype), make_heads(rope)
    got = kernels.cached_attention(qkv, heads, cache, rows)
    assert relative_error(got, plain.cached_attention(qkv, heads, reference, rows)) < 0.015
    assert torch.equal(cache.isnan(), reference.isnan())
    assert relative_error(cache.nan_to_num(), reference.nan_to_num()) < 0.002
