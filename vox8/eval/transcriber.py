"""Speech recognition with Whisper, to judge whether audio says the words that it should."""

from collections.abc import Sequence
from typing import Any

import soxr
import torch
from torchaudio.functional import edit_distance
from transformers import WhisperForConditionalGeneration, WhisperProcessor

from vox8.audio.pcm import Samples
from vox8.errors import LoadError
from vox8.loading.hub import configure_hub

DEFAULT_WHISPER = "openai/whisper-base"
WINDOW_SECONDS = 30

_RATE = 16000
_TOKENS_A_SECOND = 8  # well above speech; it bounds the time that Whisper spends looping on noise
_TOKENS_FOR_AN_ENGLISH_ONE = 4  # Some scripts take a token a byte.
_MOST_TOKENS = 440  # what the decoder holds after its prompt
_WHISPER_CODES = {"fil": "tl"}


class Transcriber:
    def __init__(self, model: str = DEFAULT_WHISPER, device: torch.device | str = "cpu") -> None:
        configure_hub()
        self.name = model
        try:
            self._processor: Any = WhisperProcessor.from_pretrained(model)
            self._model: Any = WhisperForConditionalGeneration.from_pretrained(model)
        except (OSError, ValueError) as error:
            raise LoadError(f"cannot load the listener {model}: {error}") from None
        self._model.to(device)

    def transcribe(self, samples: Samples, sample_rate: int, language: str = "en") -> str:
        """The words in up to 30 s of audio, which is Whisper's window."""
        return self.transcribe_batch([samples], sample_rate, language)[0]

    def transcribe_batch(self, clips: Sequence[Samples], sample_rate: int, language: str) -> list[str]:
        """As `transcribe`, in one pass. A language that is "", or that Whisper has no name for, is detected."""
        seconds = max(map(len, clips)) / sample_rate
        if seconds > WINDOW_SECONDS:
            raise ValueError(f"Whisper hears {WINDOW_SECONDS} s at a time, not {seconds:.0f}")
        heard = self._processor(
            [soxr.resample(samples, sample_rate, _RATE) for samples in clips],
            sampling_rate=_RATE,
            return_tensors="pt",
            return_attention_mask=True,
        )
        settings: dict[str, object] = {}
        if languages := getattr(self._model.generation_config, "lang_to_id", None):  # English-only models have none.
            code = _WHISPER_CODES.get(language, language)
            settings = {"language": code if f"<|{code}|>" in languages else None, "task": "transcribe"}
        pace = _TOKENS_A_SECOND * (1 if language == "en" else _TOKENS_FOR_AN_ENGLISH_ONE)
        with torch.inference_mode():
            tokens = self._model.generate(
                **heard.to(self._model.device), **settings, max_new_tokens=min(int(pace * seconds) + 8, _MOST_TOKENS)
            )
        return [text.strip() for text in self._processor.batch_decode(tokens, skip_special_tokens=True)]

    def normalize(self, text: str) -> str:
        """English in one spelling: lower case and American, with digits for numbers and no contractions."""
        return str(self._processor.tokenizer.normalize(text))

    def is_common(self, word: str) -> bool:
        """Whether the word is one token in lower case, as everyday words are and most names are not."""
        return len(self._processor.tokenizer.tokenize(f" {word.lower()}")) == 1

    def word_errors(self, expected: str, heard: str) -> tuple[int, int]:
        """Words substituted, lost or added, and words expected. Case, punctuation and number spelling do not count."""
        wanted, got = (self.normalize(text).split() for text in (expected, heard))
        return edit_distance(wanted, got), len(wanted)
