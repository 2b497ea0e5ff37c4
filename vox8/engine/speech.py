"""`Speech`: a request's audio as an iterator, over its pipeline."""

import asyncio
import contextlib
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from pathlib import Path
from time import perf_counter

import numpy as np

from vox8.audio.compress import Gatherer
from vox8.audio.effects import Effects
from vox8.audio.encode import format_of
from vox8.audio.pcm import Samples
from vox8.engine.loop_turns import take_turn
from vox8.engine.pipeline import PipelineState, RequestPipeline
from vox8.engine.scheduler import BACKLOG_SECONDS
from vox8.engine.wakeup import Wakeup
from vox8.request import SpokenSegment
from vox8.settings import SpeechOptions


class Speech:
    """Chunks of mono float32 samples, for one `for` or `async for`. Close it, or use `with`, to cancel early."""

    def __init__(self, pipeline: RequestPipeline) -> None:
        self.options, self.sample_rate = pipeline.options, pipeline.effects.rate
        self.seed = pipeline.options.seed or 0  # repeats this audio
        self.segments = pipeline.segments  # grows as each one is finished
        self.step_seconds = pipeline.info.step_seconds
        self.seconds = 0.0  # of audio that has been read
        self.first_read: float | None = None  # when its first chunk was, by `perf_counter`
        self._pipeline, self._wakeup = pipeline, pipeline.request.wakeup
        self._timeline: list[SpokenSegment] = []

    @property
    def timeline(self) -> list[SpokenSegment]:
        """What the model got for each of `segments`, word by word. It is worked out only when asked for."""
        for text in self._pipeline.spoken[len(self._timeline) :]:
            voice = self._pipeline.speakers.name_of(text)
            self._timeline.append(SpokenSegment(text.spoken, text.language(), voice, text.words()))
        return self._timeline

    @property
    def style(self) -> str:
        """The parenthesis that opens the text, if it was taken as a style and so is not spoken."""
        return self._pipeline.segmenter.style

    @property
    def mode(self) -> str:
        """How the first segment's voice is cloned: "none", "reference", "continuation" or "both"."""
        return self._pipeline.speakers.first.mode

    @property
    def notes(self) -> list[str]:
        """Sentences that say what is not used of a clip, its transcript or the text. They grow as the text is read."""
        return self._pipeline.speakers.notes + self._pipeline.segmenter.notes

    @property
    def progress(self) -> float:
        """The share of the text that has been spoken, from 0 to 1."""
        return self._pipeline.progress

    def on_segment(self, callback: Callable[[list[Samples], int], None]) -> None:
        """As `segments` grows, the reader's thread calls back with that audio, before any effect, and its rate."""
        self._pipeline.on_segment = callback

    def samples(self) -> Samples:
        """Waits for the rest of the audio and joins it."""
        self._pipeline.request.whole = True
        return np.concatenate([np.zeros(0, np.float32), *self])

    def save(self, path: str | Path) -> None:
        """Writes the rest of the audio, whole or not at all, in the format that the extension names.

        It is resampled if the format cannot hold `sample_rate`.
        """
        self._pipeline.request.whole = True
        with self:
            audio_format = format_of(Path(path))
            rate = audio_format.nearest_rate(self.sample_rate)
            audio_format.save(Path(path), Effects(self.sample_rate, SpeechOptions(sample_rate=rate)).apply(self), rate)

    def close(self) -> None:
        """Cancels the rest. Safe from any thread, and more than once."""
        self._pipeline.close()

    def __iter__(self) -> Iterator[Samples]:
        with self._reading():
            while self._pipeline.state is not PipelineState.DONE:
                if (chunk := self._read()) is not None:
                    yield chunk
                elif self._pipeline.state is not PipelineState.DONE:
                    self._wait()

    def __aiter__(self) -> AsyncIterator[Samples]:
        return self.chunks()

    async def chunks(self, gather: bool = False) -> AsyncIterator[Samples]:
        """With `gather`, long audio that is ready comes in chunks of up to 48 s, for an encoder's threads."""
        gatherer, backlog = Gatherer(self.sample_rate), 0
        with self._reading():
            while True:
                chunk = self._read()
                if len(ready := gatherer.flush() if chunk is None else gatherer.feed(chunk) if gather else chunk):
                    yield ready
                if chunk is None:
                    if self._pipeline.state is PipelineState.DONE:
                        return
                    backlog = 0
                    await self._wait_async()
                elif (backlog := backlog + len(chunk)) >= BACKLOG_SECONDS * self.sample_rate:
                    backlog = 0
                    await take_turn()

    def _wait(self) -> None:
        if (seconds := self._pipeline.wait_seconds) is None:
            self._wakeup.wait()
        elif seconds:
            timer = threading.Timer(seconds, Wakeup.raise_all, [[self._wakeup]])
            timer.start()
            self._wakeup.wait()
            timer.cancel()

    async def _wait_async(self) -> None:
        if (seconds := self._pipeline.wait_seconds) is None:
            await self._wakeup.wait_async()
        elif seconds:
            timer = asyncio.get_running_loop().call_later(seconds, Wakeup.raise_all, [self._wakeup])
            try:
                await self._wakeup.wait_async()
            finally:
                timer.cancel()
        if seconds == 0 or self._pipeline.is_ahead:
            await take_turn()

    def _read(self) -> Samples | None:
        if (chunk := self._pipeline.read()) is not None:
            self.seconds, self.first_read = (
                self.seconds + len(chunk) / self.sample_rate,
                self.first_read or perf_counter(),
            )
        return chunk

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        finally:
            self.close()
            self._pipeline.discard()

    def __enter__(self) -> "Speech":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class LiveSpeech(Speech):
    """Speech of text that is still being written. Its writer never waits, and may be another thread."""

    def write(self, text: str) -> None:
        """Adds any fragment of text. A sentence is spoken as soon as it is surely over."""
        self._pipeline.segmenter.write(text)
        Wakeup.raise_all([self._wakeup])

    def flush(self) -> None:
        """Speaks what has been written, finished or not."""
        self._pipeline.segmenter.flush()
        Wakeup.raise_all([self._wakeup])

    def end(self) -> None:
        """Ends the text, so that iteration stops after the last audio."""
        self._pipeline.segmenter.end()
        Wakeup.raise_all([self._wakeup])
