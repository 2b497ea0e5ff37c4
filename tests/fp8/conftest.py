import numpy as np
import pytest

from tests.fp8.models import write_tiny
from vox8.audio.encode import FORMATS
from vox8.models.voxcpm2.artifact import write_artifact
from vox8.quant.material import Clip, Material
from vox8.settings import LoadOptions


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    folder = write_tiny(tmp_path_factory.mktemp("source") / "tiny")
    (folder / "LICENSE").write_text("The terms.")
    (folder / "NOTICE").write_text("The credits.")
    return folder


@pytest.fixture(scope="session")
def material():
    hum = FORMATS["wav"].encode([np.sin(np.arange(16000, dtype=np.float32) / 20) / 2], 16000)
    return Material(["One.", "Two words.", "And three more."], [Clip(hum, "A hum.")], max_patches=2)


@pytest.fixture(scope="session")
def artifacts(tiny, material, tmp_path_factory):
    """The tiny model under each scheme. Copy one before changing it."""
    parent = tmp_path_factory.mktemp("artifacts")
    write_artifact(tiny, parent / "channel", LoadOptions(device="cpu"))
    write_artifact(tiny, parent / "static", LoadOptions(device="cpu"), material)
    return {scheme: parent / scheme for scheme in ("channel", "static")}
