"""What every front of `vox8 serve` works with."""

import contextlib
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Literal, NamedTuple

from vox8.audio.encode import Format
from vox8.engine.speech import Speech
from vox8.serve.encoders import EncoderPool
from vox8.serve.model_host import ModelHost
from vox8.timestamps.aligner import Aligner
from vox8.timestamps.times import TimedSegment
from vox8.timestamps.timestamps import Timestamps

PATIENCE_SECONDS = 120.0  # for a segment's alignment: the first may have to wait for a download

Granularity = Literal["segment", "word"]
Stream = AsyncGenerator[bytes | TimedSegment, None]


class Services(NamedTuple):
    host: ModelHost
    encoders: EncoderPool
    aligner: Aligner

    def stream(
        self,
        speech: Speech,
        audio_format: Format,
        timestamps: Granularity | None,
        whole: bool = False,
        patience: float = PATIENCE_SECONDS,
        after_audio: Callable[[], Awaitable[None]] | None = None,
    ) -> contextlib.aclosing[Stream]:
        """A speech's encoded audio, with its segments' times among the pieces if they are asked for.

        `after_audio` is called if times may follow the last audio.
        """
        audio = self.encoders.encode(speech, audio_format)
        if not timestamps:
            return contextlib.aclosing(audio)
        times = Timestamps(speech, self.aligner if timestamps == "word" else None, whole, patience)
        return contextlib.aclosing(times.among(audio, after_audio))
