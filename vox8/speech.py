"""One request's audio as it is made."""

from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from vox8.runner import Samples
from vox8.wakeup import Wakeup


class Segment(NamedTuple):
    text: str
    start: float  # seconds into the output
    end: float


@dataclass(eq=False)
class Speech:
    """Chunks of mono float32 samples, for one `for` or `async for`. Close it, or use `with`, to cancel early."""

    sample_rate: int
    seed: int
    _chunks: Iterator[Samples | None]  # never blocks: None means that nothing is ready until the next wakeup
    _wakeup: Wakeup
    close: Callable[[], None]  # safe from any thread, and more than once
    segments: list[Segment] = field(default_factory=list)  # grows as each one is finished

    def __iter__(self) -> Iterator[Samples]:
        with self:
            for chunk in self._chunks:
                if chunk is None:
                    self._wakeup.wait()
                else:
                    yield chunk

    async def __aiter__(self) -> AsyncIterator[Samples]:
        with self:
            for chunk in self._chunks:
                if chunk is None:
                    await self._wakeup.wait_async()
                else:
                    yield chunk

    def __enter__(self) -> "Speech":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
