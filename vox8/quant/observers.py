"""Ops that watch activations, for calibration. Loading never imports this: torchao takes seconds to start."""

from collections import defaultdict
from dataclasses import dataclass

import torch
from torch import Tensor
from torchao.quantization import MappingType, PerTensor
from torchao.quantization.observer import AffineQuantizedMinMaxObserver

from vox8.errors import LoadError
from vox8.ops.operands import FP8, FP8_MAX, Linear
from vox8.ops.plain import Ops
from vox8.quant.fp8 import SMALLEST_PEAK
from vox8.quant.policy import Saturation

# E4M3 is a floating type with 14 octaves of normal numbers, so an octave to spare costs only the smallest inputs
# some precision, while an input beyond the range is cut.
HEADROOM = 2.0

Modules = tuple[str, ...]  # that read one input


class ObservingOps(Ops):
    """The plain ops, with an observer on the input of each of the `watched` linears."""

    def __init__(self, dtype: torch.dtype, watched: list[Modules]) -> None:
        super().__init__(dtype)
        self._observers = {
            modules: AffineQuantizedMinMaxObserver(
                MappingType.SYMMETRIC, FP8, PerTensor(), eps=SMALLEST_PEAK, scale_dtype=torch.float32
            )
            for modules in watched
        }

    def linear(self, x: Tensor, linear: Linear) -> Tensor:
        if linear.modules in self._observers:
            self._observers[linear.modules](x.float().flatten())
        return super().linear(x, linear)

    def scales(self) -> dict[Modules, float]:
        scales = {}
        for modules, observer in self._observers.items():
            if not (observer.min_val.isfinite() and observer.max_val.isfinite()):
                raise LoadError(f"the model cannot be calibrated: the input of {modules[0]} is not finite")
            scales[modules] = HEADROOM * float(observer.calculate_qparams()[0])
        return scales


@dataclass
class _Tally:
    rows: int = 0
    saturated: Tensor | int = 0  # Tensors stay on the device, so that counting never waits for it.
    peak: Tensor | float = 0.0


class SaturationOps(Ops):
    """The plain ops, counting the input rows that `scales` would cut."""

    def __init__(self, dtype: torch.dtype, scales: dict[Modules, float]) -> None:
        super().__init__(dtype)
        self._scales = scales
        self._tallies: dict[Modules, _Tally] = defaultdict(_Tally)

    def linear(self, x: Tensor, linear: Linear) -> Tensor:
        if linear.modules in self._scales:
            tally = self._tallies[linear.modules]
            peaks = x.abs().amax(-1).float() / (FP8_MAX * self._scales[linear.modules])
            tally.rows += peaks.numel()
            tally.saturated += (peaks > 1).sum()
            tally.peak = peaks.max().clamp_min(tally.peak)
        return super().linear(x, linear)

    def report(self) -> list[Saturation]:
        report = []
        for modules, scale in self._scales.items():
            tally = self._tallies[modules]
            if not torch.as_tensor(tally.peak).isfinite():
                raise LoadError(f"the model cannot be calibrated: the input of {modules[0]} is not finite")
            rows, saturated, peak = tally.rows, int(tally.saturated), round(float(tally.peak), 3)
            report.append(Saturation(modules=[*modules], scale=scale, rows=rows, saturated_rows=saturated, peak=peak))
        return report
