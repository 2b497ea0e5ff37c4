"""From a folder to a runner on the fastest path that gives right audio."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from vox8.models.flow_options import FlowOptions
from vox8.models.interface import RunnerInfo
from vox8.models.voxcpm2 import cpu, plain_gpu, selfcheck
from vox8.models.voxcpm2.config import Config
from vox8.models.voxcpm2.executor import Executor
from vox8.models.voxcpm2.model import Model
from vox8.models.voxcpm2.prompt import PromptBuilder
from vox8.models.voxcpm2.read import open_checkpoints, read_model
from vox8.models.voxcpm2.runner import VoxCPM2Runner
from vox8.models.voxcpm2.vocoder import load_vocoder
from vox8.models.voxcpm2.weights import Precision
from vox8.ops.onednn import OneDnnOps
from vox8.ops.plain import CapturableOps
from vox8.runtime.cuda_graph import BucketedGraph, StreamBranch, list_kernels
from vox8.runtime.device import device_name, has_bfloat16
from vox8.runtime.fallback import PLAIN, attempt, first_working_path
from vox8.runtime.sizing import default_slots
from vox8.settings import LoadOptions
from vox8.system.files import data_folder

if TYPE_CHECKING:
    from vox8.ops.triton.launch import GpuInfo
    from vox8.ops.triton.tiles import Tiles

log = logging.getLogger(__name__)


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
    device, weights, reason = model.device, _describe_weights(model), ""

    if options.optimize and device.type == "cpu" and torch.backends.mkldnn.is_available():
        return Executor(replace(model, ops=OneDnnOps(model.ops.dtype)), *layout), f"{weights}, PyTorch with oneDNN", ""
    if options.optimize and device.type == "cuda":
        built, path, reason = first_working_path(device, lambda gpu: _on_kernels(model, gpu, options, prompts, layout))
        if built:
            return built[0], f"{weights}, {path}{built[1]}, CUDA graphs", reason

    # As upstream's. If float16's range is what failed the check, a float16 vocoder would fail here too.
    if precision.vocoder_dtype != torch.float32:
        exact = replace(precision, vocoder_dtype=torch.float32)
        model = replace(model, vocoder=load_vocoder(open_checkpoints(folder)[1], config.audio_vae_config, exact))
    if options.quantization == "auto" and device.type == "cuda" and plain_gpu.widen_if_room(model):
        weights += " held in BF16" if model.ops.dtype == torch.bfloat16 else " held in float32"
    if device.type == "mps" or (device.type == "cuda" and torch.version.hip):
        plain_gpu.check_against_cpu(model, prompts)
    if options.optimize and device.type == "cuda":
        executor, failure = attempt(device, lambda: plain_gpu.captured_executor(model, prompts, *layout))
        if executor:
            return executor, f"{weights}, {PLAIN}, CUDA graphs", reason
        reason += f", and CUDA graphs failed: {failure}"
    if device.type != "cpu":  # Reading positions on the host would wait for the GPU in every layer.
        model = replace(model, ops=CapturableOps(model.ops.dtype, layout[1], device))
    return Executor(model, *layout), f"{weights}, {PLAIN}", reason


def _describe_weights(model: Model) -> str:
    linears = list(model.weights.quantizable())
    if any(linear.input_scale is not None for linear in linears):
        return "FP8 weights with static input scales"
    if any(linear.scale is not None for linear in linears):
        return "FP8 weights" if all(linear.scale is not None for linear in linears) else "partly FP8 weights"
    return "BF16 weights" if model.ops.dtype == torch.bfloat16 else "float32 weights"


def _on_kernels(
    model: Model, gpu: "GpuInfo", options: LoadOptions, prompts: PromptBuilder, layout: tuple[int, int, int]
) -> tuple[Executor, str]:
    """With the tiles that `vox8 tune` found, if there are some and they work; and a note for the path's name if so."""
    from vox8.ops.triton.tile_file import read_tiles, tile_file_name

    name = tile_file_name(device_name(model.device), gpu)
    if tiles := read_tiles(filter(None, [options.models_dir, data_folder()]), name):
        executor, failure = attempt(model.device, lambda: tuned_executor(model, gpu, prompts, layout, tiles))
        if executor:
            return executor, " tuned on this card"
        log.warning("cannot use the tiles in %s, so run `vox8 tune` again: %s", name, failure)
    return tuned_executor(model, gpu, prompts, layout, {}), ""


def tuned_executor(
    model: Model, gpu: "GpuInfo", prompts: PromptBuilder, layout: tuple[int, int, int], tiles: "Tiles"
) -> Executor:
    """An executor on Triton kernels and CUDA graphs, compiled and checked before the first request."""
    from vox8.ops.triton.launch import compile_all
    from vox8.ops.triton.ops import TritonOps

    ops = TritonOps(model.ops.dtype, gpu, tiles)
    executor = Executor(replace(model, ops=ops), *layout)
    compile_all(list_kernels(executor.parts, ops.launch), model.device)
    executor.branch = StreamBranch()
    BucketedGraph.capture([executor.decode_graph, *executor.parts])
    selfcheck.check(executor, model, prompts, layout[2])
    return executor
