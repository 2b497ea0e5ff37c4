"""Tempo, rate, gain and fade-out over a stream. Each stage passes None ("nothing yet") through and never waits."""

from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from fractions import Fraction

import numpy as np

from vox8.runner import Samples
from vox8.settings import SpeechOptions

Stream = Iterator[Samples | None]

_KNEE = 0.8  # above this, raised peaks are rounded off in place of being clipped
_NOTHING: Samples = np.zeros(0, np.float32)


def shape(stream: Stream, rate: int, options: SpeechOptions) -> Stream:
    """At default options this is `stream` itself."""
    if options.speed != 1:
        stream = _through(stream, _Tempo(rate, options.speed))
    stream = resampled(stream, rate, options.sample_rate or rate)
    if options.gain_db:
        factor = 10 ** (options.gain_db / 20)
        stream = (None if chunk is None else _amplified(chunk, factor) for chunk in stream)
    if fade := round(options.fade_out * (options.sample_rate or rate)):
        stream = _through(stream, _FadeOut(fade))
    return stream


def resampled(stream: Stream, rate: int, new_rate: int) -> Stream:
    return stream if new_rate == rate else _through(stream, _resampler(rate, new_rate))


def _through(stream: Stream, stage: Callable[[Samples | None], Samples]) -> Stream:
    """A stage is given None at the end, and answers with what it has held back."""
    for chunk in stream:
        if chunk is None:
            yield None
        elif len(made := stage(chunk)):
            yield made
    if len(made := stage(None)):
        yield made


def _amplified(chunk: Samples, factor: float) -> Samples:
    chunk = chunk * np.float32(factor)
    if factor > 1:
        peaks = np.abs(chunk) > _KNEE
        excess = np.abs(chunk[peaks]) - _KNEE
        chunk[peaks] = np.copysign(_KNEE + (1 - _KNEE) * np.tanh(excess / (1 - _KNEE)), chunk[peaks])
    return chunk


def _resampler(rate: int, new_rate: int) -> Callable[[Samples | None], Samples]:
    import soxr

    stream = soxr.ResampleStream(rate, new_rate, 1)
    return lambda chunk: stream.resample_chunk(_NOTHING if chunk is None else chunk, chunk is None).clip(-1, 1)


class _Tempo:
    """FFmpeg's atempo. One instance slows to a half at most, and skips sound when it more than doubles."""

    def __init__(self, rate: int, speed: float) -> None:
        import av.filter

        self._av, self._rate, self._speed = av, rate, speed
        self._taken = self._given = 0
        self._graph = graph = av.filter.Graph()
        graph.threads = 1
        factors = [speed] if 0.5 <= speed <= 2 else [speed**0.5] * 2
        source = graph.add_abuffer(sample_rate=rate, format="flt", layout="mono", time_base=Fraction(1, rate))
        tempos = [graph.add("atempo", str(factor)) for factor in factors]
        graph.link_nodes(source, *tempos, graph.add("abuffersink")).configure()

    def __call__(self, chunk: Samples | None) -> Samples:
        if chunk is not None:
            made = self._filter(chunk)
            self._taken += len(chunk)
        else:  # Silence pushes out the tail, which atempo's own flush can leave short.
            made = self._filter(np.zeros(self._rate // 2, np.float32))
            made = made[: max(0, round(self._taken / self._speed) - self._given)]
        self._given += len(made)
        return made

    def _filter(self, chunk: Samples) -> Samples:
        """In small frames, because atempo holds back as much as it was last given."""
        for start in range(0, len(chunk), step := max(self._rate // 25, len(chunk) // 8)):
            frame = self._av.AudioFrame.from_ndarray(chunk[None, start : start + step], format="flt", layout="mono")
            frame.sample_rate, frame.pts = self._rate, self._taken + start
            self._graph.push(frame)
        made = [_NOTHING]
        with suppress(BlockingIOError):
            while True:
                made.append(self._graph.pull().to_ndarray()[0])
        return np.concatenate(made)


class _FadeOut:
    """Holds back as many samples as fade, since any chunk may be the last."""

    def __init__(self, length: int) -> None:
        self._length, self._count = length, 0
        self._held: deque[Samples] = deque()

    def __call__(self, chunk: Samples | None) -> Samples:
        if chunk is None:
            return np.concatenate([_NOTHING, *self._held]) * np.linspace(1, 0, self._count, dtype=np.float32)
        self._held.append(chunk)
        self._count += len(chunk)
        released = [_NOTHING]
        while (excess := self._count - self._length) > 0:
            oldest = self._held.popleft()
            if len(oldest) > excess:
                self._held.appendleft(oldest[excess:])
            released.append(oldest[:excess])
            self._count -= len(released[-1])
        return np.concatenate(released)
