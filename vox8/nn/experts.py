"""Holding a model's experts: rounded to 8 bits, and either all on the device or the busy ones only."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from vox8.ops.moe import Experts, ExpertWeights
from vox8.runtime.device import upload

_FADE = 0.995  # of every expert's count, each time that the first layer runs


def stack_experts(
    pieces: Sequence[Tensor], dtype: torch.dtype, device: torch.device, home: torch.device | None = None
) -> ExpertWeights:
    """Joins [experts, out, in] pieces along `out`, an expert at a time. As int8, each output has a scale.

    The rounding is done on `device`, and the result is kept there or at `home`.
    """
    shape, home = (len(pieces[0]), sum(piece.shape[1] for piece in pieces), pieces[0].shape[2]), home or device
    weight = torch.empty(shape, dtype=dtype, device=home, pin_memory=home != device)
    scale = torch.empty(shape[:2], device=home, pin_memory=home != device) if dtype == torch.int8 else None
    for index in range(shape[0]):
        matrix = torch.cat([piece[index].to(device) for piece in pieces]).float()
        if scale is not None:
            steps = matrix.abs().amax(1).clamp_min(1e-12) / 127
            scale[index], matrix = steps, (matrix / steps[:, None]).round_()
        weight[index] = matrix.to(dtype)
    return ExpertWeights(weight, scale)


class ExpertCache:
    """An LFU cache on the device for experts that lie in host memory."""

    def __init__(self, layers: Sequence[Experts], size: int, device: torch.device) -> None:
        first = layers[0]
        size = min(max(size, first.total), len(layers) * first.total)  # A prompt may need all of one layer.
        gate_up, down = (
            ExpertWeights._make(
                None if part is None else part.new_zeros((size, *part.shape[1:]), device=device) for part in stack
            )
            for stack in (first.gate_up, first.down)
        )
        self._table = torch.zeros(first.total, dtype=torch.int32, device=device)
        self._layers, self._held = layers, Experts(first.total, gate_up, down, self._table)
        self._places = np.full((len(layers), first.total), -1, np.int32)
        self._uses = np.zeros(self._places.shape)
        self._filled, self._size = 0, size
        self.fetches = 0

    def holding(self, layer: int, chosen: Tensor) -> Experts:
        """Waits for `chosen`, and brings in those that are missing. The result lasts until the next call."""
        wanted = np.unique(chosen.cpu().numpy())
        if layer == 0:
            self._uses *= _FADE
        self._uses[layer, wanted] += 1
        for expert in wanted[self._places[layer, wanted] < 0]:
            place = self._places[layer, expert] = self._vacate(layer, wanted)
            for target, source in zip(_tensors(self._held), _tensors(self._layers[layer]), strict=True):
                target[place].copy_(source[expert], non_blocking=True)
            self.fetches += 1
        upload(self._table, self._places[layer])
        return self._held

    def _vacate(self, layer: int, spared: np.ndarray) -> int:
        if self._filled < self._size:
            self._filled += 1
            return self._filled - 1
        uses = np.where(self._places < 0, np.inf, self._uses)
        uses[layer, spared] = np.inf
        idlest = uses.argmin()
        place, self._places.flat[idlest] = self._places.flat[idlest], -1
        return int(place)


def _tensors(experts: Experts) -> Iterator[Tensor]:
    return (tensor for tensor in (*experts.gate_up, *experts.down) if tensor is not None)
