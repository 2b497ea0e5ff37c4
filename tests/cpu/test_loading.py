"""Which weights a CPU gets, how near they are to float32, and the check at load."""

from pathlib import Path

import pytest
import torch

from tests.compare import relative_error
from tests.fp8.models import DOWN_PROJ, forced_patches, runner_of, write_adapter
from vox8.errors import LoadError
from vox8.loading import checkpoint
from vox8.models import registry
from vox8.models.interface import SegmentRequest
from vox8.models.voxcpm2 import cpu
from vox8.ops.cpu import CpuOps
from vox8.ops.cpu_gemm import Int4Linear, int8_library


@pytest.fixture
def unchecked(monkeypatch):
    monkeypatch.setattr(cpu, "_passed", set())


def test_the_demo_model_follows_float32():
    segment = SegmentRequest("Good morning, and thank you.", 1, registry.AnySpeechOptions(max_steps=6))
    exact = runner_of("demo").trace(segment)
    for quantization, kinds in {
        "auto": [int8_library()] * 4,
        "int4-lm": [Int4Linear] * 2 + [int8_library()] * 2,
    }.items():
        runner = runner_of("demo", quantization=quantization)
        weights = runner.executor.model.weights
        stacks = weights.base_lm, weights.residual_lm, weights.encoder, weights.dit
        assert [type(stack.layers[-1].down) for stack in stacks] == kinds
        assert 1e-3 < relative_error(runner.trace(segment, exact).patches, exact.patches) < 0.1


@pytest.mark.parametrize("scheme", ["channel", "static"])
def test_an_fp8_folder_runs_in_8_bits_too(scheme):
    folder = Path(__file__).parents[1] / "fp8/format-1" / scheme
    runner = runner_of(folder, quantization="auto")
    assert runner.info.path.startswith("8-bit weights")
    assert relative_error(forced_patches(runner), forced_patches(runner_of(folder))) < 0.02


def test_an_adapter_is_merged_before_rounding(tiny, tmp_path):
    random = torch.Generator().manual_seed(0)
    shapes = {"lora_A": (4, 64), "lora_B": (32, 4)}
    tensors = {f"{DOWN_PROJ}.{half}": torch.randn(shape, generator=random) / 4 for half, shape in shapes.items()}
    adapter = write_adapter(tmp_path, tensors)
    got, adapted = (forced_patches(runner_of(tiny, lora=adapter, quantization=each)) for each in ("int8", "none"))
    assert relative_error(got, adapted) < relative_error(forced_patches(runner_of(tiny)), adapted) / 5


@pytest.mark.parametrize("options", [{"quantization": "none"}, {"quantization": "auto", "optimize": False}])
def test_float32_stays_a_choice(tiny, options):
    runner = runner_of(tiny, **options)
    assert runner.info.path.startswith("float32 weights") and not runner.info.fallback_reason
    assert {linear.weight.dtype for linear in runner.executor.model.weights.quantizable()} == {torch.float32}


@pytest.mark.parametrize(
    ("op", "change", "reason"),
    [
        ("cached_attention", lambda y: 30 * y.flip(1), "a prefill"),
        ("convolve", lambda y: 1.1 * y, "the clip encoder|the vocoder"),
        ("linear", lambda y: y.view(-7), "invalid shape"),
    ],
)
def test_wrong_ops_give_way_to_float32_with_the_reason(tiny, unchecked, monkeypatch, op, change, reason):
    right = getattr(CpuOps, op)
    monkeypatch.setattr(CpuOps, op, lambda *operands: change(right(*operands)))
    for _ in range(2):  # A failure is not remembered as a pass.
        runner = runner_of(tiny, quantization="auto")
        assert runner.info.path.startswith("float32 weights")
        assert any(each in runner.info.fallback_reason for each in reason.split("|"))
    assert (forced_patches(runner) == forced_patches(runner_of(tiny))).all()


def test_a_wrong_integer_kernel_is_caught(unchecked, monkeypatch):
    right = int8_library().multiply
    monkeypatch.setattr(int8_library(), "multiply", lambda linear, x: right(linear, x.clamp_max(0)))
    assert "differs from the plain path" in runner_of("demo", quantization="auto").info.fallback_reason


def test_a_torch_without_onednn_says_so(tiny, monkeypatch):
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: False)
    info = runner_of(tiny, quantization="auto").info
    assert info.path.startswith("float32 weights") and "need oneDNN" in info.fallback_reason


@pytest.mark.parametrize("quantization", ["int8", "int4-lm"])
def test_integer_weights_are_refused_where_they_cannot_act(tiny, monkeypatch, quantization):
    with pytest.raises(LoadError, match=f"quantization:{quantization} needs optimize:true"):
        runner_of(tiny, quantization=quantization, optimize=False)
    for family in ("zonos2", "voxcpm1"):
        monkeypatch.setattr(registry, "identify", lambda path, family=family: (registry.FAMILIES[family], path))
        with pytest.raises(LoadError, match=f"quantization:{quantization} needs a VoxCPM2 model"):
            runner_of(tiny, quantization=quantization)


@pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="only Linux lists a process's mappings")
def test_a_large_file_is_mapped_only_while_a_tensor_of_it_lives(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "_LARGE_FILE", 0)
    path = write_adapter(tmp_path, {"a": torch.ones(4), "b": torch.ones(4)}) / "lora_weights.safetensors"
    opened = checkpoint.Checkpoint(path)
    assert opened.take("a", 4).sum() == 4
    assert str(path) not in Path("/proc/self/maps").read_text()
    path.unlink()
    with pytest.raises(LoadError, match="cannot read b"):
        opened.take("b", 4)


@pytest.mark.skipif(not Path("/proc/self/task").exists(), reason="only Linux lists a process's threads")
def test_loading_leaves_no_openmp_workers_to_slow_the_schedulers(tiny, three_threads):
    runner_of(tiny, quantization="auto")
    threads = set(Path("/proc/self/task").iterdir())
    torch.ones(2**20).exp_()
    assert len(set(Path("/proc/self/task").iterdir()) - threads) >= 2  # They had to be started again.
    assert torch.get_num_threads() == 3
