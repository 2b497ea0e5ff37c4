"""ZONOS2's own options, and its own defaults for the common ones."""

from pydantic import Field

from vox8.settings import LoadOptions, SpeechOptions

STEP_SECONDS = 0.16  # what `max_steps` counts: a frame is only 12 ms


class Zonos2LoadOptions(LoadOptions):
    slots: int = 4  # More would pass 10 GB.
    context: int = 2048  # A slow speaker may take twice the expected time.
    expert_cache: int | None = Field(
        default=None,
        ge=16,
        le=4096,
        description="Keep the experts in host memory, and this many of the busiest (19 MB each) on the card.",
    )


class Zonos2Options(SpeechOptions):
    temperature: float = 1.15
    top_k: int = Field(default=106, ge=0, le=1026, description="Draw from this many likeliest codes. 0 is off.")
    top_p: float = Field(default=0.0, ge=0, le=1, description="Draw from this much of the mass. 0 is off.")
    min_p: float = Field(
        default=0.18, ge=0, le=1, description="Drop codes below this share of the likeliest's probability."
    )
    repetition_penalty: float = Field(default=1.2, ge=1, le=10, description="Divides recent codes' logits.")
    repetition_window: int = Field(default=50, ge=0, le=8192, description="Frames for which a code is recent.")
    repetition_codebooks: int = Field(
        default=8, ge=-1, le=9, description="How many codebooks, from the first, are penalised. -1 is all."
    )
    clean_speaker_background: bool = Field(default=False, description="The voice's clip is free of noise.")
    accurate_mode: bool = Field(default=True, description="Keep close to the voice. Off is more expressive.")
    speaking_rate: float | None = Field(
        default=None, gt=0, le=100, description="The pace to speak at, in UTF-8 bytes a second. 19 is usual."
    )
    lufs: float | None = Field(default=None, description="The loudness to aim at, from -50 to -5.")
    estimated_snr: float | None = Field(default=None, description="Signal to noise to aim at, 0 to 60 dB.")
    max_pause: float | None = Field(default=None, ge=0, description="The longest pause to aim at, up to 6 s.")
    estimated_bandlimit_hz: float | None = Field(default=None, gt=0, description="The bandwidth to aim at.")
    leading_silence_s: float | None = Field(default=None, ge=0, description="Silence before each segment.")
    trailing_silence_s: float | None = Field(default=0.25, ge=0, description="Silence after each segment.")
