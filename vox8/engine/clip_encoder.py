"""Encoding clips on the device's thread, for callers who may block and for those who may not."""

from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from vox8.audio.clip import SHORTEST_SECONDS, DecodedClip, trim
from vox8.audio.pcm import Samples
from vox8.engine.scheduler import Scheduler
from vox8.engine.wakeup import Wakeup
from vox8.errors import Cancelled, SynthesisError
from vox8.voices.voice import EncodedClip

Result = TypeVar("Result")


class ClipEncoder:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self._info = scheduler, scheduler.runner.info
        self._background = ThreadPoolExecutor(1, "vox8-voices")

    def encode(self, clip: DecodedClip) -> EncodedClip:
        """Blocks until the device has done it."""
        features = self._scheduler.run_on_device(lambda: self._scheduler.runner.encode_clip(clip.samples))
        if not all(np.isfinite(array).all() for array in features.values()):
            raise SynthesisError("the model could not encode the clip")
        return EncodedClip(features, len(clip.samples) / self._info.clip_rate, clip.complete, clip.ends_cleanly)

    def encode_speech(self, chunks: list[Samples]) -> EncodedClip:
        """Encodes the model's own output, to be cloned. Blocks."""
        import soxr

        rate = self._info.clip_rate
        clip = trim(soxr.resample(np.concatenate(chunks), self._info.sample_rate, rate), rate)
        missing = max(0, int(SHORTEST_SECONDS * rate) - len(clip.samples))
        return self.encode(clip._replace(samples=np.pad(clip.samples, (0, missing))))

    def in_background(self, work: Callable[[], Result], wakeup: Wakeup) -> Future[Result]:
        """Runs blocking `work` on a thread, and raises `wakeup` when it is done."""
        try:
            future = self._background.submit(work)
        except RuntimeError:
            raise Cancelled("the model was unloaded") from None
        future.add_done_callback(lambda _: Wakeup.raise_all([wakeup]))
        return future

    def close(self) -> None:
        """Stops the thread. Close the scheduler first, so that queued work fails at once."""
        self._background.shutdown()
