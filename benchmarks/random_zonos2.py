"""ZONOS2 with random weights, made on the card. As a program, it is the `vox8` command with that as every model."""

import sys
from pathlib import Path
from unittest import mock

import torch
from torch import Tensor

from vox8.cli import main
from vox8.models.zonos2.config import AUDIO_IDS, CODEBOOK_SIZE, CODEBOOKS, END_OF_AUDIO, Params
from vox8.models.zonos2.dac import Dac, empty_decoder
from vox8.models.zonos2.load import build_runner, read_model
from vox8.models.zonos2.options import Zonos2LoadOptions
from vox8.models.zonos2.runner import Zonos2Runner
from vox8.models.zonos2.speaker import SpeakerEncoder, empty_network
from vox8.runtime.device import choose_device
from vox8.settings import LoadOptions


class RandomSource:
    """It never stops speaking. GemmInput that sum to zero leave no constant for a router to favour one expert by."""

    def __init__(self, params: Params, device: torch.device) -> None:
        self.config, self._device = params.config(), device
        self._random = torch.Generator(device).manual_seed(0)

    def take(self, name: str, *shape: int) -> Tensor:
        values = torch.randn(shape, generator=self._random, device=self._device, dtype=torch.bfloat16)
        if "norm" in name or "temp" in name or "scale" in name:
            return (values / 10 + 1) / (2 if "scale" in name else 1)
        if len(shape) == 1:
            return values / 1000
        gains = {"embedders": shape[-1] ** 0.5, "multi_output": 2, "router_mlp": 2, "attention.wo": 0.5}
        gain = next((gain for part, gain in gains.items() if part in name), 1)
        values.sub_(values.mean(-1, keepdim=True)).mul_(gain * shape[-1] ** -0.5)
        if "multi_output" in name:
            values[END_OF_AUDIO::AUDIO_IDS] = 0
        return values

    def halves(self, name: str, meanings: tuple[str, str], *shape: int) -> tuple[Tensor, ...]:
        return self.take(name, *shape), self.take(name, *shape)

    def finish(self) -> None:
        pass


def random_runner(options: LoadOptions) -> Zonos2Runner:
    """At the published size on a GPU. A CPU gets a toy size, which only tries the benchmarks out."""
    device, options = choose_device(options.device), Zonos2LoadOptions.of(options)
    params, channels = (Params(), 1536) if device.type == "cuda" else (Params(n_layers=6, dim=128, n_kv_heads=1), 16)
    model = read_model(RandomSource(params, device), options, device)
    torch.manual_seed(0)
    tables, bias = torch.randn(CODEBOOKS * CODEBOOK_SIZE, 1024, device=device), torch.zeros(1024, device=device)
    codec = Dac(tables, bias, empty_decoder(1024, channels, device))
    network = empty_network(512, 64, 128, 128, params.speaker_embedding_dim, device=device)
    runner = build_runner(model, codec, SpeakerEncoder(network, device), Path(), options)
    if runner.info.fallback_reason:
        raise RuntimeError(runner.info.fallback_reason)
    return runner


as_every_model = mock.patch("vox8.engine.engine.load_runner", lambda model, options, defaults: random_runner(options))

if __name__ == "__main__":
    with as_every_model:
        sys.exit(main())
