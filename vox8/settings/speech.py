"""Options that each request may set. Given at load, they become the defaults."""

from typing import Literal

from pydantic import Field

from vox8.settings.table import Options

MAX_SOLVER_STEPS = 50

# What only one kind of model acts on. Any other refuses these.
VOXCPM_OPTIONS = frozenset(("cfg_value", "inference_timesteps", "retry_badcase_ratio_threshold"))
ZONOS2_OPTIONS = frozenset(
    (
        *("top_k", "top_p", "min_p", "repetition_penalty", "repetition_window", "repetition_codebooks"),
        *("clean_speaker_background", "accurate_mode", "speaking_rate", "lufs", "estimated_snr", "max_pause"),
        *("estimated_bandlimit_hz", "leading_silence_s", "trailing_silence_s"),
    )
)


class SpeechOptions(Options):
    voice: str = Field(default="", description="A saved voice's name, a clip's path, or `random` for a new speaker.")
    ref_text: str = Field(default="", max_length=4000, description="What the clip says.")
    clone_mode: Literal["auto", "reference", "continuation", "both"] = Field(
        default="auto", description="How the clip is shown to the model."
    )
    instructions: str = Field(default="", max_length=4096, description="A description of the voice or of the delivery.")
    language: str = Field(default="", max_length=64, description="The text's language. It is detected by default.")
    normalize: bool = Field(default=False, description="Write numbers out as words.")
    segment_seconds: float | None = Field(
        default=None,
        ge=2,
        le=30,
        description="Expected speech in one segment: 12 s (ZONOS2: 10 s), unless the model's folder sets less.",
    )
    seed: int | None = Field(default=None, ge=0, lt=2**63, description="Repeats a take. A new one is drawn by default.")
    cfg_value: float = Field(
        default=2.0, ge=0.1, le=10, description="VoxCPM: guidance, or how closely speech follows text and voice."
    )
    inference_timesteps: int = Field(
        default=10, ge=2, le=MAX_SOLVER_STEPS, description="VoxCPM: solver steps for each patch."
    )
    temperature: float = Field(
        default=1.0,
        ge=0,
        le=2,
        description="Scales the solver's starting noise, or ZONOS2's logits, where the default is 1.15.",
    )
    max_steps: int | None = Field(
        default=None, ge=1, le=8192, description="Cut each segment after this many 160 ms patches."
    )
    retry_badcase: bool = Field(default=True, description="Redo a bad take that has not been sent yet.")
    retry_badcase_max_times: int = Field(default=3, ge=1, le=10, description="Takes of one segment before it fails.")
    retry_badcase_ratio_threshold: float = Field(
        default=6.0,
        ge=1,
        le=50,
        description="VoxCPM: patches a text token past which a take is a runaway. Scales the cap by seconds too.",
    )
    speed: float = Field(default=1.0, ge=0.25, le=4, description="Tempo, at the same pitch.")
    gain_db: float = Field(default=0.0, ge=-40, le=20, description="Level change in decibels.")
    fade_out: float = Field(default=0.0, ge=0, le=10, description="Seconds over which the end fades to silence.")
    sample_rate: int | None = Field(
        default=None, ge=8000, le=96000, description="Output rate. The model's own by default."
    )
    top_k: int = Field(default=106, ge=0, le=1026, description="ZONOS2: draw from this many likeliest codes. 0 is off.")
    top_p: float = Field(default=0.0, ge=0, le=1, description="ZONOS2: draw from this much of the mass. 0 is off.")
    min_p: float = Field(
        default=0.18, ge=0, le=1, description="ZONOS2: drop codes below this share of the likeliest's probability."
    )
    repetition_penalty: float = Field(default=1.2, ge=1, le=10, description="ZONOS2: divides recent codes' logits.")
    repetition_window: int = Field(default=50, ge=0, le=8192, description="ZONOS2: frames for which a code is recent.")
    repetition_codebooks: int = Field(
        default=8, ge=-1, le=9, description="ZONOS2: how many codebooks, from the first, are penalised. -1 is all."
    )
    clean_speaker_background: bool = Field(default=False, description="ZONOS2: the voice's clip is free of noise.")
    accurate_mode: bool = Field(default=True, description="ZONOS2: keep close to the voice. Off is more expressive.")
    speaking_rate: float | None = Field(
        default=None, gt=0, le=100, description="ZONOS2: the pace to speak at, in UTF-8 bytes a second. 19 is usual."
    )
    lufs: float | None = Field(default=None, description="ZONOS2: the loudness to aim at, from -50 to -5.")
    estimated_snr: float | None = Field(default=None, description="ZONOS2: signal to noise to aim at, 0 to 60 dB.")
    max_pause: float | None = Field(default=None, ge=0, description="ZONOS2: the longest pause to aim at, up to 6 s.")
    estimated_bandlimit_hz: float | None = Field(default=None, gt=0, description="ZONOS2: the bandwidth to aim at.")
    leading_silence_s: float | None = Field(default=None, ge=0, description="ZONOS2: silence before each segment.")
    trailing_silence_s: float | None = Field(default=0.25, ge=0, description="ZONOS2: silence after each segment.")
