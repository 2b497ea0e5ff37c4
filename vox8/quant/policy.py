"""What an artifact says about itself. Every format version ever written must stay readable."""

from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from vox8.errors import LoadError
from vox8.quant.documents import read_document

FORMAT_VERSION = 1
POLICY_FILE = "vox8-policy.json"
WEIGHTS_FILE = "model-fp8.safetensors"

Scheme = Literal["channel", "static"]


class Source(BaseModel):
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
    source: Source
    adapters: list[MergedAdapter] = []
    fp8_modules: list[str]
    calibration: Calibration | None = None


class _AnyPolicy(BaseModel):
    format_version: int


def read_policy(folder: Path) -> Policy | None:
    """None for a folder that vox8 did not write."""
    path = folder / POLICY_FILE
    if not path.exists():
        return None
    if (version := read_document(path, _AnyPolicy).format_version) > FORMAT_VERSION:
        raise LoadError(f"{path} is of format version {version}, and this vox8 reads up to {FORMAT_VERSION}: update it")
    return read_document(path, Policy)
