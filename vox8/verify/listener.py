"""Whisper as the judge of whether audio says the words that it should."""

from typing import Any

import soxr
import torch
from torchaudio.functional import edit_distance
from transformers import WhisperForConditionalGeneration, WhisperProcessor

from vox8.errors import LoadError
from vox8.hub import configure_hub
from vox8.runner import Samples

DEFAULT_LISTENER = "openai/whisper-base"
_RATE = 16000
_WINDOW_SECONDS = 30
_TOKENS_A_SECOND = 8  # well above speech; it bounds the time that Whisper spends looping on noise


class Listener:
    def __init__(self, model: str = DEFAULT_LISTENER) -> None:
        configure_hub()
        try:
            self._processor: Any = WhisperProcessor.from_pretrained(model)
            self._model = WhisperForConditionalGeneration.from_pretrained(model)
        except OSError as error:
            raise LoadError(f"cannot load the listener {model}: {error}") from None

    def transcribe(self, samples: Samples, sample_rate: int, language: str = "en") -> str:
        """Up to 30 s, which is Whisper's window. Judge longer speech segment by segment."""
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

    def word_error_rate(self, expected: str, samples: Samples, sample_rate: int) -> float:
        errors, words = self.word_errors(expected, self.transcribe(samples, sample_rate))
        return errors / words
