"""From a backbone's file to a runner on the fastest path that gives right audio."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import torch

from vox8.models.interface import SPEAKER_VECTOR, RunnerInfo
from vox8.models.zonos2 import FAMILY, files, selfcheck
from vox8.models.zonos2.config import SAMPLE_RATE
from vox8.models.zonos2.dac import Dac, read_dac
from vox8.models.zonos2.executor import Executor
from vox8.models.zonos2.model import Model
from vox8.models.zonos2.options import STEP_SECONDS, Zonos2LoadOptions
from vox8.models.zonos2.runner import Zonos2Runner
from vox8.models.zonos2.sources import WeightSource, open_source
from vox8.models.zonos2.speaker import CLIP_RATE, SpeakerEncoder, read_speaker_encoder
from vox8.models.zonos2.weights import Precision, read_weights
from vox8.nn.experts import ExpertCache
from vox8.ops.moe import MoeOps
from vox8.runtime.cuda_graph import BucketedGraph, list_kernels
from vox8.runtime.device import device_name, has_bfloat16
from vox8.runtime.fallback import PLAIN, first_working_path
from vox8.settings import SpeechOptions

if TYPE_CHECKING:
    from vox8.ops.triton.launch import GpuInfo


def load(backbone: Path, device: torch.device, options: Zonos2LoadOptions, defaults: SpeechOptions) -> Zonos2Runner:
    source, folder = open_source(backbone), backbone.parent
    codec = read_dac(files.find_companion(folder, files.CODEC), device)
    encoder = read_speaker_encoder(files.find_companion(folder, files.SPEAKER_ENCODER), device)
    return build_runner(read_model(source, options, device), codec, encoder, folder, options)


def read_model(
    source: WeightSource, options: Zonos2LoadOptions, device: torch.device, dtype: torch.dtype | None = None
) -> Model:
    dtype = dtype or (torch.bfloat16 if has_bfloat16(device) else torch.float32)
    home = torch.device("cpu") if options.expert_cache else device
    weights = read_weights(
        source, Precision(device, dtype, dtype if options.quantization == "none" else torch.int8, home)
    )
    cache = None
    if options.expert_cache and weights.moe_layers:
        cache = ExpertCache([mixture.experts for mixture in weights.moe_layers], options.expert_cache, device)
    return Model(source.config, weights, MoeOps(dtype), cache)


def build_runner(
    model: Model, codec: Dac, encoder: SpeakerEncoder, folder: Path, options: Zonos2LoadOptions
) -> Zonos2Runner:
    context = min(options.context, model.config.max_length)

    def checked(gpu: "GpuInfo") -> Executor:
        executor = _tuned_executor(model, codec, gpu, options.slots, context)
        selfcheck.check(executor, codec)
        return executor

    tuned, path, reason = None, PLAIN, ""
    if options.optimize and model.device.type == "cuda":
        tuned, path, reason = first_working_path(model.device, checked)
    executor = tuned or Executor(model, codec, options.slots, context)
    weights = "BF16 weights" if model.ops.dtype == torch.bfloat16 else "float32 weights"
    experts = "" if options.quantization == "none" else "8-bit experts"
    manner = "an expert cache" if model.expert_cache else "CUDA graphs" if tuned else ""
    info = RunnerInfo(
        family="zonos2",
        folder=folder,
        sample_rate=SAMPLE_RATE,
        step_seconds=STEP_SECONDS,
        clip_rate=CLIP_RATE,
        clip_encoder=SPEAKER_VECTOR,
        slots=options.slots,
        device=device_name(model.device),
        path=", ".join(filter(None, (weights, experts, path, manner))),
        fallback_reason=reason,
        clone_modes=("reference",),
        takes_style=FAMILY.takes_style,
        segment_seconds=FAMILY.segment_seconds,
    )
    return Zonos2Runner(executor, encoder, info)


def _tuned_executor(model: Model, codec: Dac, gpu: "GpuInfo", slots: int, context: int) -> Executor:
    """An executor on Triton kernels and CUDA graphs, with everything compiled before the first request."""
    from vox8.ops.triton.launch import compile_all
    from vox8.ops.triton.moe_ops import TritonMoeOps
    from vox8.ops.triton.snake import snake

    ops = TritonMoeOps(model.ops.dtype, gpu)
    executor = Executor(
        replace(model, ops=ops), codec.with_snake(partial(snake, ops.launch)), slots, context, padded=True
    )
    compile_all(list_kernels([executor.decode_graph, executor.prefill_graph], ops.launch), model.device)
    for size in executor.vocode.sizes:  # cuDNN chooses its kernels on a first run, which cannot be captured.
        executor.vocode(size)
    BucketedGraph.capture([executor.vocode], priority=0)
    executor.codec_stream = torch.cuda.Stream()
    if not model.expert_cache:  # That has the host look at each layer's choices, which no graph can wait for.
        BucketedGraph.capture([executor.decode_graph, executor.prefill_graph])
    return executor
