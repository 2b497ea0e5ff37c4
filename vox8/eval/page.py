"""A comparison as one HTML file that needs no network: its audio and pictures are inside it."""

import base64
from pathlib import Path

import av
import jinja2
import numpy as np
import torch

from vox8.audio.encode import FORMATS
from vox8.audio.pcm import Samples
from vox8.eval.comparison import Comparison

_BANDS = 256
_COLUMNS_A_SECOND = 100
_DECIBELS = 100  # below full scale. Every picture has the same range, so that levels can be compared.
_PALETTE = np.array([(0, 0, 4), (87, 16, 110), (188, 55, 84), (249, 142, 9), (252, 255, 164)])


def render(comparison: Comparison) -> str:
    pages = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True)
    template = pages.from_string(Path(__file__).with_name("comparison.html").read_text(encoding="utf-8"))
    return template.render(
        comparison=comparison,
        # Lossless: a codec's artefacts would mask the ones that are listened for.
        sound=lambda samples, rate: _data_url("audio/flac", FORMATS["flac"].encode([samples], rate)),
        picture=lambda samples, rate: _data_url("image/png", spectrogram(samples, rate)),
    )


def spectrogram(samples: Samples, sample_rate: int) -> bytes:
    """A PNG, from 0 Hz at the bottom to half the rate at the top."""
    window = torch.hann_window(4 * _BANDS)
    hop = sample_rate // _COLUMNS_A_SECOND
    spectrum = torch.stft(
        torch.from_numpy(samples), len(window), hop, None, window, pad_mode="constant", return_complex=True
    )
    amplitude = spectrum[:-1].abs().unflatten(0, (_BANDS, 2)).amax(1).flip(0) / (window.sum() / 2)
    level = 1 + 20 * amplitude.clamp_min(1e-10).log10().numpy() / _DECIBELS
    stops = np.linspace(0, 1, len(_PALETTE))
    pixels = np.stack([np.interp(level, stops, channel) for channel in _PALETTE.T], -1).astype(np.uint8)
    codec = av.CodecContext.create("png", "w")
    codec.height, codec.width, codec.pix_fmt = len(pixels), pixels.shape[1], "rgb24"
    return b"".join(map(bytes, codec.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")) + codec.encode(None)))


def _data_url(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"
