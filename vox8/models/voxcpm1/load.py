"""From a VoxCPM 1.x folder to a runner. The package's own loader would let a wrong checkpoint through."""

import hashlib
from pathlib import Path
from typing import Any

import torch
from transformers import LlamaTokenizerFast

from vox8.errors import LoadError
from vox8.loading.checkpoint import Checkpoint
from vox8.loading.folder import read_config
from vox8.models.interface import RunnerInfo
from vox8.models.voxcpm1 import FAMILY
from vox8.models.voxcpm1.runner import VoxCPM1Runner
from vox8.runtime.device import device_name
from vox8.settings import LoadOptions, SpeechOptions


def load(folder: Path, device: torch.device, options: LoadOptions, defaults: SpeechOptions) -> VoxCPM1Runner:
    model = _build(folder, device, options.context)
    main = Checkpoint.find(folder, "model.safetensors", "pytorch_model.bin")
    vocoder = Checkpoint.find(folder, "audiovae.safetensors", "audiovae.pth")
    encoder = hashlib.sha256(b"voxcpm1")
    for name, tensor in model.state_dict().items():
        source = vocoder if name.startswith("audio_vae.") else main
        tensor.copy_(source.take(name.removeprefix("audio_vae."), *tensor.shape))
        if name.startswith("audio_vae.encoder."):
            encoder.update(tensor.numpy().tobytes())
    main.finish()
    vocoder.finish()
    model.to(device).eval()
    info = RunnerInfo(
        family="voxcpm1",
        folder=folder,
        sample_rate=model.sample_rate,
        step_seconds=model.patch_size * model.chunk_size / model.sample_rate,
        clip_rate=model.sample_rate,
        clip_encoder=encoder.hexdigest(),
        slots=1,  # The package keeps one request's cache inside the model.
        device=device_name(device),
        path=f"{model.config.dtype}, the voxcpm package",
        fallback_reason="only VoxCPM2 has a tuned path" if options.optimize and device.type == "cuda" else "",
        clone_modes=("continuation",),
        takes_style=FAMILY.takes_style,
    )
    return VoxCPM1Runner(model, info)


def _build(folder: Path, device: torch.device, context: int) -> Any:
    """The package's model with random weights, on the CPU, in their final dtypes."""
    try:
        from voxcpm.model import voxcpm
    except ImportError as error:
        raise LoadError(
            f"VoxCPM 1.x needs {error.name}: pip install einops librosa && pip install --no-deps voxcpm==2.0.3"
        ) from None
    voxcpm.tqdm = iter  # It would draw a progress bar in the log for every segment.
    try:
        config = voxcpm.VoxCPMConfig.model_validate(read_config(folder))
        tokenizer = LlamaTokenizerFast.from_pretrained(folder)
    except Exception as error:  # tokenizers raises nothing narrower
        raise LoadError(f"{folder} is not a VoxCPM 1.x model: {' '.join(str(error).split()):.400}") from None
    config.max_length = min(config.max_length, context)
    if device.type == "cpu":
        config.dtype = "float32"
    model = voxcpm.VoxCPMModel(config, tokenizer, voxcpm.AudioVAE(config.audio_vae_config), device=str(device))
    model.to(voxcpm.get_dtype(config.dtype)).audio_vae.float()
    return model
