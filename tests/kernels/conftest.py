"""Kernels run on the GPU if there is one, and else in Triton's interpreter (see `tests/test_kernels.py`)."""

import os
from dataclasses import replace

import pytest
import torch

from vox8.ops.operands import FP8

INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
collect_ignore_glob = [] if INTERPRETED or torch.cuda.is_available() else ["test_*.py"]


@pytest.fixture(autouse=True)
def seeded_on_the_device():
    torch.manual_seed(0)
    with torch.device("cpu" if INTERPRETED else "cuda"):
        yield


@pytest.fixture(autouse=True)
def fp8_as_the_hardware_has_it(monkeypatch):
    """The interpreter's own casts get subnormals, carries and saturation wrong."""
    import triton.language as tl
    from triton.runtime import interpreter

    floats, convert = {tl.float32: torch.float32, tl.float16: torch.float16}, interpreter._convert_float

    def exact(values, source, target, rounding):
        if target == tl.float8e4nv:
            return torch.tensor(values).view(floats[source]).clamp(-448, 448).to(FP8).view(torch.uint8).numpy()
        if source == tl.float8e4nv:
            return torch.tensor(values).view(FP8).to(floats[target]).numpy()
        return convert(values, source, target, rounding)

    monkeypatch.setattr(interpreter, "_convert_float", exact)


@pytest.fixture
def dtype():
    return torch.float16 if INTERPRETED else torch.bfloat16  # The interpreter cannot compute in BF16.


@pytest.fixture
def gpu():
    from vox8.ops.triton.launch import GpuInfo

    return GpuInfo(0, 4, has_fp8=True, has_pdl=False) if INTERPRETED else GpuInfo.of(torch.device("cuda"))


@pytest.fixture
def kernels(dtype, gpu):
    from vox8.ops.triton.ops import TritonOps

    return TritonOps(dtype, gpu)


@pytest.fixture
def unpacking(dtype, gpu):
    """The path of RTX 30 cards."""
    from vox8.ops.triton.ops import TritonOps

    return TritonOps(dtype, replace(gpu, has_fp8=False, has_pdl=False))


@pytest.fixture
def plain():
    from vox8.ops.plain import Ops

    return Ops(torch.float32)
