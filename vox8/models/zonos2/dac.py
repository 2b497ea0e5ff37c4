"""The DAC decoder: transformers' class, filled from `dac.gguf` or from a folder in transformers' format."""

import copy
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vox8.loading.checkpoint import Checkpoint
from vox8.loading.gguf_file import GgufFile
from vox8.models.zonos2.config import CODEBOOK_SIZE, CODEBOOKS

CONTEXT_FRAMES = 10  # A frame is heard for 9.3 frames on either side.

_STRIDES = (8, 8, 4, 2)


class Dac(NamedTuple):
    tables: Tensor  # [codebooks x size, latent]: each code's share of a frame's latent
    bias: Tensor
    decoder: nn.Module

    def decode(self, frames: Tensor) -> Tensor:
        """[frames, codebooks] -> samples."""
        firsts = torch.arange(0, len(self.tables), CODEBOOK_SIZE, device=frames.device)
        latents = F.embedding(frames.clamp(max=CODEBOOK_SIZE - 1) + firsts, self.tables).sum(1) + self.bias
        return self.decoder(latents.T[None].contiguous()).flatten()

    def with_snake(self, snake: Callable[[Tensor, Tensor], Tensor]) -> "Dac":
        """The same weights, with `snake(alphas, x)` in place of the decoder's own activation."""
        decoder = copy.deepcopy(self.decoder, {id(tensor): tensor for tensor in self.decoder.parameters()})
        for module in decoder.modules():
            if isinstance(alphas := getattr(module, "alpha", None), Tensor):
                module.forward = partial(snake, alphas.data)
        return self._replace(decoder=decoder)


def empty_decoder(latent: int, channels: int, device: torch.device | str = "meta") -> nn.Module:
    """A DAC decoder to be filled. On a real device it has random weights."""
    from transformers.models.dac.modeling_dac import DacDecoder

    sizes: Any = SimpleNamespace(hidden_size=latent, decoder_hidden_size=channels, upsampling_ratios=_STRIDES)
    with torch.device(device):  # Only after the import, which fails on the meta device under torch 2.8.
        return DacDecoder(sizes).requires_grad_(False).eval()


def filled(module: nn.Module, take: Callable[..., Tensor], device: torch.device) -> nn.Module:
    """`module` on `device`, with each of its tensors from `take(name, *shape)`."""
    module.to_empty(device=device)
    for name, tensor in module.state_dict().items():
        tensor.copy_(take(name, *tensor.shape))
    return module


def read_dac(path: Path, device: torch.device) -> Dac:
    return _from_gguf(GgufFile(path, "dac"), device) if path.suffix == ".gguf" else _from_transformers(path, device)


def _from_gguf(file: GgufFile, device: torch.device) -> Dac:
    channels, latent = file.setting("decoder_dim"), file.setting("latent_dim")
    tables = torch.cat([file.take(f"quant.{book}.table", CODEBOOK_SIZE, latent) for book in range(CODEBOOKS)])
    decoder = filled(empty_decoder(latent, channels), lambda name, *shape: file.take(_gguf_name(name), *shape), device)
    bias = file.take("quant.bias", latent).to(device, torch.float32, copy=True)
    return Dac(tables.to(device, torch.float32), bias, decoder)


def _gguf_name(name: str) -> str:
    module, leaf = name.rsplit(".", 1)
    if block := re.fullmatch(r"block\.(\d)\.(?:res_unit(\d)\.)?(\w+)", module):
        index, unit, part = block.groups()
        part = f"res{int(unit) - 1}.{part}" if unit else {"snake1": "snake", "conv_t1": "convt"}[part]
        return f"dec.b{index}.{part}.{leaf}"
    part = {"conv1": "conv_in", "snake1": "snake_out", "conv2": "conv_out"}[module]
    return f"dec.{part}.{leaf}"


def _from_transformers(path: Path, device: torch.device) -> Dac:
    """The file holds an encoder too, which is not read."""
    channels, latent, _ = Checkpoint(path).take_any("decoder.conv1.weight").shape
    file, tables, bias = Checkpoint(path), [], torch.zeros(latent)
    for book in range(CODEBOOKS):
        at = f"quantizer.quantizers.{book}"
        codes = file.take(f"{at}.codebook.weight", CODEBOOK_SIZE, 8).float()
        tables.append(codes @ file.take(f"{at}.out_proj.weight", latent, 8, 1)[..., 0].float().T)
        bias += file.take(f"{at}.out_proj.bias", latent)
    decoder = filled(empty_decoder(latent, channels), file.split_off("decoder.").take, device)
    return Dac(torch.cat(tables).to(device), bias.to(device), decoder)
