import pytest

from tests.runtime.driving import demo_clip
from vox8.models import load_runner
from vox8.settings import LoadOptions, SpeechOptions


@pytest.fixture(scope="package")
def runner():
    return load_runner("demo", LoadOptions(device="cpu", slots=4), SpeechOptions())


@pytest.fixture(scope="package")
def clip(runner):
    return runner.encode_clip(demo_clip("woman"))
