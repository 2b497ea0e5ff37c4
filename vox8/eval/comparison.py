"""Two models or precisions say the same lines with the same seeds, and are measured side by side."""

import re
from collections.abc import Callable, Sequence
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
_SAME_SPEED = 1.1  # A ratio below this is within the noise of a few timings.


class Heard(NamedTuple):
    text: str
    errors: int
    words: int


class Row(NamedTuple):
    measure: str
    values: tuple[str, ...]  # one for each side, or one that relates the two
    better: int | None = None  # the side, if they differ and one way is better


@dataclass(frozen=True)
class Comparison:
    sides: tuple[Candidate, Candidate]
    lines: Sequence[Utterance]
    runs: tuple[CandidateRun, CandidateRun]
    heard: list[list[Heard]]  # [side][line]
    rows: list[Row]
    conclusion: str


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
    return Comparison(sides, lines, both, heard, rows, conclude(lines, both, heard))


def hear(transcriber: Transcriber, said: str, take: Generated, sample_rate: int, language: str) -> Heard:
    """A take that failed, or that runs past Whisper's window, has lost all its words."""
    audible = 0 < len(take.samples) <= _WHISPER_SECONDS * sample_rate
    text = transcriber.transcribe(take.samples, sample_rate, language) if audible else ""
    errors, words = transcriber.word_errors(*(_UNSPACED.sub(r" \g<0> ", each) for each in (said, text)))
    return Heard(text if audible else f"({take.failure or f'over {_WHISPER_SECONDS} s'})", errors, words)


def conclude(lines: Sequence[Utterance], both: Sequence[CandidateRun], heard: list[list[Heard]]) -> str:
    """One sentence on which side is more accurate, and which is faster."""
    speeds = [_speed(one) for one in both]
    if speeds[0] is None or speeds[1] is None:
        silent = " and ".join(side for side, speed in zip("AB", speeds, strict=True) if speed is None)
        return f"Every take of {silent} failed."
    rates, by_seed = [_error_rate(takes) for takes in heard], [_rates_by_seed(lines, takes) for takes in heard]
    figures = f"{min(rates):.1%} against {max(rates):.1%}"
    lead = f"{'AB'[rates[1] < rates[0]]} gets fewer words wrong"
    if rates[0] == rates[1]:
        words = f"A and B get the same share of words wrong ({rates[0]:.1%})"
    elif len(by_seed[0]) == 1:
        words = f"{lead} ({figures}), though one seed cannot tell that from chance"
    elif max(rates) - min(rates) > max(max(side) - min(side) for side in by_seed):
        words = f"{lead} ({figures}), by more than the spread between seeds"
    else:
        words = f"Neither gets clearly fewer words wrong (A {rates[0]:.1%}, B {rates[1]:.1%})"
    if (ratio := max(speeds[0] / speeds[1], speeds[1] / speeds[0])) < _SAME_SPEED:
        return f"{words}, and their speeds are about the same."
    return f"{words}, and {'AB'[speeds[1] > speeds[0]]} is {ratio:.1f} times as fast."


def _ranked(
    measure: str, figures: Sequence[float | None], layout: str, best: Callable[..., float], missing: str = "-"
) -> Row:
    """A row of each side's figure. `best` is `min` or `max`. Figures that look the same are a tie."""
    values = tuple(missing if figure is None else layout.format(figure) for figure in figures)
    decided = None not in figures and len(set(values)) > 1
    return Row(measure, values, figures.index(best(figures)) if decided else None)


def _error_rate(takes: Sequence[Heard]) -> float:
    return sum(take.errors for take in takes) / max(1, sum(take.words for take in takes))


def _rates_by_seed(lines: Sequence[Utterance], takes: Sequence[Heard]) -> list[float]:
    return [
        _error_rate([take for line, take in zip(lines, takes, strict=True) if line.seed == seed])
        for seed in sorted({line.seed for line in lines})
    ]


def _word_rows(lines: Sequence[Utterance], both: Sequence[CandidateRun], heard: list[list[Heard]]) -> list[Row]:
    by_seed = [_rates_by_seed(lines, takes) for takes in heard]
    winners = {int(b < a) for a, b in zip(*by_seed, strict=True) if a != b}
    listed = tuple(", ".join(f"{rate:.1%}" for rate in side) for side in by_seed)
    failures = [sum(bool(take.failure) for take in one.takes) for one in both]
    return [
        _ranked("Word error rate", [_error_rate(takes) for takes in heard], "{:.1%}", min),
        Row("  by seed", listed, winners.pop() if len(winners) == 1 else None),
        _ranked("Failed takes", failures, f"{{}} of {len(lines)}", min),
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

    def row(measure: str, *sides: list[tuple[Samples, Samples]]) -> Row:
        means = [fmean(float(one @ other) for one, other in pairs) if pairs else None for pairs in sides]
        return _ranked(measure, means, "{:.3f}", max, "no takes to pair")

    across = [(voice, voices[1][line]) for line, voice in voices[0].items() if line in voices[1]]
    reseeded = [[(side[x], side[y]) for x, y in combinations(side, 2) if x.text == y.text] for side in voices]
    rows = [row("Speaker similarity of A and B", across), row("  of one side's seeds", *reseeded)]
    if clip:
        target = speakers.embed(read_clip(clip.audio, _CLIP_RATE).samples, _CLIP_RATE)
        rows.append(row("  to the clip", *([(voice, target) for voice in side.values()] for side in voices)))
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


def _median(one: CandidateRun, figure: Callable[[Generated], float]) -> float | None:
    """Over the takes that did not fail, if any."""
    figures = [figure(take) for take in one.takes if not take.failure]
    return median(figures) if figures else None


def _speed(one: CandidateRun) -> float | None:
    return _median(one, lambda take: len(take.samples) / one.sample_rate / take.seconds)


def _cost_rows(both: Sequence[CandidateRun]) -> list[Row]:
    first_audio = [_median(one, lambda take: 1000 * take.first_audio) for one in both]
    loaded, peak = ([one.gpu_bytes[at] / 1e9 if one.gpu_bytes else None for one in both] for at in (0, 1))
    return [
        _ranked("Speed, one stream", [_speed(one) for one in both], "{:.2f} x real time", max),
        _ranked("First audio", first_audio, "{:.0f} ms", min),
        _ranked("Load", [one.load_seconds for one in both], "{:.1f} s", min),
        _ranked("GPU memory, loaded", loaded, "{:.3f} GB", min),
        _ranked("GPU memory, peak", peak, "{:.3f} GB", min),
        _ranked("Host memory, peak", [one.peak_host_bytes / 1e9 for one in both], "{:.2f} GB", min),
        Row("Path", tuple(f"{one.info.device}: {one.info.path}" for one in both)),
    ]
