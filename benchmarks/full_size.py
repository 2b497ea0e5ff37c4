"""Random weights of the published size and layout. Dense timing does not depend on their values."""

import json
import shutil
from pathlib import Path
from types import SimpleNamespace

import torch
from safetensors.torch import save_file

from vox8.loading.folder import DEMO_FOLDER

PUBLISHED_CONFIG = Path(__file__).with_name("published_config.json")  # of openbmb/VoxCPM2


def write_random_model(folder: Path, layers: int | None = None, outliers: bool = False) -> Path:
    """The stop head never fires. `layers` makes every stack that shallow, at full width."""
    from voxcpm.model.voxcpm2 import VoxCPM2Model, VoxCPMConfig
    from voxcpm.modules.audiovae import AudioVAEV2

    settings = json.loads(PUBLISHED_CONFIG.read_text())
    if layers:
        settings["lm_config"] |= {"num_hidden_layers": layers, "vocab_size": 2048}
        settings["residual_lm_num_layers"] = layers
        settings["encoder_config"]["num_layers"] = settings["dit_config"]["num_layers"] = layers
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(settings))
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(DEMO_FOLDER / name, folder / name)

    torch.manual_seed(0)
    config, device = VoxCPMConfig(**settings), "cuda" if torch.cuda.is_available() else "cpu"
    vocoder = AudioVAEV2(config.audio_vae_config)
    torch.save({"state_dict": vocoder.state_dict()}, folder / "audiovae.pth")
    with torch.device(device):
        built = VoxCPM2Model(config, SimpleNamespace(vocab={}), vocoder, device=device).state_dict()
    tensors = {name: values.bfloat16().cpu() for name, values in built.items() if not name.startswith("audio_vae.")}
    tensors["stop_head.weight"].zero_()
    if outliers:
        _plant_outliers(tensors)
    save_file(tensors, folder / "model.safetensors")
    return folder


def _plant_outliers(tensors: dict[str, torch.Tensor]) -> None:
    """What is reported of the published DiT: a channel at 8,576, and first-layer inputs 400 times the median.

    Its later norms are given the gains that a trained model would need to see past that channel.
    """
    dit = "feat_decoder.estimator"
    for name, values in tensors.items():
        if name.startswith(f"{dit}.decoder") and name.endswith("norm.weight"):
            values.mul_(8576 / len(values) ** 0.5)[7] = 0.1
    tensors[f"{dit}.in_proj.bias"][7] = tensors[f"{dit}.cond_proj.bias"][7] = 8576
    for name in ("lm_to_dit_proj", "res_to_dit_proj", f"{dit}.time_mlp.linear_2"):
        tensors[f"{name}.bias"][7] = 8576
    first = f"{dit}.decoder.layers.0"
    tensors[f"{first}.input_layernorm.weight"][100] *= 400
    for projection in "qkv":
        tensors[f"{first}.self_attn.{projection}_proj.weight"][:, 100] /= 40
