"""Choosing a device, among pretended GPUs."""

from types import SimpleNamespace

import pytest
import torch

from vox8.errors import LoadError
from vox8.models.registry import AnyLoadOptions, AnySpeechOptions, load_runner
from vox8.runtime.device import choose_device


@pytest.fixture
def machine(monkeypatch):
    """Each GPU is (compute capability, GB in all, GB used). NVML is torch's own way to it, on the real pynvml."""

    def install(*gpus, nvml=True):
        def properties(index):
            (major, minor), total = divmod(gpus[index][0], 10), gpus[index][1]
            return SimpleNamespace(name=f"GPU{index}", major=major, minor=minor, total_memory=total)

        monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(gpus))
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_70", "sm_86", "sm_90a", "sm_120"])
        monkeypatch.setattr(torch.cuda, "get_device_properties", properties)
        monkeypatch.setattr(torch.cuda, "_get_nvml_device_index", lambda index: index)
        monkeypatch.setattr("pynvml.nvmlInit", (lambda: None) if nvml else lambda: open("/no/libnvidia-ml.so"))  # noqa: PTH123, SIM115
        monkeypatch.setattr("pynvml.nvmlDeviceGetHandleByIndex", lambda index: index)
        monkeypatch.setattr("pynvml.nvmlDeviceGetMemoryInfo", lambda index: SimpleNamespace(used=gpus[index][2]))

    return install


@pytest.mark.parametrize(
    ("gpus", "nvml", "chosen"),
    [
        ([(86, 24, 20), (86, 12, 1)], True, 1),
        ([(86, 12, 1), (86, 24, 20)], False, 1),
        ([(75, 24, 0), (86, 8, 0)], True, 1),
        ([(61, 24, 0), (70, 16, 0)], True, 1),
    ],
)
def test_auto_takes_the_usable_gpu_with_the_most_room(machine, gpus, nvml, chosen):
    machine(*gpus, nvml=nvml)
    assert choose_device("auto") == torch.device("cuda", chosen)


def test_a_pascal_card_gives_the_cpu_with_the_reason_and_is_refused_by_name(machine):
    machine((61, 8, 0))
    info = load_runner("demo", AnyLoadOptions(slots=1), AnySpeechOptions()).info
    assert info.device == "cpu"
    assert "no code for the GPU0 (compute capability 6.1)" in info.fallback_reason
    for name in ("cuda", "cuda:0"):
        with pytest.raises(LoadError, match="no code for the GPU0"):
            choose_device(name)
