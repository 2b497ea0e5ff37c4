"""VoxCPM2 on a GPU without our kernels: the plain ops, in CUDA graphs where they can be captured."""

from dataclasses import fields, is_dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from vox8.errors import LoadError
from vox8.models.batching import PrefillChunk
from vox8.models.interface import SegmentRequest
from vox8.models.voxcpm2 import selfcheck
from vox8.models.voxcpm2.executor import DecodeRow, Executor
from vox8.models.voxcpm2.model import Model
from vox8.models.voxcpm2.prompt import PromptBuilder
from vox8.nn.transformer import Layer
from vox8.ops.operands import Linear
from vox8.ops.plain import CapturableOps, Ops
from vox8.runtime.cuda_graph import BucketedGraph, StreamBranch
from vox8.runtime.device import device_name
from vox8.runtime.tolerance import KernelMismatch, require_close

_CHECKED_CONTEXT = 64


def widen_if_room(model: Model) -> bool:
    """Widens the layers' FP8 weights in place, if that takes at most half of the free memory. Else each GEMM does."""
    dtype, narrow = model.ops.dtype, [linear for linear in model.weights.quantizable() if linear.scale is not None]
    growth = sum(linear.weight.numel() * dtype.itemsize - linear.weight.nbytes for linear in narrow)
    del narrow
    torch.cuda.empty_cache()
    if not 0 < 2 * growth <= torch.cuda.mem_get_info(model.device)[0]:
        return False

    def widened(part: Any) -> Any:
        if not isinstance(part, Linear) or part.scale is None:
            return part
        return replace(part, weight=(part.weight.float() * part.scale[:, None]).to(dtype), scale=None)

    for stack in model.weights.stacks:
        for index, layer in enumerate(stack.layers):
            stack.layers[index] = Layer(*map(widened, layer))
    return True


def captured_executor(model: Model, prompts: PromptBuilder, slots: int, context: int, solver_steps: int) -> Executor:
    """Decode steps are graphs, and prefills stay eager. Raises `KernelMismatch`."""
    ops = CapturableOps(model.ops.dtype, context, model.device)
    executor = Executor(replace(model, ops=ops), slots, context, solver_steps)
    parts = [executor.solver_step, executor.commit_patch]
    for part in parts:
        for size in part.sizes:
            part(size)  # cuBLAS sets itself up for a shape on first use, which a capture forbids.
    executor.branch = StreamBranch()
    BucketedGraph.capture([executor.decode_graph, *parts])
    selfcheck.check(executor, model, prompts, solver_steps)
    return executor


def check_against_cpu(model: Model, prompts: PromptBuilder) -> None:
    """For ROCm and Apple GPUs, where PyTorch's own ops are in doubt. A layer of each stack stands for all of them."""
    tested = replace(model, weights=model.weights.first_layers())
    prompt, tolerances = prompts.build(SegmentRequest("Hello", 0)), selfcheck.Tolerances()
    noise = np.random.default_rng(0).standard_normal(model.config.patch_values, np.float32)
    results = []
    for each in (tested, replace(_on_cpu(tested), ops=Ops(torch.float32))):
        executor = Executor(each, 1, _CHECKED_CONTEXT, 10)
        row = DecodeRow(0, len(prompt.tokens), noise, 2.0, each.schedule.runs["euler", 10])
        executor.prefill([PrefillChunk(0, prompt, range(len(prompt.tokens)))])
        executor.solver_step(executor.load_rows([row]))
        move = executor.latents(1).cpu().flatten() - torch.from_numpy(noise)
        executor.commit_patch(executor.load_rows([row]))
        results.append((move, executor.state.flow_context[0].cpu(), executor.results(1)[:, :-1].cpu()))
    stages = {"the solver": tolerances.velocity, "a decode step": tolerances.lms, "the vocoder": tolerances.vocoder}
    try:
        for (stage, tolerance), got, wanted in zip(stages.items(), *results, strict=True):
            require_close(stage, got, wanted, tolerance)
    except KernelMismatch as error:
        raise LoadError(
            f"{device_name(model.device)} does not agree with the CPU, so use device:cpu: {error}"
        ) from None


def _on_cpu(part: Any) -> Any:
    """A copy of nested dataclasses, tuples and lists, with their tensors on the CPU and BF16 matrices in float32."""
    if isinstance(part, Linear) and part.weight.dtype == torch.bfloat16:
        part = replace(part, weight=part.weight.cpu().float())
    if isinstance(part, torch.device):
        return torch.device("cpu")
    if isinstance(part, Tensor):
        return part.cpu()
    if is_dataclass(part) and not isinstance(part, type):
        return replace(part, **{field.name: _on_cpu(getattr(part, field.name)) for field in fields(part)})
    if isinstance(part, tuple | list):
        return getattr(part, "_make", type(part))(map(_on_cpu, part))
    return part
