"""What all requests share: the model, its scheduler and the encoder of clips."""

from collections.abc import Callable, Generator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import numpy as np

from vox8.audio.clip import SHORTEST_SECONDS, Recording, trim
from vox8.errors import Cancelled, DeviceLost, SynthesisError
from vox8.models.digest import model_digest
from vox8.reading import Reading
from vox8.runner import Runner, Samples, Take
from vox8.scheduler import Caller, Scheduler
from vox8.settings import LoadOptions
from vox8.voices import VoiceLibrary
from vox8.voices.anchors import AnchorStore
from vox8.voices.legacy import path_keys
from vox8.voices.voice import Clip
from vox8.wakeup import Wakeup

Result = TypeVar("Result")


class Studio:
    def __init__(self, runner: Runner, options: LoadOptions, voices: VoiceLibrary, weights: Path) -> None:
        """`weights` is the model's folder, or its GGUF file."""
        self.runner, self.info, self.voices = runner, runner.info, voices
        store, digest = voices.folder / ".speakers", model_digest(weights, options.lora)
        earlier = path_keys(store, self.info.folder, options.lora, digest)
        self.anchors = AnchorStore(store, digest, self.info.clip_encoder, earlier)
        self.scheduler = Scheduler(runner, options.max_queue)
        self._background = ThreadPoolExecutor(1, "vox8-voices")
        self._closed = False

    def read(self, caller: Caller, take: Take, expected_seconds: float) -> Reading:
        return Reading(self.runner, self.scheduler, caller, take, expected_seconds)

    def encode(self, recording: Recording) -> Clip:
        """Blocks until the device has done it."""
        encoded = self.scheduler.call(lambda: self.runner.encode_clip(recording.samples))
        if not all(np.isfinite(array).all() for array in encoded.values()):
            raise SynthesisError("the model could not encode the clip")
        return Clip(encoded, len(recording.samples) / self.info.clip_rate, recording.complete, recording.ends_cleanly)

    def encode_speech(self, chunks: list[Samples]) -> Clip:
        """The model's own output as a clip to clone. Blocks."""
        import soxr

        rate = self.info.clip_rate
        recording = trim(soxr.resample(np.concatenate(chunks), self.info.sample_rate, rate), rate)
        missing = max(0, int(SHORTEST_SECONDS * rate) - len(recording.samples))
        return self.encode(recording._replace(samples=np.pad(recording.samples, (0, missing))))

    def in_background(self, caller: Caller, work: Callable[[], Result]) -> Generator[None, None, Result]:
        """Gives None until `work`, which may block, is done; the caller is then woken."""
        try:
            future = self._background.submit(work)
        except RuntimeError:
            raise Cancelled("the model was unloaded") from None
        future.add_done_callback(lambda _: Wakeup.raise_all([caller.wakeup]))
        try:
            while not future.done():
                yield None
            return future.result()
        except CancelledError:
            raise Cancelled("the model was unloaded") from None
        finally:
            future.cancel()

    def check_open(self) -> None:
        """For a request that waits for text, and so has no job to bring it the news."""
        if self.scheduler.lost.is_set():
            raise DeviceLost("the device has failed")
        if self._closed:
            raise Cancelled("the model was unloaded")

    def close(self) -> None:
        self._closed = True
        self.scheduler.close()
        self._background.shutdown(cancel_futures=True)
