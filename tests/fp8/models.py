"""Small model folders to quantise and to damage, and ways to see what a loaded one computes."""

import json
import shutil
from contextlib import contextmanager

import numpy as np
import torch
from safetensors.torch import load, save_file
from tokenizers import Tokenizer
from tokenizers.models import BPE

from vox8.loading.folder import DEMO_FOLDER
from vox8.models.interface import SegmentRequest, Trace
from vox8.models.registry import AnyLoadOptions, AnySpeechOptions, load_runner

Q_PROJ = "base_lm.layers.0.self_attn.q_proj"
K_PROJ = "base_lm.layers.0.self_attn.k_proj"
DOWN_PROJ = "feat_decoder.estimator.decoder.layers.0.mlp.down_proj"
TINY_FP8_LINEARS = 4 * 7 + 4


def tiny_config():
    config = json.loads((DEMO_FOLDER / "config.json").read_bytes())
    stack = {"hidden_dim": 32, "ffn_dim": 64, "num_heads": 2, "num_layers": 1, "kv_channels": 16}
    lm = config["lm_config"]
    lm.update(hidden_size=32, intermediate_size=64, num_attention_heads=2, num_key_value_heads=1, kv_channels=16)
    lm.update(num_hidden_layers=1, vocab_size=128)
    lm["rope_scaling"].update(long_factor=[1.0] * 8, short_factor=[1.0] * 8)
    config["encoder_config"].update(stack)
    config["dit_config"].update(stack)
    config["audio_vae_config"].update(encoder_dim=2, decoder_dim=64, latent_dim=16)
    config.update(feat_dim=16, scalar_quantization_latent_dim=16, residual_lm_num_layers=1, dtype="float32")
    return config


def upstream_tiny():
    """Upstream's own modules, with seeded random weights that BF16 holds exactly."""
    from voxcpm.model.voxcpm2 import VoxCPM2Model, VoxCPMConfig
    from voxcpm.modules.audiovae import AudioVAEV2

    config = VoxCPMConfig.model_validate(tiny_config())
    torch.manual_seed(0)
    no_tokenizer = type("NoTokenizer", (), {"vocab": {}})
    model = VoxCPM2Model(config, no_tokenizer, AudioVAEV2(config.audio_vae_config), device="cpu")
    return model.bfloat16().float().requires_grad_(False)


def write_folder(folder, tensors, file_name="model.safetensors", metadata=None):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(tiny_config()))
    letters = {"<unk>": 0} | {chr(code): code - 31 for code in range(32, 127)}
    Tokenizer(BPE(letters, [], unk_token="<unk>")).save(str(folder / "tokenizer.json"), pretty=False)
    save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, folder / file_name, metadata)
    return folder


def write_tiny(folder):
    """Laid out as the published model is."""
    model = upstream_tiny()
    main = {name: value.bfloat16() for name, value in model.state_dict().items() if not name.startswith("audio_vae.")}
    write_folder(folder, main)
    torch.save({"state_dict": model.audio_vae.half().state_dict()}, folder / "audiovae.pth")
    return folder


def copy_of(folder, parent):
    return shutil.copytree(folder, parent / folder.name, copy_function=shutil.copyfile)


@contextmanager
def editing(path):
    """The tensors of a safetensors file, or the content of a JSON file, written back afterwards."""
    content = json.loads(path.read_bytes()) if path.suffix == ".json" else load(path.read_bytes())
    yield content
    if path.suffix == ".json":
        path.write_text(json.dumps(content))
    else:
        save_file({name: tensor.contiguous() for name, tensor in content.items()}, path)


def runner_of(model, **options):
    chosen = {"device": "cpu", "slots": 1, "quantization": "none"} | options
    return load_runner(model, AnyLoadOptions().updated(chosen), AnySpeechOptions())


def linear_of(runner, module):
    return next(linear for linear in runner.executor.model.weights.quantizable() if module in linear.modules)


def forced_patches(runner):
    """Three patches after fixed earlier ones, so that two runners differ by their arithmetic alone."""
    values = runner.executor.model.config.patch_values
    teacher = Trace(np.sin(np.arange(3 * values, dtype=np.float32)).reshape(3, values), np.zeros(3, bool))
    return runner.trace(SegmentRequest("Hello world.", 1), teacher).patches


def write_adapter(folder, tensors, alpha=8, rank=4):
    """As upstream's training script saves one."""
    folder.mkdir(parents=True, exist_ok=True)
    save_file(tensors, folder / "lora_weights.safetensors")
    config = {"base_model": "/home/trainer/VoxCPM2", "lora_config": {"enable_lm": True, "r": rank, "alpha": alpha}}
    (folder / "lora_config.json").write_text(json.dumps(config))
    return folder
