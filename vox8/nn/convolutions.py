"""A chain of causal convolutions whose history is passed in, so that any split of the input gives the same output."""

from dataclasses import dataclass

import torch
from torch import Tensor

from vox8.ops.operands import Convolution
from vox8.ops.plain import Ops


@dataclass(frozen=True)
class ConvolutionChain:
    stages: list[Convolution]
    dtype: torch.dtype
    device: torch.device

    def new_history(self, rows: int) -> Tensor:
        """A history of silence: [rows, every stage's history end to end]."""
        return torch.zeros(rows, sum(self._sizes()), dtype=self.dtype, device=self.device)

    def run(self, ops: Ops, x: Tensor, past: Tensor) -> tuple[Tensor, Tensor]:
        """[batch, time, channels] -> the output and the history to go on from.

        Each stage views its input at its own width, which is all that a stride or an upsampling takes channels-last.
        """
        x, future, sizes = x.to(self.dtype), torch.empty_like(past), self._sizes()
        for stage, *histories in zip(self.stages, past.split(sizes, 1), future.split(sizes, 1), strict=True):
            before, after = (history.unflatten(1, (stage.history, stage.channels)) for history in histories)
            x = ops.convolve(x.reshape(len(x), -1, stage.channels), stage, before, after)
        return x, future

    def _sizes(self) -> list[int]:
        return [stage.history * stage.channels for stage in self.stages]
