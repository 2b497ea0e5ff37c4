"""From a folder to a runner on the fastest path that gives right audio."""

from pathlib import Path

import torch

from vox8.models.voxcpm2.config import Config
from vox8.models.voxcpm2.prompt import PromptBuilder
from vox8.models.voxcpm2.read import read_model
from vox8.models.voxcpm2.runner import VoxCPM2Runner
from vox8.models.voxcpm2.steps import Steps
from vox8.models.voxcpm2.weights import Precision
from vox8.nn.device import choose_device, device_name
from vox8.runner import RunnerInfo
from vox8.settings import LoadOptions, SpeechOptions


def load(folder: Path, options: LoadOptions, defaults: SpeechOptions) -> VoxCPM2Runner:
    config, device = Config.read(folder), choose_device(options.device)
    context = min(options.context, config.max_length)
    prompts = PromptBuilder(folder, config, context)
    precision = choose_precision(device, options.quantization)
    steps = Steps(
        read_model(folder, config, precision, options.lora), options.slots, context, defaults.inference_timesteps
    )
    vocoder = config.audio_vae_config
    info = RunnerInfo(
        "voxcpm2",
        folder,
        vocoder.out_sample_rate,
        vocoder.sample_rate,
        steps.model.vocoder.encoder_digest,
        options.slots,
        device_name(device),
        "float32, plain PyTorch",
    )
    return VoxCPM2Runner(steps, prompts, info)


def choose_precision(device: torch.device, quantization: str) -> Precision:
    if device.type == "cpu":
        return Precision(device, torch.float32, torch.float32, quantization == "fp8")
    return Precision(device, torch.bfloat16, torch.float16, quantization != "none")
