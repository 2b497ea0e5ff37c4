"""Building a segment's prompt. A row is nine audio ids and one text id."""

from bisect import bisect_right
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from vox8.audio.pcm import Samples
from vox8.errors import InvalidInput
from vox8.models.interface import SPEAKER_VECTOR, SegmentRequest
from vox8.models.zonos2.config import AUDIO_IDS, AUDIO_PAD, CODEBOOKS, FRAMES_A_SECOND, TEXT_PAD
from vox8.models.zonos2.options import STEP_SECONDS, Zonos2Options
from vox8.ops.sampling import SamplingParams
from vox8.text.duration import expected_seconds

DELAY = CODEBOOKS - 1  # rows by which the last codebook lags

_BEGIN, _END, _FIRST_BYTE = 2, 3, 192
_FIRST_BUCKET, _CLEAN, _NOISY, _ACCURATE = 448, 516, 517, 518
_SILENCE_EDGES = (0.05, 0.1, 0.25, 0.5, 1, 2, 4)
# Each option's buckets take the next ids, in this order. An edge belongs to the bucket above it.
_BUCKET_EDGES = {
    "speaking_rate": (8, 11, 14, 17, 21, 28, 40),
    "lufs": tuple(-50 + 4.5 * step for step in range(11)),
    "estimated_snr": tuple(range(0, 61, 6)),
    "max_pause": tuple(step / 2 for step in range(1, 12)),
    "estimated_bandlimit_hz": (3433, 6371, 9310, 12248, 15186, 18124, 21062),
    "leading_silence_s": _SILENCE_EDGES,
    "trailing_silence_s": _SILENCE_EDGES,
}
_SILENT_FRAMES = (
    (568, 778, 338, 524, 967, 360, 728, 550, 90),
    (568, 778, 10, 674, 364, 981, 741, 378, 731),
    *[(568, 804, 10, 674, 364, 981, 568, 378, 731)] * 14,
    (568, 778, 721, 842, 264, 974, 989, 507, 308),
)
_SILENT_ROWS = np.array(
    [
        [*(_SILENT_FRAMES[row - book][book] if row >= book else AUDIO_PAD for book in range(CODEBOOKS)), TEXT_PAD]
        for row in range(len(_SILENT_FRAMES))
    ]
)


class Prompt(NamedTuple):
    rows: NDArray[np.int64]  # [positions, 10]
    speaker: Samples | None  # takes the first row's place
    settings: SamplingParams
    seed: int
    limit: int  # rows to sample
    cut_by_caller: bool


def build_prompt(segment: SegmentRequest, context: int, speaker_width: int) -> Prompt:
    options, speaker = Zonos2Options.of(segment.options), None
    if segment.clip is not None:
        speaker = segment.clip.get(SPEAKER_VECTOR)
        if speaker is None or speaker.shape != (speaker_width,):
            raise InvalidInput(f"the voice is not a speaker embedding of {speaker_width} numbers")
    ids = [
        *_controls(options, speaker is not None),
        _BEGIN,
        *(_FIRST_BYTE + byte for byte in segment.text.encode()),
        _END,
    ]
    rows = np.concatenate([np.full((len(ids), CODEBOOKS + 1), AUDIO_PAD), _SILENT_ROWS])
    rows[: len(ids), -1] = ids

    seconds, room = _expected_seconds(segment.text, options), context - len(rows)
    asked = options.max_steps and _rows_for(options.max_steps * STEP_SECONDS)
    if room < (needed := min(_rows_for(seconds), asked or 2**31)):
        raise InvalidInput(
            f"a segment needs about {len(rows) + needed} positions, and a slot holds {context}: "
            "lower segment_seconds, or load the model with a larger context"
        )
    cap = min(_rows_for(4 * seconds + 3), room)
    limit = min(cap, asked or cap)
    return Prompt(rows, speaker, sampler_settings(options), segment.seed, limit, limit == asked)


def sampler_settings(options: Zonos2Options) -> SamplingParams:
    return SamplingParams(
        temperature=options.temperature,
        top_k=options.top_k or AUDIO_IDS,
        top_p=options.top_p or 1,
        min_p=options.min_p,
        penalty=options.repetition_penalty,
        window=options.repetition_window,
        codebooks=CODEBOOKS if options.repetition_codebooks < 0 else options.repetition_codebooks,
    )


def _controls(options: Zonos2Options, has_speaker: bool) -> list[int]:
    ids, first = [], _FIRST_BUCKET
    if has_speaker:
        ids = [TEXT_PAD, _CLEAN if options.clean_speaker_background else _NOISY, *[_ACCURATE] * options.accurate_mode]
    for name, edges in _BUCKET_EDGES.items():
        if (value := getattr(options, name)) is not None:
            ids.append(first + bisect_right(edges, value))
        first += len(edges) + 1
    return ids


def _expected_seconds(text: str, options: Zonos2Options) -> float:
    seconds = expected_seconds(text)
    if options.speaking_rate:  # All slower rates share one bucket.
        seconds = max(seconds, len(text.encode()) / max(options.speaking_rate, _BUCKET_EDGES["speaking_rate"][0]))
    silences = options.leading_silence_s, options.trailing_silence_s
    return seconds + sum(min(silence or 0, _SILENCE_EDGES[-1]) for silence in silences)


def _rows_for(seconds: float) -> int:
    return round(seconds * FRAMES_A_SECOND) + DELAY
