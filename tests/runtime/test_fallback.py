"""The ladder of paths, with a pretended card."""

from subprocess import CalledProcessError

import pytest
import torch

from vox8.errors import SynthesisError
from vox8.ops.triton.launch import GpuInfo
from vox8.runtime import fallback
from vox8.runtime.fallback import PLAIN, first_working_path
from vox8.runtime.tolerance import KernelMismatch

CPU = torch.device("cpu")


@pytest.fixture
def climb(monkeypatch):
    def run(capability, *outcomes):
        tried = []

        def build(gpu):
            tried.append((gpu.has_fp8, gpu.has_pdl))
            if isinstance(outcome := outcomes[len(tried) - 1], Exception):
                raise outcome
            return outcome

        monkeypatch.setattr(fallback, "has_bfloat16", lambda _: True)
        monkeypatch.setattr(GpuInfo, "of", lambda _: GpuInfo.named(capability, 28))
        return *first_working_path(CPU, build), tried

    return run


def test_a_path_that_passes_is_taken_with_no_reason(climb):
    assert climb(90, "steps") == ("steps", "Triton kernels", "", [(True, True)])


def test_a_path_that_disagrees_gives_way_to_the_basic_kernels(climb):
    built, path, reason, tried = climb(90, KernelMismatch("the solver differs"), "steps")
    assert (built, path, tried) == ("steps", "basic Triton kernels", [(True, True), (False, False)])
    assert "the solver differs" in reason


@pytest.mark.parametrize(("capability", "attempts"), [(86, 1), (89, 2)])
def test_with_no_kernels_left_the_path_is_plain_and_the_first_reason_is_kept(climb, capability, attempts):
    built, path, reason, tried = climb(capability, RuntimeError("no C\ncompiler"), RuntimeError("again"))
    assert (built, path, len(tried)) == (None, PLAIN, attempts)
    assert reason.endswith("no C compiler")


def test_a_failed_compiler_is_named_without_its_arguments(climb):
    reason = climb(86, CalledProcessError(1, ["gcc", *["-I/a/long/path"] * 40]))[2]
    assert reason == "the tuned path failed: the compiler gcc exited with status 1"


def test_running_out_of_memory_is_not_a_reason_to_fall_back(climb):
    with pytest.raises(SynthesisError):
        climb(90, SynthesisError("out of memory"), "steps")


def test_a_card_without_bfloat16_takes_the_plain_path():
    built, path, reason = first_working_path(CPU, pytest.fail)
    assert (built, path) == (None, PLAIN)
    assert "compute capability 8.0" in reason
