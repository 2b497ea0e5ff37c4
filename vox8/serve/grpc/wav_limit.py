"""Refuses a whole request whose audio would not fit in a WAV file, whose sizes have 32 bits."""

from collections.abc import AsyncIterator

from vox8.audio.pcm import Samples
from vox8.engine.speech import Speech
from vox8.errors import InvalidInput
from vox8.text.duration import expected_seconds

LARGEST_DATA = 2**32 - 1 - 36  # bytes; the RIFF size also counts 36 of the header


async def within_wav_limit(speech: Speech, text: str) -> AsyncIterator[Samples]:
    """Raises as soon as the audio so far, plus the audio expected of the remaining text, is too large."""
    bytes_per_second = 2 * speech.sample_rate
    expected, made = expected_seconds(" ".join(text.split())) / speech.options.speed * bytes_per_second, 0

    def check(size: float) -> None:
        if size > LARGEST_DATA:
            raise InvalidInput(
                f"the audio would pass the 4 GiB that a WAV file holds, which is "
                f"{LARGEST_DATA / bytes_per_second / 3600:.1f} hours at {speech.sample_rate} Hz; "
                "stream it, split the text, or lower sample_rate"
            )

    check(expected)
    async for chunk in speech:
        made += 2 * len(chunk)
        check(made + expected * (1 - speech.progress))
        yield chunk
