import numpy as np
import pytest

from tests.fp8.models import write_tiny
from vox8.audio.encode import FORMATS
from vox8.models.registry import AnyLoadOptions
from vox8.models.voxcpm2.artifact import write_artifact
from vox8.quant.policy import CalibrationSet, ReferenceAudio


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    folder = write_tiny(tmp_path_factory.mktemp("source") / "tiny")
    (folder / "LICENSE").write_text("The terms.")
    (folder / "NOTICE").write_text("The credits.")
    return folder


@pytest.fixture(scope="session")
def calibration_set():
    hum = FORMATS["wav"].encode([np.sin(np.arange(16000, dtype=np.float32) / 20) / 2], 16000)
    return CalibrationSet(["One.", "Two words.", "And three more."], [ReferenceAudio(hum, "A hum.")], max_patches=2)


@pytest.fixture(scope="session")
def artifacts(tiny, calibration_set, tmp_path_factory):
    """The tiny model under each scheme. Copy one before changing it."""
    parent = tmp_path_factory.mktemp("artifacts")
    write_artifact(tiny, parent / "channel", AnyLoadOptions(device="cpu"))
    write_artifact(tiny, parent / "static", AnyLoadOptions(device="cpu"), calibration_set)
    return {scheme: parent / scheme for scheme in ("channel", "static")}
