"""Options that each request may set. Given at load, they become the defaults."""

from typing import Literal

from pydantic import Field

from vox8.settings.table import Options

MAX_SOLVER_STEPS = 50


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
        description="Expected speech in one segment: 12 s, unless the model's folder sets less.",
    )
    seed: int | None = Field(default=None, ge=0, lt=2**63, description="Repeats a take. A new one is drawn by default.")
    cfg_value: float = Field(
        default=2.0, ge=0.1, le=10, description="Guidance: how closely speech follows text and voice."
    )
    inference_timesteps: int = Field(default=10, ge=2, le=MAX_SOLVER_STEPS, description="Solver steps for each patch.")
    temperature: float = Field(default=1.0, ge=0, le=2, description="Scales the solver's starting noise.")
    max_steps: int | None = Field(
        default=None, ge=1, le=8192, description="Cut each segment after this many 160 ms patches."
    )
    retry_badcase: bool = Field(default=True, description="Redo a bad take that has not been sent yet.")
    retry_badcase_max_times: int = Field(default=3, ge=1, le=10, description="Takes of one segment before it fails.")
    retry_badcase_ratio_threshold: float = Field(
        default=6.0, ge=1, le=50, description="Patches for each text token past which a take counts as a runaway."
    )
    speed: float = Field(default=1.0, ge=0.25, le=4, description="Tempo, at the same pitch.")
    gain_db: float = Field(default=0.0, ge=-40, le=20, description="Level change in decibels.")
    fade_out: float = Field(default=0.0, ge=0, le=10, description="Seconds over which the end fades to silence.")
    sample_rate: int | None = Field(
        default=None, ge=8000, le=96000, description="Output rate. The model's own by default."
    )
