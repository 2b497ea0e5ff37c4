"""Options that a request may set for every family. Given at load, they become the defaults."""

from typing import Literal

from pydantic import Field, field_validator

from vox8.settings.pronunciations import Entries, parse_entries
from vox8.settings.table import Options


class SpeechOptions(Options):
    voice: str = Field(default="", description="A saved voice's name, a clip's path, or `random` for a new speaker.")
    ref_text: str = Field(default="", max_length=4000, description="What the clip says.")
    clone_mode: Literal["auto", "reference", "continuation", "both"] = Field(
        default="auto", description="How the clip is shown to the model."
    )
    instructions: str = Field(default="", max_length=4096, description="A description of the voice or of the delivery.")
    language: str = Field(default="", max_length=64, description="The text's language. It is detected by default.")
    normalize: bool = Field(default=False, description="Write numbers out as words.")
    text_format: Literal["auto", "plain", "markdown", "ssml"] = Field(
        default="auto", description="`auto` drops only what is surely markup. With `plain`, every character is kept."
    )
    code_blocks: Literal["skip", "read"] = Field(default="skip", description="What to do with a fenced code block.")
    actions: Literal["skip", "read"] = Field(
        default="skip", description="What to do with a role-play action, such as `*smiles warmly*`."
    )
    pronunciations: Entries = Field(
        default=(), description="Entries of `word=respelling` or `word={phonemes}`, or a JSON object of them."
    )
    segment_seconds: float | None = Field(
        default=None,
        ge=2,
        le=30,
        description="Expected speech in one segment. The model sets the default: 12 s for most.",
    )
    seed: int | None = Field(default=None, ge=0, lt=2**63, description="Repeats a take. A new one is drawn by default.")
    temperature: float = Field(
        default=1.0,
        ge=0,
        le=2,
        description="Scales the model's randomness: its starting noise, or its logits.",
    )
    max_steps: int | None = Field(
        default=None,
        ge=1,
        le=8192,
        description="Cut each segment after this many steps of the model, as a rule 160 ms each.",
    )
    retry_badcase: bool = Field(default=True, description="Redo a bad take that has not been sent yet.")
    retry_badcase_max_times: int = Field(default=3, ge=1, le=10, description="Takes of one segment before it fails.")
    speed: float = Field(default=1.0, ge=0.25, le=4, description="Tempo, at the same pitch.")
    gain_db: float = Field(default=0.0, ge=-40, le=20, description="Level change in decibels.")
    fade_out: float = Field(default=0.0, ge=0, le=10, description="Seconds over which the end fades to silence.")
    sample_rate: int | None = Field(
        default=None, ge=8000, le=96000, description="Output rate. The model's own by default."
    )
    priority: Literal["auto", "interactive", "batch"] = Field(
        default="auto",
        description="`interactive` is scheduled by its listener's clock, and `batch` takes what is left. "
        "`auto` is `batch` for a whole request.",
    )

    @field_validator("pronunciations", mode="before")
    @classmethod
    def _parse_pronunciations(cls, given: object) -> Entries:
        return parse_entries(given)
