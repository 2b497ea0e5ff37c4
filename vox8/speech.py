"""One request's audio as it is made."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from vox8.audio.compress import gathered
from vox8.audio.effects import resampled
from vox8.audio.encode import format_of
from vox8.reading import BACKLOG_SECONDS
from vox8.runner import Samples
from vox8.wakeup import Wakeup

if TYPE_CHECKING:
    from vox8.narration import Narration


class Segment(NamedTuple):
    text: str
    start: float  # seconds into the output
    end: float


class Speech:
    """Chunks of mono float32 samples, for one `for` or `async for`. Close it, or use `with`, to cancel early."""

    def __init__(self, narration: "Narration", chunks: Iterator[Samples | None], sample_rate: int, seed: int) -> None:
        """`chunks` never blocks: None means that nothing is ready until the next wakeup."""
        self.sample_rate = sample_rate
        self.seed = seed  # repeats this audio
        self.segments = narration.segments  # grows as each one is finished
        self._narration, self._chunks, self._wakeup = narration, chunks, narration.caller.wakeup

    @property
    def mode(self) -> str:
        """How the first segment's voice is cloned: "none", "reference", "continuation" or "both"."""
        return self._narration.casting.mode

    @property
    def notes(self) -> list[str]:
        """Sentences that say if the clip was cut or its transcript is not used. Complete by the first speech."""
        return list(self._narration.casting.notes)

    @property
    def progress(self) -> float:
        """The share of the text that has been spoken, from 0 to 1."""
        return self._narration.progress

    def samples(self) -> Samples:
        """Waits for the rest of the audio and joins it."""
        self._narration.whole = True
        return np.concatenate([np.zeros(0, np.float32), *self])

    def save(self, path: str | Path) -> None:
        """Writes the rest of the audio, whole or not at all, in the format that the extension names.

        It is resampled if the format cannot hold `sample_rate`.
        """
        self._narration.whole = True
        with self:
            audio_format = format_of(Path(path))
            rate = audio_format.nearest_rate(self.sample_rate)
            chunks = resampled(iter(self), self.sample_rate, rate)
            audio_format.save(Path(path), (chunk for chunk in chunks if chunk is not None), rate)

    def close(self) -> None:
        """Safe from any thread, and more than once."""
        self._narration.close()

    def __iter__(self) -> Iterator[Samples]:
        with self:
            for chunk in self._chunks:
                if chunk is None:
                    self._wakeup.wait()
                else:
                    yield chunk

    def __aiter__(self) -> AsyncIterator[Samples]:
        return self._read_async(self._chunks)

    def gathered(self) -> AsyncIterator[Samples]:
        """As `async for`, but long audio that is ready comes in chunks of up to 48 s, for an encoder's threads."""
        return self._read_async(gathered(self._chunks, self.sample_rate))

    async def _read_async(self, chunks: Iterator[Samples | None]) -> AsyncIterator[Samples]:
        with self:
            backlog = 0
            for chunk in chunks:
                if chunk is None:
                    backlog = 0
                    await self._wakeup.wait_async()
                    continue
                if len(chunk):
                    yield chunk
                backlog += len(chunk)
                # It must not keep the loop from the other streams.
                if backlog >= BACKLOG_SECONDS * self.sample_rate or not len(chunk):
                    backlog = 0
                    await asyncio.sleep(0)

    def __enter__(self) -> "Speech":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class LiveSpeech(Speech):
    """Speech of text that is still being written. Its writer never waits, and may be another thread."""

    def write(self, text: str) -> None:
        """Any fragment. A sentence is spoken once the start of the next one shows that it has ended."""
        self._narration.script.write(text)
        Wakeup.raise_all([self._wakeup])

    def flush(self) -> None:
        """Speaks what has been written, finished or not."""
        self._narration.script.flush()
        Wakeup.raise_all([self._wakeup])

    def end(self) -> None:
        """No more text will come: iteration stops after the last audio."""
        self._narration.script.end()
        Wakeup.raise_all([self._wakeup])
