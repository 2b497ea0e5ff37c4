"""The path for GPUs without our kernels, as far as a CPU can show it."""

from dataclasses import replace

import pytest
import torch

from vox8.errors import LoadError
from vox8.loading.folder import DEMO_FOLDER
from vox8.models.voxcpm2 import plain_gpu, selfcheck
from vox8.models.voxcpm2.config import Config
from vox8.models.voxcpm2.executor import Executor
from vox8.models.voxcpm2.read import read_model
from vox8.models.voxcpm2.weights import Precision
from vox8.ops.operands import FP8, CacheRows, Heads
from vox8.ops.plain import CapturableOps, Ops
from vox8.runtime import sizing
from vox8.runtime.device import choose_device
from vox8.runtime.fallback import first_working_path

CPU = torch.device("cpu")


def demo(fp8=False):
    return read_model(DEMO_FOLDER, Config.read(DEMO_FOLDER), Precision(CPU, torch.float32, torch.float32, fp8))


def test_the_capturable_ops_pass_the_check_over_a_cache_of_nan(runner):
    model = demo()
    executor = Executor(replace(model, ops=CapturableOps(torch.float32, 256, CPU)), 2, 256, 10)
    executor.state.base_cache.fill_(torch.nan)
    selfcheck.check(executor, model, runner.prompts, 10)


def test_capturable_attention_reads_nothing_on_the_host():
    with torch.device("meta"):  # Its tensors have no values to read.
        rows = CacheRows(torch.arange(3), torch.arange(3), one_per_sequence=True)
        operands = torch.empty(1, 3, 96), Heads(8, 2, 8, None), torch.empty(64, 2, 2, 8), rows
        assert CapturableOps(torch.float32, 16, torch.device("meta")).cached_attention(*operands).shape == (3, 64)


@pytest.mark.parametrize("free", [1 << 10, 1 << 30])
def test_fp8_weights_are_widened_once_only_where_there_is_room(monkeypatch, free):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (free, free))
    model, patches = demo(fp8=True), torch.randn(2, 4, 64)
    before = model.embed_patches(patches)
    assert plain_gpu.widen_if_room(model) == (free > 1 << 20)
    assert (model.weights.dit.layers[0].qkv.weight.dtype == FP8) == (free < 1 << 20)
    torch.testing.assert_close(model.embed_patches(patches), before, atol=1e-4, rtol=1e-4)


def test_a_device_that_disagrees_with_the_cpu_is_refused(runner):
    class Broken(Ops):
        def local_attention(self, *operands):
            return super().local_attention(*operands).flip(-1)

    plain_gpu.check_against_cpu(model := demo(), runner.prompts)
    with pytest.raises(LoadError, match="does not agree with the CPU"):
        plain_gpu.check_against_cpu(replace(model, ops=Broken(torch.float32)), runner.prompts)


def test_rocm_gets_no_kernels_and_a_missing_apple_gpu_is_named(monkeypatch):
    monkeypatch.setattr(torch.version, "hip", "6.4")
    assert "ROCm" in first_working_path(CPU, pytest.fail)[2]
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    with pytest.raises(LoadError, match="no Apple GPU"):
        choose_device("mps")


@pytest.mark.parametrize(
    ("free_gib", "slots"), [(5, 8), (11.6, 8), (15.5, 8), (23, 32), (47, 64), (60, 128), (78, 192), (139, 192)]
)
def test_the_default_of_slots_suits_the_card(monkeypatch, free_gib, slots):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (int(free_gib * 2**30), 0))
    assert sizing.default_slots(torch.device("cuda")) == slots
