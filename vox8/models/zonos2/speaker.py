"""The speaker encoder: a mel spectrogram into transformers' ECAPA-TDNN."""

from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vox8.loading.checkpoint import Checkpoint
from vox8.loading.gguf_file import GgufFile
from vox8.models.zonos2.dac import filled

CLIP_RATE = 24_000

_WINDOW, _HOP, _BANDS = 1024, 256, 128
_SIZING = ("blocks.0.conv", "blocks.1.res2net_block.blocks.0.conv", "blocks.1.se_block.conv1", "asp.tdnn.conv", "fc")


class SpeakerEncoder:
    def __init__(self, network: nn.Module, device: torch.device) -> None:
        from transformers.audio_utils import mel_filter_bank

        filters = mel_filter_bank(_WINDOW // 2 + 1, _BANDS, 0, CLIP_RATE / 2, CLIP_RATE, "slaney", "slaney")
        self._filters = torch.from_numpy(filters).to(device, torch.float32)
        self._network, self._window = network, torch.hann_window(_WINDOW, device=device)

    def spectrogram(self, samples: Tensor) -> Tensor:
        """[frames, bands]: the logarithm of magnitudes."""
        padded = F.pad(samples.to(self._window.device)[None], [(_WINDOW - _HOP) // 2] * 2, "reflect")[0]
        spectrum = torch.stft(padded, _WINDOW, _HOP, window=self._window, center=False, return_complex=True)
        return (spectrum.abs().T @ self._filters).clamp_min(1e-5).log()

    def __call__(self, samples: Tensor) -> Tensor:
        return self._network(self.spectrogram(samples)[None])[0]


def empty_network(
    channels: int, group: int, squeezed: int, attention: int, width: int, *, device: torch.device | str = "meta"
) -> nn.Module:
    """An ECAPA-TDNN to be filled. On a real device it has random weights."""
    from transformers.models.qwen2_5_omni.modeling_qwen2_5_omni import ECAPA_TimeDelayNet

    sizes: Any = SimpleNamespace(
        mel_dim=_BANDS,
        enc_dim=width,
        enc_channels=[*[channels] * 4, 3 * channels],
        enc_kernel_sizes=[5, 3, 3, 3, 1],
        enc_dilations=[1, 2, 3, 4, 1],
        enc_attention_channels=attention,
        enc_res2net_scale=channels // group,
        enc_se_channels=squeezed,
    )
    with torch.device(device):
        return ECAPA_TimeDelayNet(sizes).requires_grad_(False).eval()


def read_speaker_encoder(path: Path, device: torch.device) -> SpeakerEncoder:
    def opened() -> GgufFile | Checkpoint:
        return GgufFile(path, "ecapa-tdnn") if path.suffix == ".gguf" else Checkpoint(path)

    def take(name: str, *shape: int) -> Tensor:
        if isinstance(file, GgufFile) and len(shape) == 3:  # Its kernels are stored tap by tap.
            return file.take(name, shape[2], *shape[:2]).permute(1, 2, 0)
        return file.take(name, *shape)

    sizing, file = opened(), opened()
    sizes = [sizing.take_any(f"{name}.bias").numel() for name in _SIZING]
    return SpeakerEncoder(filled(empty_network(*sizes), take, device), device)
