"""Two models or precisions say the same lines with the same seeds, and are measured side by side."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean, median
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from vox8.audio.clip import read_clip
from vox8.audio.pcm import Samples
from vox8.eval.candidate import Candidate, CandidateRun, Generated, Utterance, run_candidate
from vox8.eval.speaker_model import SpeakerModel
from vox8.eval.transcriber import Transcriber
from vox8.quant.policy import ReferenceAudio

_WHISPER_SECONDS = 30
_UNSPACED = re.compile("[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff]")  # each counts as a word
_CLIP_RATE = 16000


class Heard(NamedTuple):
    text: str
    errors: int
    words: int


class Row(NamedTuple):
    measure: str
    values: tuple[str, ...]  # one for each side, or one that relates the two


@dataclass(frozen=True)
class Comparison:
    sides: tuple[Candidate, Candidate]
    lines: Sequence[Utterance]
    runs: tuple[CandidateRun, CandidateRun]
    heard: list[list[Heard]]  # [side][line]
    rows: list[Row]


def compare(
    sides: tuple[Candidate, Candidate],
    lines: Sequence[Utterance],
    clip: ReferenceAudio | None,
    language: str,
    transcriber: Transcriber,
    speakers: SpeakerModel | None,
) -> Comparison:
    first = run_candidate(sides[0], lines, clip)
    both = first, run_candidate(sides[1], lines, clip, teacher=first)
    heard = [
        [
            hear(transcriber, line.text, take, one.sample_rate, language)
            for line, take in zip(tqdm(lines, desc=f"Listening to {side.label}", unit="take"), one.takes, strict=True)
        ]
        for side, one in zip(sides, both, strict=True)
    ]
    rows = [
        *_word_rows(lines, both, heard),
        *(_speaker_rows(speakers, lines, clip, both) if speakers else [Row("Speaker similarity", ("no model given",))]),
        *_forcing_rows(*both),
        *_cost_rows(both),
    ]
    return Comparison(sides, lines, both, heard, rows)


def hear(transcriber: Transcriber, said: str, take: Generated, sample_rate: int, language: str) -> Heard:
    """A take that failed, or that runs past Whisper's window, has lost all its words."""
    audible = 0 < len(take.samples) <= _WHISPER_SECONDS * sample_rate
    text = transcriber.transcribe(take.samples, sample_rate, language) if audible else ""
    errors, words = transcriber.word_errors(*(_UNSPACED.sub(r" \g<0> ", each) for each in (said, text)))
    return Heard(text if audible else f"({take.failure or f'over {_WHISPER_SECONDS} s'})", errors, words)


def _word_rows(lines: Sequence[Utterance], both: Sequence[CandidateRun], heard: list[list[Heard]]) -> list[Row]:
    seeds = sorted({line.seed for line in lines})

    def rate(takes: list[Heard], *chosen: int) -> str:
        counted = [take for line, take in zip(lines, takes, strict=True) if line.seed in chosen]
        return f"{sum(take.errors for take in counted) / max(1, sum(take.words for take in counted)):.1%}"

    return [
        Row("Word error rate", tuple(rate(takes, *seeds) for takes in heard)),
        Row("  by seed", tuple(", ".join(rate(takes, seed) for seed in seeds) for takes in heard)),
        Row("Failed takes", tuple(f"{sum(bool(take.failure) for take in one.takes)} of {len(lines)}" for one in both)),
    ]


def _speaker_rows(
    speakers: SpeakerModel, lines: Sequence[Utterance], clip: ReferenceAudio | None, both: Sequence[CandidateRun]
) -> list[Row]:
    voices = [
        {
            line: speakers.embed(take.samples, one.sample_rate)
            for line, take in zip(lines, one.takes, strict=True)
            if not take.failure
        }
        for one in both
    ]

    def mean_cosine(pairs: list[tuple[Samples, Samples]]) -> str:
        return f"{fmean(float(one @ other) for one, other in pairs):.3f}" if pairs else "no takes to pair"

    across = [(voice, voices[1][line]) for line, voice in voices[0].items() if line in voices[1]]
    reseeded = [[(side[x], side[y]) for x, y in combinations(side, 2) if x.text == y.text] for side in voices]
    rows = [
        Row("Speaker similarity of A and B", (mean_cosine(across),)),
        Row("  of one side's seeds", tuple(map(mean_cosine, reseeded))),
    ]
    if clip:
        target = speakers.embed(read_clip(clip.audio, _CLIP_RATE).samples, _CLIP_RATE)
        rows.append(Row("  to the clip", tuple(mean_cosine([(v, target) for v in side.values()]) for side in voices)))
    return rows


def _forcing_rows(teacher: CandidateRun, student: CandidateRun) -> list[Row]:
    measure = "Teacher-forced error of B"
    if teacher.traces is None or student.traces is None:
        return [Row(measure, ("needs two VoxCPM2 models with one vocoder",))]
    pairs = list(zip(teacher.traces, student.traces, strict=True))
    wanted = np.concatenate([reference.patches[: len(forced.patches)] for reference, forced in pairs])
    got = np.concatenate([forced.patches for _, forced in pairs])
    errors = np.linalg.norm(got - wanted, axis=1) / np.linalg.norm(wanted, axis=1)
    disputed = sum(int((reference.stops[: len(forced.stops)] != forced.stops).sum()) for reference, forced in pairs)
    return [
        Row(measure, (f"median {np.median(errors):.2%}, worst {errors.max():.2%}",)),
        Row("  stop decisions that differ", (f"{disputed} of {len(errors)}",)),
    ]


def _cost_rows(both: Sequence[CandidateRun]) -> list[Row]:
    def costs(one: CandidateRun) -> dict[str, str]:
        spoken = [take for take in one.takes if not take.failure]
        speeds = [len(take.samples) / one.sample_rate / take.seconds for take in spoken]
        return {
            "Speed, one stream": f"{median(speeds):.2f} x real time" if spoken else "-",
            "First audio": f"{1000 * median(take.first_audio for take in spoken):.0f} ms" if spoken else "-",
            "Load": f"{one.load_seconds:.1f} s",
            "GPU memory, loaded / peak": " / ".join(f"{size / 1e9:.3f} GB" for size in one.gpu_bytes or ()) or "-",
            "Host memory, peak": f"{one.peak_host_bytes / 1e9:.2f} GB",
            "Path": f"{one.info.device}: {one.info.path}",
        }

    first, second = map(costs, both)
    return [Row(measure, (first[measure], second[measure])) for measure in first]
