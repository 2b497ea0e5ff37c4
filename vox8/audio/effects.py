"""Tempo, sample rate, gain and fade-out over a stream of chunks."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from fractions import Fraction

import numpy as np

from vox8.audio.pcm import Samples
from vox8.settings import SpeechOptions

Stage = Callable[[Samples | None], Samples]  # It is given None at the end, and returns what it has held back.

_KNEE = 0.8  # above this, raised peaks are rounded off in place of being clipped
_NOTHING: Samples = np.zeros(0, np.float32)


class Effects:
    """The chain that a request's options ask for. At default options it passes each chunk through."""

    def __init__(self, rate: int, options: SpeechOptions) -> None:
        self.rate = options.sample_rate or rate  # of the output
        self._stages: list[Stage] = []
        if options.speed != 1:
            self._stages.append(_Tempo(rate, options.speed))
        if self.rate != rate:
            self._stages.append(_resampler(rate, self.rate))
        if options.gain_db:
            factor = 10 ** (options.gain_db / 20)
            self._stages.append(lambda chunk: _NOTHING if chunk is None else _amplified(chunk, factor))
        if fade := round(options.fade_out * self.rate):
            self._stages.append(_FadeOut(fade))

    def feed(self, chunk: Samples) -> Samples:
        """The samples that are ready, which may be none."""
        for stage in self._stages:
            chunk = stage(chunk) if len(chunk) else chunk
        return chunk

    def finish(self) -> Samples:
        """The samples that were held back."""
        tail = _NOTHING
        for stage in self._stages:
            tail = np.concatenate([stage(tail) if len(tail) else tail, stage(None)])
        return tail

    def apply(self, chunks: Iterable[Samples]) -> Iterator[Samples]:
        yield from map(self.feed, chunks)
        yield self.finish()


def _amplified(chunk: Samples, factor: float) -> Samples:
    chunk = chunk * np.float32(factor)
    if factor > 1:
        peaks = np.abs(chunk) > _KNEE
        excess = np.abs(chunk[peaks]) - _KNEE
        chunk[peaks] = np.copysign(_KNEE + (1 - _KNEE) * np.tanh(excess / (1 - _KNEE)), chunk[peaks])
    return chunk


def _resampler(rate: int, new_rate: int) -> Stage:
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
        """Pushes a chunk through in small frames, because atempo holds back as much as it was last given."""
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
    """A fade-out. It holds back as many samples as fade, since any chunk may be the last."""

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
