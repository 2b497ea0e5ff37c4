"""Speech recognition with Whisper, to judge whether audio says the words that it should."""

from typing import Any

import soxr
import torch
from torchaudio.functional import edit_distance
from transformers import WhisperForConditionalGeneration, WhisperProcessor

from vox8.audio.pcm import Samples
from vox8.errors import LoadError
from vox8.loading.hub import configure_hub

DEFAULT_WHISPER = "openai/whisper-base"
_RATE = 16000
_WINDOW_SECONDS = 30
_TOKENS_A_SECOND = 8  # well above speech; it bounds the time that Whisper spends looping on noise


class Transcriber:
    def __init__(self, model: str = DEFAULT_WHISPER) -> None:
        configure_hub()
        try:
            self._processor: Any = WhisperProcessor.from_pretrained(model)
            self._model = WhisperForConditionalGeneration.from_pretrained(model)
        except OSError as error:
            raise LoadError(f"cannot load the listener {model}: {error}") from None

    def transcribe(self, samples: Samples, sample_rate: int, language: str = "en") -> str:
        """The words in up to 30 s of audio, which is Whisper's window."""
        seconds = len(samples) / sample_rate
        if seconds > _WINDOW_SECONDS:
            raise ValueError(f"Whisper hears {_WINDOW_SECONDS} s at a time, not {seconds:.0f}")
        heard = self._processor(
            soxr.resample(samples, sample_rate, _RATE),
            sampling_rate=_RATE,
            return_tensors="pt",
            return_attention_mask=True,
        )
        with torch.inference_mode():
            tokens = self._model.generate(
                **heard, language=language, task="transcribe", max_new_tokens=int(_TOKENS_A_SECOND * seconds) + 8
            )
        return str(self._processor.decode(tokens[0], skip_special_tokens=True)).strip()

    def word_errors(self, expected: str, heard: str) -> tuple[int, int]:
        """Words substituted, lost or added, and words expected. Case, punctuation and number spelling do not count."""
        wanted, got = (self._processor.tokenizer.normalize(text).split() for text in (expected, heard))
        return edit_distance(wanted, got), len(wanted)
