"""Whisper's forward pass over known text, which gives its cross-attention and the text's likelihood.

transformers' Whisper takes only 30 s windows, six times the work for a sentence, and takes seconds to import. This one
reads the same files and runs on just the audio's length. A test holds the two equal.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from safetensors.torch import load_file
from tokenizers import Tokenizer
from torch import Tensor
from torchaudio.functional import melscale_fbanks

from vox8.audio.pcm import Samples

FILES = ["config.json", "generation_config.json", "model.safetensors", "tokenizer.json"]
RATE = 16_000
FRAME_SAMPLES = 320  # of one encoder position

_FFT, _HOP = 400, 160


class Encoded(NamedTuple):
    """A batch of audio, after the encoder."""

    states: Tensor  # [batch, frames, width]
    mask: Tensor  # [batch, 1, 1, frames]: 0, or -inf on padding


class Whisper:
    def __init__(self, folder: Path, device: str) -> None:
        config, generation = (json.loads((folder / name).read_text()) for name in FILES[:2])
        self.tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self.tokenizer.encode_special_tokens = True  # A caller's "<|endoftext|>" stays text.
        self.max_frames, self.max_tokens = config["max_source_positions"], config["max_target_positions"]
        self._device, self._dtype = torch.device(device), torch.float32 if device == "cpu" else torch.float16
        self._layers = config["encoder_layers"], config["decoder_layers"]
        self._heads = config["decoder_attention_heads"]
        self._alignment_heads = generation["alignment_heads"]  # [layer, head] of those that follow the audio
        self._weights = {
            name.removeprefix("model."): weight.to(device, self._dtype)
            for name, weight in load_file(folder / "model.safetensors").items()
        }
        filters = melscale_fbanks(_FFT // 2 + 1, 0, RATE / 2, config["num_mel_bins"], RATE, "slaney", "slaney")
        self._mel_filters = filters.repeat_interleave(2, 0).to(device)  # for each bin's real and imaginary part
        # The STFT as a GEMM, because cuFFT would plan each new length afresh.
        self._fourier = torch.view_as_real(torch.fft.rfft(torch.hann_window(_FFT).diag())).flatten(1).to(device)

    def encode(self, clips: Sequence[Samples]) -> Encoded:
        """For 16 kHz clips of whole frames, which end in silence."""
        frames = np.array([len(clip) // FRAME_SAMPLES for clip in clips])
        present = (np.arange(frames.max()) < frames[:, None])[:, None, None]
        mask = torch.from_numpy(np.where(present, 0, -np.inf)).to(self._device, self._dtype)
        return Encoded(self._encode(self._padded(clips), mask), mask)

    def attention(self, audio: Encoded, texts: Sequence[Sequence[int]]) -> NDArray[np.float32]:
        """[batch, tokens, frames], averaged over the alignment heads."""
        return self._decode(self._padded(texts), *audio)[1].float().mean(1).cpu().numpy()

    def log_probabilities(self, audio: Encoded, texts: Sequence[Sequence[int]]) -> NDArray[np.float32]:
        """[batch, tokens - 1]: of each token after the first, given those before it."""
        tokens = self._padded(texts)
        rows = [  # One at a time, as a batch's logits could take a gigabyte.
            F.linear(hidden[:-1], self._weights["decoder.embed_tokens.weight"]).log_softmax(-1).gather(1, row[1:, None])
            for hidden, row in zip(self._decode(tokens, *audio)[0], tokens, strict=True)
        ]
        return torch.stack(rows)[..., 0].float().cpu().numpy()

    def _padded(self, rows: Sequence[Samples | Sequence[int]]) -> Tensor:
        longest = max(map(len, rows))
        return torch.from_numpy(np.stack([np.pad(row, (0, longest - len(row))) for row in rows])).to(self._device)

    def _encode(self, audio: Tensor, mask: Tensor) -> Tensor:
        windows = F.pad(audio, (_FFT // 2, _FFT // 2), "reflect").unfold(1, _FFT, _HOP)[:, :-1]
        mel = ((windows @ self._fourier).square() @ self._mel_filters).clamp(min=1e-10).log10()
        x = ((torch.maximum(mel, mel.amax((1, 2), keepdim=True) - 8) + 4) / 4).to(self._dtype)
        for name, stride in (("encoder.conv1", 1), ("encoder.conv2", 2)):
            # As a GEMM, because cuDNN would plan each new length afresh.
            weight, bias = self._parameters(name)
            x = F.gelu(F.linear(F.pad(x, (0, 0, 1, 1)).unfold(1, 3, stride).flatten(2), weight.flatten(1), bias))
        x = x + self._weights["encoder.embed_positions.weight"][: x.shape[1]]
        for layer in range(self._layers[0]):
            name = f"encoder.layers.{layer}"
            x = self._feed_forward(name, self._self_attention(name, x, mask))
        return self._norm("encoder.layer_norm", x)

    def _decode(self, tokens: Tensor, audio: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        x = self._weights["decoder.embed_tokens.weight"][tokens]
        x, followed = x + self._weights["decoder.embed_positions.weight"][: tokens.shape[1]], []
        for layer in range(self._layers[1]):
            name = f"decoder.layers.{layer}"
            x = self._self_attention(name, x, None)
            q, k, v = self._qkv(f"{name}.encoder_attn", self._norm(f"{name}.encoder_attn_layer_norm", x), audio)
            attention = (q * q.shape[-1] ** -0.5 @ k.mT + mask).softmax(-1)
            followed += [attention[:, head] for at, head in self._alignment_heads if at == layer]
            x = x + self._linear(f"{name}.encoder_attn.out_proj", (attention @ v).transpose(1, 2).flatten(2))
            x = self._feed_forward(name, x)
        return self._norm("decoder.layer_norm", x), torch.stack(followed, 1)

    def _self_attention(self, layer: str, x: Tensor, mask: Tensor | None) -> Tensor:
        """Causal if there is no mask."""
        normed = self._norm(f"{layer}.self_attn_layer_norm", x)
        q, k, v = self._qkv(f"{layer}.self_attn", normed, normed)
        mixed = F.scaled_dot_product_attention(q, k, v, mask, is_causal=mask is None)
        return x + self._linear(f"{layer}.self_attn.out_proj", mixed.transpose(1, 2).flatten(2))

    def _qkv(self, name: str, queries: Tensor, source: Tensor) -> list[Tensor]:
        return [
            self._linear(f"{name}.{part}_proj", x).unflatten(-1, (self._heads, -1)).transpose(1, 2)
            for part, x in zip("qkv", (queries, source, source), strict=True)
        ]

    def _feed_forward(self, layer: str, x: Tensor) -> Tensor:
        inner = F.gelu(self._linear(f"{layer}.fc1", self._norm(f"{layer}.final_layer_norm", x)))
        return x + self._linear(f"{layer}.fc2", inner)

    def _linear(self, name: str, x: Tensor) -> Tensor:
        return F.linear(x, self._weights[f"{name}.weight"], self._weights.get(f"{name}.bias"))

    def _norm(self, name: str, x: Tensor) -> Tensor:
        return F.layer_norm(x, x.shape[-1:], *self._parameters(name))

    def _parameters(self, name: str) -> tuple[Tensor, Tensor]:
        return self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]
