"""From a folder to a runner on the fastest path that gives right audio."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from vox8.models.flow_options import FlowOptions
from vox8.models.interface import RunnerInfo
from vox8.models.voxcpm2 import cpu, selfcheck
from vox8.models.voxcpm2.config import Config
from vox8.models.voxcpm2.executor import Executor
from vox8.models.voxcpm2.model import Model
from vox8.models.voxcpm2.prompt import PromptBuilder
from vox8.models.voxcpm2.read import open_checkpoints, read_model
from vox8.models.voxcpm2.runner import VoxCPM2Runner
from vox8.models.voxcpm2.vocoder import load_vocoder
from vox8.models.voxcpm2.weights import Precision
from vox8.ops.onednn import OneDnnOps
from vox8.runtime.cuda_graph import BucketedGraph, StreamBranch, list_kernels
from vox8.runtime.device import device_name, has_bfloat16
from vox8.runtime.fallback import PLAIN, first_working_path
from vox8.runtime.sizing import default_slots
from vox8.settings import LoadOptions

if TYPE_CHECKING:
    from vox8.ops.triton.launch import GpuInfo


def load(folder: Path, device: torch.device, options: LoadOptions, defaults: FlowOptions) -> VoxCPM2Runner:
    config, precision = Config.read(folder), choose_precision(device, options)
    context, slots = min(options.context, config.max_length), options.slots or default_slots(device)
    prompts, layout = PromptBuilder(folder, config, context), (slots, context, defaults.inference_timesteps)
    executor, path, reason = cpu.load_integer(folder, config, precision, options, prompts, layout)
    if executor is None:
        executor, path, slower = _load_floating(folder, config, precision, options, prompts, layout)
        reason = reason or slower
    info = RunnerInfo(
        family="voxcpm2",
        folder=folder,
        sample_rate=config.audio_vae_config.out_sample_rate,
        step_seconds=config.samples_out_a_patch / config.audio_vae_config.out_sample_rate,
        clip_rate=config.audio_vae_config.sample_rate,
        clip_encoder=executor.model.vocoder.encoder_digest,
        slots=slots,
        device=device_name(device),
        path=path,
        fallback_reason=reason,
    )
    return VoxCPM2Runner(executor, prompts, info)


def choose_precision(device: torch.device, options: LoadOptions) -> Precision:
    fp8 = options.quantization.startswith("fp8") or (options.quantization == "auto" and device.type == "cuda")
    dtype = torch.bfloat16 if has_bfloat16(device) else torch.float32
    vocoder_dtype = torch.float16 if has_bfloat16(device) and options.optimize else torch.float32
    return Precision(device, dtype, vocoder_dtype, fp8, options.quantization != "fp8-lm")


def _load_floating(
    folder: Path,
    config: Config,
    precision: Precision,
    options: LoadOptions,
    prompts: PromptBuilder,
    layout: tuple[int, int, int],
) -> tuple[Executor, str, str]:
    """An executor on FP8, BF16 or float32 weights; its path's name; and why a faster one is not in use."""
    model = read_model(folder, config, precision, options.lora)
    executor, path, reason = _fastest(model, prompts, layout) if options.optimize else (None, PLAIN, "")
    if executor is None:
        # As upstream's. If float16's range is what failed the check, a float16 vocoder would fail here too.
        if precision.vocoder_dtype != torch.float32:
            exact = replace(precision, vocoder_dtype=torch.float32)
            model = replace(model, vocoder=load_vocoder(open_checkpoints(folder)[1], config.audio_vae_config, exact))
        executor = Executor(model, *layout)
    return executor, f"{_describe_weights(model)}, {path}", reason


def _fastest(model: Model, prompts: PromptBuilder, layout: tuple[int, int, int]) -> tuple[Executor | None, str, str]:
    """The executor, unless it is to be the plain one; its path's name; and why a faster one is not in use."""
    if model.device.type == "cpu" and torch.backends.mkldnn.is_available():
        return Executor(replace(model, ops=OneDnnOps(model.ops.dtype)), *layout), "PyTorch with oneDNN", ""

    def checked(gpu: "GpuInfo") -> Executor:
        executor = _tuned_executor(model, gpu, *layout)
        selfcheck.check(executor, model, prompts, layout[2])
        return executor

    executor, path, reason = (
        first_working_path(model.device, checked) if model.device.type == "cuda" else (None, PLAIN, "")
    )
    return executor, f"{path}, CUDA graphs" if executor else path, reason


def _describe_weights(model: Model) -> str:
    linears = list(model.weights.quantizable())
    if any(linear.input_scale is not None for linear in linears):
        return "FP8 weights with static input scales"
    if any(linear.scale is not None for linear in linears):
        return "FP8 weights" if all(linear.scale is not None for linear in linears) else "partly FP8 weights"
    return "BF16 weights" if model.ops.dtype == torch.bfloat16 else "float32 weights"


def _tuned_executor(model: Model, gpu: "GpuInfo", slots: int, context: int, usual_solver_steps: int) -> Executor:
    """An executor on Triton kernels and CUDA graphs, with everything compiled before the first request."""
    from vox8.ops.triton.launch import compile_all
    from vox8.ops.triton.ops import TritonOps

    ops = TritonOps(model.ops.dtype, gpu)
    executor = Executor(replace(model, ops=ops), slots, context, usual_solver_steps)
    compile_all(list_kernels(executor.parts, ops.launch), model.device)
    executor.branch = StreamBranch()
    BucketedGraph.capture([executor.decode_graph, *executor.parts])
    return executor
