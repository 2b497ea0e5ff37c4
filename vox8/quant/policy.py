"""What an FP8 folder is calibrated on, and what it says about itself. Every format version must stay readable."""

from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from pydantic import BaseModel, Field

from vox8.errors import LoadError
from vox8.loading.documents import read_document

FORMAT_VERSION = 1
POLICY_FILE = "vox8-policy.json"
WEIGHTS_FILE = "model-fp8.safetensors"

Scheme = Literal["channel", "static"]


class ReferenceAudio(NamedTuple):
    """An audio file to clone."""

    audio: bytes  # a file's content
    transcript: str  # Without one, the clip serves as a reference only.


class CalibrationSet(NamedTuple):
    texts: Sequence[str]
    clips: Sequence[ReferenceAudio]
    max_patches: int  # of each take


class Provenance(BaseModel):
    model: str  # a hub id, or a folder's own name
    revision: str  # the hub's commit, or "sha256:" and the digest of the weights file


class MergedAdapter(BaseModel):
    name: str
    sha256: str
    scale: float


class Saturation(BaseModel):
    """How one activation scale fared on held-out text. It saturates where an input is beyond 448 x scale."""

    modules: list[str]  # they share the input, and so the scale
    scale: float
    rows: int
    saturated_rows: int
    peak: float  # the largest input, as a share of 448 x scale


class Calibration(BaseModel):
    texts: int
    held_out_texts: int
    takes: int
    voice_modes: list[str]
    solver_steps: list[int]
    headroom: float
    saturation: list[Saturation]


class Policy(BaseModel):
    format_version: int = Field(ge=1)
    scheme: Scheme
    source: Provenance
    adapters: list[MergedAdapter] = []
    fp8_modules: list[str]
    calibration: Calibration | None = None


class _AnyPolicy(BaseModel):
    format_version: int


def read_policy(folder: Path) -> Policy | None:
    """The folder's policy, or None if vox8 did not write it."""
    path = folder / POLICY_FILE
    if not path.exists():
        return None
    if (version := read_document(path, _AnyPolicy).format_version) > FORMAT_VERSION:
        raise LoadError(f"{path} is of format version {version}, and this vox8 reads up to {FORMAT_VERSION}: update it")
    return read_document(path, Policy)
