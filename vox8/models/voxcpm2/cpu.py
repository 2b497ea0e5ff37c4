"""VoxCPM2 on a CPU with integer weights: rounding them as they are read, and the check at load."""

import gc
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from vox8.errors import LoadError
from vox8.models.voxcpm2 import selfcheck
from vox8.models.voxcpm2.config import Config
from vox8.models.voxcpm2.executor import Executor
from vox8.models.voxcpm2.model import Model
from vox8.models.voxcpm2.prompt import PromptBuilder
from vox8.models.voxcpm2.read import read_model
from vox8.models.voxcpm2.weights import Precision
from vox8.nn.convolutions import ConvolutionChain
from vox8.ops.cpu import CpuOps
from vox8.ops.cpu_gemm import int8_library
from vox8.ops.onednn import OneDnnOps
from vox8.ops.operands import Linear
from vox8.quant.integer import IntegerWeight, round_weight
from vox8.runtime.fallback import attempt
from vox8.settings import LoadOptions
from vox8.system.heap import trim_heap

_CHECKED_SLOTS = 2
_passed: set[tuple[str, int, int]] = set()  # the config, bits and threads that this process has checked


def load_integer(
    folder: Path,
    config: Config,
    precision: Precision,
    options: LoadOptions,
    prompts: PromptBuilder,
    layout: tuple[int, int, int],
) -> tuple[Executor | None, str, str]:
    """The executor, if the options ask for integer weights and they work; its path's name; and why they did not."""
    possible = precision.device.type == "cpu" and options.optimize
    if options.quantization.startswith("int") and not possible:
        needed = "optimize:true" if precision.device.type == "cpu" else "device:cpu"
        raise LoadError(f"quantization:{options.quantization} needs {needed}")
    if not possible or options.quantization not in ("auto", "int8", "int4-lm"):
        return None, "", ""
    if not torch.backends.mkldnn.is_available():
        return None, "", f"8-bit weights need oneDNN, which this build of torch {torch.__version__} lacks"
    built, failure = attempt(
        precision.device,
        lambda: (int8_library().library, _read_checked(folder, config, precision, options, prompts, layout)),
        fatal=(LoadError, MemoryError),
    )
    if built is None:
        return None, "", f"the 8-bit path failed: {failure}"
    library, model = built
    executor = Executor(model, *layout)
    trim_heap()
    weights = "8-bit weights, 4-bit LMs" if options.quantization == "int4-lm" else "8-bit weights"
    return executor, f"{weights}, PyTorch with {library}", ""


def _read_checked(
    folder: Path,
    config: Config,
    precision: Precision,
    options: LoadOptions,
    prompts: PromptBuilder,
    layout: tuple[int, int, int],
) -> Model:
    rounder = _Rounder(4 if options.quantization == "int4-lm" else 8)
    model = _on_cpu_ops(read_model(folder, config, precision, options.lora, rounder))
    # Which kernels run depends on shapes and threads alone, so a model that is loaded again is not checked again.
    if (key := (config.model_dump_json(), rounder.lm_bits, torch.get_num_threads())) not in _passed:
        _check(model, rounder, prompts, layout)
        _passed.add(key)
        gc.collect()  # Executors are cycles, and the reference's holds 0.5 GB.
    return model


class _Rounder:
    """Rounds and packs each linear as it is read. It keeps the first layers' codes, for the check."""

    def __init__(self, lm_bits: int) -> None:
        self.lm_bits = lm_bits
        self._first_layers: dict[tuple[str, ...], IntegerWeight] = {}

    def __call__(self, weights: dict[str, Tensor]) -> Linear:
        modules = tuple(weights)
        bits = self.lm_bits if modules[0].startswith(("base_lm.", "residual_lm.")) else 8
        rounded = round_weight(list(weights.values()), bits)
        if ".layers.0." in modules[0]:
            self._first_layers[modules] = rounded
        return replace(rounded.pack(), modules=modules)

    def widened(self, linear: Linear) -> Linear:
        return Linear(self._first_layers.pop(linear.modules).real(), modules=linear.modules)


def _on_cpu_ops(model: Model) -> Model:
    """With float64 projections, and the vocoder's weights column-major, which oneDNN reads without a copy."""

    def transposed(linear: Linear) -> Linear:
        return replace(linear, weight=linear.weight.T.contiguous().T)

    def chain(plain: ConvolutionChain) -> ConvolutionChain:
        stages = [replace(stage, project=stage.project and transposed(stage.project)) for stage in plain.stages]
        return replace(plain, stages=stages)

    projections: dict[str, Any] = {
        name: replace(part, weight=part.weight.double())
        for name, part in vars(model.weights).items()
        if isinstance(part, Linear)
    }
    vocoder = replace(model.vocoder, decoder=chain(model.vocoder.decoder), encoder=chain(model.vocoder.encoder))
    return replace(model, weights=replace(model.weights, **projections), vocoder=vocoder, ops=CpuOps(model.ops.dtype))


def _check(model: Model, rounder: _Rounder, prompts: PromptBuilder, layout: tuple[int, int, int]) -> None:
    """Checks each stack's first layer against float32. The others run the same kernels, and would take a minute."""
    slots, context, solver_steps = layout
    tuned = Executor(
        replace(model, weights=model.weights.first_layers()), min(slots, _CHECKED_SLOTS), context, solver_steps
    )
    reference = replace(model, weights=model.weights.first_layers(rounder.widened), ops=OneDnnOps(model.ops.dtype))
    selfcheck.check(tuned, reference, prompts, solver_steps)
