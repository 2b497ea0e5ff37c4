import pytest

from tests.runtime.driving import demo_clip
from vox8.models.registry import AnyLoadOptions, AnySpeechOptions, load_runner


@pytest.fixture(scope="package")
def runner():
    return load_runner("demo", AnyLoadOptions(device="cpu", slots=4, quantization="none"), AnySpeechOptions())


@pytest.fixture(scope="package")
def clip(runner):
    return runner.encode_clip(demo_clip("woman"))
