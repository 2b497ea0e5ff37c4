import pytest

from tests.zonos2 import rig
from vox8.engine.engine import Engine
from vox8.models.registry import AnyLoadOptions, AnySpeechOptions, load_runner


@pytest.fixture(scope="session")
def dac():
    return rig.random_dac()


@pytest.fixture(scope="session")
def ecapa():
    return rig.random_ecapa()


@pytest.fixture(scope="session")
def gguf_folder(tmp_path_factory, dac, ecapa):
    folder = tmp_path_factory.mktemp("zonos2-gguf")
    rig.write_gguf(folder / "zonos2-f32.gguf", "zonos2", rig.BACKBONE_KEYS, rig.backbone_tensors())
    rig.write_dac_gguf(dac, folder / "dac.gguf")
    rig.write_ecapa_gguf(ecapa, folder / "spk-encoder.gguf")
    return folder


@pytest.fixture(scope="session")
def native_folder(tmp_path_factory, dac, ecapa):
    folder = tmp_path_factory.mktemp("zonos2-native")
    for name in ("model.safetensors", "params.json"):
        (folder / name).symlink_to(rig.VECTORS / name)
    rig.write_module(dac, folder / "dac_44khz")
    rig.write_module(ecapa, folder / "speaker_encoder")
    return folder


@pytest.fixture(scope="session")
def runners(gguf_folder, native_folder):
    options = AnyLoadOptions(device="cpu", quantization="none", slots=6)
    folders = {"gguf": gguf_folder, "native": native_folder}
    return {name: load_runner(folder, options, AnySpeechOptions()) for name, folder in folders.items()}


@pytest.fixture(params=["gguf", "native"])
def runner(request, runners):
    return runners[request.param]


@pytest.fixture(scope="session")
def zonos(gguf_folder, tmp_path_factory):
    with Engine(gguf_folder, device="cpu", voices_dir=tmp_path_factory.mktemp("voices"), max_steps=2) as engine:
        yield engine
