"""From a folder to a runner on the fastest path that gives right audio."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from vox8.errors import LoadError, SynthesisError
from vox8.models.voxcpm2 import selfcheck
from vox8.models.voxcpm2.config import Config
from vox8.models.voxcpm2.model import Model
from vox8.models.voxcpm2.prompt import PromptBuilder
from vox8.models.voxcpm2.read import open_checkpoints, read_model
from vox8.models.voxcpm2.runner import VoxCPM2Runner
from vox8.models.voxcpm2.steps import Steps
from vox8.models.voxcpm2.vocoder import load_vocoder
from vox8.models.voxcpm2.weights import Precision
from vox8.nn.device import choose_device, device_name, has_bfloat16, working_on
from vox8.nn.tuning import PLAIN, first_working_path
from vox8.ops.onednn import OneDnnOps
from vox8.runner import RunnerInfo
from vox8.settings import LoadOptions, SpeechOptions

if TYPE_CHECKING:
    from vox8.ops.triton.launch import Card

log = logging.getLogger(__name__)


def load(folder: Path, options: LoadOptions, defaults: SpeechOptions) -> VoxCPM2Runner:
    config, device = Config.read(folder), choose_device(options.device)
    if options.threads:
        torch.set_num_threads(options.threads)
    context = min(options.context, config.max_length)
    prompts = PromptBuilder(folder, config, context)
    layout = options.slots, context, defaults.inference_timesteps
    try:
        with working_on(device):
            precision = choose_precision(device, options)
            model = read_model(folder, config, precision, options.lora)
            steps, path, reason = _fastest(model, prompts, layout) if options.optimize else (None, PLAIN, "")
            if steps is None:
                # As upstream's. If float16's range is what failed the check, a float16 vocoder would fail here too.
                if precision.vocoder_dtype != torch.float32:
                    exact = replace(precision, vocoder_dtype=torch.float32)
                    model = replace(
                        model, vocoder=load_vocoder(open_checkpoints(folder)[1], config.audio_vae_config, exact)
                    )
                steps = Steps(model, *layout)
            torch.cuda.empty_cache()
    except SynthesisError as error:
        hint = "fewer slots, a shorter context or optimize:false may load"
        raise LoadError(f"cannot load {folder} with {options.slots} slots: {error}; {hint}") from None
    if reason:
        log.warning("using %s, because %s", path, reason)
    info = RunnerInfo(
        family="voxcpm2",
        folder=folder,
        sample_rate=config.audio_vae_config.out_sample_rate,
        clip_rate=config.audio_vae_config.sample_rate,
        clip_encoder=model.vocoder.encoder_digest,
        slots=options.slots,
        device=device_name(device),
        path=f"{_describe_weights(model)}, {path}",
        fallback_reason=reason,
    )
    return VoxCPM2Runner(steps, prompts, info)


def choose_precision(device: torch.device, options: LoadOptions) -> Precision:
    fp8 = options.quantization.startswith("fp8") or (options.quantization == "auto" and device.type == "cuda")
    dtype = torch.bfloat16 if has_bfloat16(device) else torch.float32
    vocoder_dtype = torch.float16 if has_bfloat16(device) and options.optimize else torch.float32
    return Precision(device, dtype, vocoder_dtype, fp8, options.quantization != "fp8-lm")


def _fastest(model: Model, prompts: PromptBuilder, layout: tuple[int, int, int]) -> tuple[Steps | None, str, str]:
    """The steps, unless they are to be plain; their path's name, and why a faster one is not in use."""
    if model.device.type == "cpu" and torch.backends.mkldnn.is_available():
        return Steps(replace(model, ops=OneDnnOps(model.ops.dtype)), *layout), "PyTorch with oneDNN", ""

    def checked(card: "Card") -> Steps:
        from vox8.models.voxcpm2.tuned import tuned_steps

        steps = tuned_steps(model, card, *layout)
        selfcheck.check(steps, model, prompts, layout[2])
        return steps

    steps, path, reason = (
        first_working_path(model.device, checked) if model.device.type == "cuda" else (None, PLAIN, "")
    )
    return steps, f"{path}, CUDA graphs" if steps else path, reason


def _describe_weights(model: Model) -> str:
    linears = list(model.weights.quantizable())
    if any(linear.input_scale is not None for linear in linears):
        return "FP8 weights with static input scales"
    if any(linear.scale is not None for linear in linears):
        return "FP8 weights" if all(linear.scale is not None for linear in linears) else "partly FP8 weights"
    return "BF16 weights" if model.ops.dtype == torch.bfloat16 else "float32 weights"
