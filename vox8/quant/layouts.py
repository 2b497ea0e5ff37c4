"""Finding a module's E4M3 weight and its scales, whichever tool named them. In each, real = E4M3 x scale."""

import bisect
import re

import torch
from torch import Tensor

from vox8.errors import LoadError
from vox8.loading.checkpoint import REAL_DTYPES, Checkpoint, some_of
from vox8.quant.fp8 import Fp8Weight

# What follows the module's name, without punctuation or a leading "weight": `._weight_scale` reads as "scale".
_WEIGHT_SCALES = {"scale", "scale_weight"}
_INPUT_SCALES = {"input_scale", "scale_input", "act_quant_scale", "act_scale", "activation_scale"}
# It would mean weights in the thousands. A tool that stores 448 / peak, to be divided by, is caught here.
_LARGEST_WEIGHT_SCALE = 16


class Fp8Modules:
    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        self._names = checkpoint.names if checkpoint.holds_fp8 else []

    def take(self, module: str, outputs: int, inputs: int) -> Fp8Weight | None:
        """The module's E4M3 weight, if it has one. Tensors of no known role stay behind, for `finish` to refuse."""
        checkpoint, members = self._checkpoint, self._members(module)
        name = self._only(module, "E4M3 weight", [name for name in members if checkpoint.is_fp8(name)])
        if name is None:
            return None
        del members[name]
        weight_scale, input_scale = (
            self._only(module, role, [name for name, leaf in members.items() if leaf in known])
            for role, known in (("weight scale", _WEIGHT_SCALES), ("activation scale", _INPUT_SCALES))
        )
        if weight_scale is None:
            beside = f"; beside it are {some_of(members)}" if members else ""
            raise LoadError(f"{checkpoint.path}: {name} is E4M3 but has no weight scale under a known name{beside}")
        values = checkpoint.take_any(name)
        checkpoint.require_shape(name, values, outputs, inputs)
        scale = self._scale(weight_scale, outputs)
        if (largest := float(scale.max())) > _LARGEST_WEIGHT_SCALE:
            raise LoadError(f"{checkpoint.path}: {weight_scale} reaches {largest:g}, so it looks like an inverse scale")
        return Fp8Weight(values, scale, None if input_scale is None else self._scale(input_scale, 1))

    def _members(self, module: str) -> dict[str, str]:
        """The module's tensors, each with the plain form of the rest of its name."""
        start, stop = (bisect.bisect_left(self._names, module + end) for end in ("", "\U0010ffff"))
        rests = {name: name[len(module) :] for name in self._names[start:stop]}
        return {
            name: "_".join(re.findall("[a-z0-9]+", rest.lower())).removeprefix("weight_")
            for name, rest in rests.items()
            if not rest[:1].isalnum()
        }

    def _only(self, module: str, role: str, names: list[str]) -> str | None:
        if len(names) > 1:
            raise LoadError(f"{self._checkpoint.path}: {module} has more than one {role}: {some_of(names)}")
        return names[0] if names else None

    def _scale(self, name: str, channels: int) -> Tensor:
        """[channels], from one value or a column."""
        stored, where = self._checkpoint.take_any(name), f"{self._checkpoint.path}: {name}"
        if stored.numel() != 1 and stored.shape not in ((channels,), (channels, 1)):
            column = f" or one for each of {channels} output channels" if channels > 1 else ""
            raise LoadError(f"{where} has shape {list(stored.shape)}, but vox8 takes one scale{column}")
        if stored.dtype not in REAL_DTYPES:
            raise LoadError(f"{where} is {stored.dtype}, which is no type for a scale")
        scale = stored.to(torch.float32).flatten().expand(channels).clone()
        if not ((scale > 0) & scale.isfinite()).all():
            raise LoadError(f"{where} is not a positive, finite scale")
        return scale
