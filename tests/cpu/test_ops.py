"""Integer linears and the CPU's ops, against float32 and against themselves in another batch."""

import os
import platform
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from tests.compare import relative_error
from vox8.ops import cpu_gemm
from vox8.ops.cpu import CpuOps
from vox8.ops.cpu_gemm import FbgemmLinear, Int4Linear, OneDnnLinear
from vox8.ops.operands import CacheRows, Heads, Linear, Norm, Residual
from vox8.ops.plain import Ops
from vox8.quant import integer
from vox8.quant.integer import round_weight

OPS, PLAIN = CpuOps(torch.float32), Ops(torch.float32)
ON_X86 = pytest.mark.skipif(platform.machine() != "x86_64", reason="FBGEMM and AVX2 are for x86")
# By kind: its bits, and its error against the unrounded weight. E4M3 weights alone give 2.6%.
KINDS = {OneDnnLinear: (8, 0.014), FbgemmLinear: (8, 0.022), Int4Linear: (4, 0.1)}


def random(*shape, seed=0):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(seed))


@pytest.fixture(params=[OneDnnLinear, pytest.param(FbgemmLinear, marks=ON_X86), Int4Linear])
def kind(request, monkeypatch):
    if request.param is OneDnnLinear and cpu_gemm.int8_library() is not OneDnnLinear:
        pytest.skip("this CPU has no VNNI")
    if request.param is not Int4Linear:
        monkeypatch.setattr(integer, "int8_library", lambda: request.param)
    return request.param


def packed(kind, weight):
    linear = round_weight(weight.split(48), KINDS[kind][0]).pack()
    assert type(linear) is kind
    return linear


@pytest.mark.parametrize(
    ("outlier", "column", "offset"),
    [(1, 1, 0), (400, 1, 0), (400, 1 / 40, 0), (8576, 1 / 8576, 0), (1 / 400, 400, 0), (1, 0, 0), (1, 1, 20)],
)
def test_the_error_stays_small_whatever_one_channel_does(kind, outlier, column, offset):
    x, weight = random(22, 1024) + offset, random(128, 1024, seed=1)
    x[:, 100] *= outlier
    weight[:, 100] *= column
    assert relative_error(OPS.linear(x, packed(kind, weight)), x @ weight.T) < KINDS[kind][1]


def test_zeros_stay_zeros_and_a_broken_row_harms_no_other(kind):
    x, weight = random(3, 128), random(32, 128, seed=1)
    x[0], x[1, 5] = 0, torch.nan
    zeros, broken, sound = OPS.linear(x, packed(kind, weight))
    assert not zeros.any() and broken.isnan().all()
    assert torch.equal(sound, OPS.linear(x[2:], packed(kind, weight))[0])
    assert OPS.linear(x[2:], packed(kind, 0 * weight)).abs().max() < 1e-9


def test_a_row_has_the_same_bits_in_any_batch(kind, three_threads):
    x, norm, gate_up = random(70, 256), Norm(random(256), 1e-5), packed(kind, random(2048, 256) / 16)
    projection = Linear(random(1024, 256).double(), random(1024))
    for op in (lambda x: OPS.norm_swiglu(Residual(x[None]), norm, gate_up)[1], lambda x: OPS.linear(x, projection)):
        whole = op(x)
        assert all(torch.equal(op(x[-rows:]), whole[-rows:]) for rows in (1, 2, 5, 22, 44))


@pytest.mark.parametrize("shape", [(30, 96), (32, 50), (7, 7)])
def test_shapes_that_4_bits_cannot_take_get_8(shape):
    x, weight = random(5, shape[1]), random(*shape, seed=1)
    rounded = round_weight([weight], 4)
    assert relative_error(rounded.real(), weight) < 0.01
    assert relative_error(OPS.linear(x, rounded.pack()), x @ weight.T) < 0.022


def test_attention_is_the_plain_ops_and_does_not_depend_on_where_a_prompt_is_split():
    heads, qkv = Heads(4, 2, 64, random(60, 2, 32)), random(1, 60, 512)

    def attend(ops, cuts):
        cache, starts, positions = torch.zeros(70, 2, 2, 64), torch.full((60,), 10), torch.arange(60)
        parts = zip(qkv.tensor_split(cuts, 1), starts.tensor_split(cuts), positions.tensor_split(cuts), strict=True)
        return torch.cat([ops.cached_attention(part, heads, cache, CacheRows(*at, False)) for part, *at in parts])

    assert relative_error(attend(OPS, []), attend(PLAIN, [])) < 1e-5
    assert torch.equal(attend(OPS, [1, 17, 40]), attend(OPS, []))
    assert relative_error(*(ops.local_attention(qkv, heads, 10, slice(6, 10)) for ops in (OPS, PLAIN))) < 1e-5


@ON_X86
def test_a_cpu_without_vnni_gets_fbgemm_and_never_saturates():
    script = """
import torch
from vox8.ops.cpu_gemm import int8_library
linear = int8_library().pack(torch.full((64, 512), 127, dtype=torch.int8), torch.ones(64), torch.ones(512))
print(linear.library, round(float(linear.multiply(torch.ones(22, 512)).mean())))
"""
    avx2 = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2", "FBGEMM_ENABLE_INSTRUCTIONS": "AVX2"}
    said = subprocess.check_output([sys.executable, "-c", script], env=avx2, cwd=Path(__file__).parents[2], text=True)
    assert said.split() == ["FBGEMM", str(512 * 127)]


def test_another_architecture_without_a_fast_kernel_is_refused(monkeypatch):
    seconds = iter([[0.05], [0.001]])
    monkeypatch.setattr(platform, "machine", lambda: "riscv64")
    monkeypatch.setattr(cpu_gemm.timeit, "repeat", lambda gemm, **_: (gemm(), next(seconds))[1])
    with pytest.raises(RuntimeError, match="no fast 8-bit kernel for this riscv64"):
        cpu_gemm.int8_library.__wrapped__()
