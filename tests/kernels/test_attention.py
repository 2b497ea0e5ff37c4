import pytest
import torch

from tests.compare import relative_error
from vox8.ops.operands import CacheRows, Heads


def make_heads(rope):
    angles = torch.randn(256, 16)
    return Heads(8, 2, 32, torch.stack([angles.cos(), angles.sin()], 1) if rope else None)


@pytest.mark.parametrize(
    ("parts", "sequences", "length", "kept"),
    [(1, 2, 11, slice(0, 11)), (2, 3, 11, slice(7, 11)), (1, 17, 5, slice(0, 1))],
)
def test_local_attention(fused, plain, dtype, parts, sequences, length, kept):
    qkv, heads = torch.randn(parts, sequences * length, 12 * 32).to(dtype), make_heads(rope=True)
    got, wanted = (ops.local_attention(qkv, heads, length, kept) for ops in (fused, plain))
    assert relative_error(got, wanted) < 0.01


@pytest.mark.parametrize("rope", [True, False])
@pytest.mark.parametrize(
    ("starts", "positions", "independent"),
    [([400, 0, 200], [0, 150, 64], True), ([200, 200, 200, 0, 0], [62, 63, 64, 0, 1], False)],
)
def test_cached_attention(fused, plain, dtype, rope, starts, positions, independent):
    # Cells that no sequence has written must never be read.
    cache = torch.full((401, 2, 2, 32), torch.nan, dtype=dtype)
    for start, position in dict(reversed(list(zip(starts, positions, strict=True)))).items():
        cache[start : start + position].normal_()
    rows, reference = CacheRows(torch.tensor(starts), torch.tensor(positions), independent), cache.float()
    qkv, heads = torch.randn(2, len(starts), 12 * 32).to(dtype), make_heads(rope)
    got = fused.cached_attention(qkv, heads, cache, rows)
    assert relative_error(got, plain.cached_attention(qkv, heads, reference, rows)) < 0.015
    assert torch.equal(cache.isnan(), reference.isnan())
    assert relative_error(cache.nan_to_num(), reference.nan_to_num()) < 0.002
