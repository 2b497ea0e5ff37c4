"""Whether a loaded model, on its device, says the words that it is given."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from vox8.audio.encode import FORMATS
from vox8.audio.pcm import Samples
from vox8.engine.engine import Engine
from vox8.engine.speech import Speech
from vox8.errors import SynthesisError
from vox8.eval.transcriber import Transcriber
from vox8.request import Request

# Whisper mishears a word in ten now and then. Noise and gibberish lose nearly all of them.
MAX_WORD_ERROR_RATE = 0.25
# Every word is in the demo model's vocabulary.
ALONE = "Hello world. The quick brown fox jumps over the lazy dog."
BATCHED = "Good morning. The weather today is sunny and cold."
CLONED = "Please open the kitchen window and listen."
_SEED = 1
_LONGEST_SECONDS = 30


class Finding(NamedTuple):
    trial: str
    said: str
    heard: str  # or why there was nothing to hear
    word_error_rate: float

    @property
    def passed(self) -> bool:
        return self.word_error_rate <= MAX_WORD_ERROR_RATE


def judge(transcriber: Transcriber, trial: str, said: str, samples: Samples, sample_rate: int) -> Finding:
    if len(samples) > _LONGEST_SECONDS * sample_rate:
        return Finding(trial, said, f"({len(samples) / sample_rate:.0f} s of audio for one sentence)", 1.0)
    heard = transcriber.transcribe(samples, sample_rate)
    errors, words = transcriber.word_errors(said, heard)
    return Finding(trial, said, heard, errors / words)


def examine(engine: Engine, transcriber: Transcriber) -> Iterator[Finding]:
    """One request alone, then two at once, of which one clones the first one's voice."""

    def hear(trial: str, said: str, speech: Speech) -> tuple[Finding, Samples]:
        try:
            samples = speech.samples()
        except SynthesisError as error:
            return Finding(trial, said, f"({error})", 1.0), np.zeros(0, np.float32)
        return judge(transcriber, trial, said, samples, speech.sample_rate), samples

    speech = engine.submit(Request(ALONE, {"seed": _SEED}, whole=True))
    finding, samples = hear("alone", ALONE, speech)
    yield finding
    if not finding.passed:
        return
    clip = FORMATS["wav"].encode([samples], speech.sample_rate)
    with (
        engine.submit(Request(CLONED, {"seed": _SEED, "ref_text": ALONE}, clip, whole=True)) as cloned,
        engine.submit(Request(BATCHED, {"seed": _SEED}, whole=True)) as batched,
    ):
        yield hear("cloned", CLONED, cloned)[0]
        yield hear("batched", BATCHED, batched)[0]
