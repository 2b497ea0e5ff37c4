"""Options that are fixed when a model loads."""

import re
from pathlib import Path
from typing import Literal

from pydantic import Field, field_validator, model_validator

from vox8.settings.table import Options

_SCALED = re.compile(r"(.+):\s*([-+]?[0-9.]+)")


class Adapter(Options):
    path: Path
    scale: float = 1.0

    @model_validator(mode="before")
    @classmethod
    def _from_text(cls, value: object) -> object:
        """`PATH` or `PATH:SCALE`."""
        if not isinstance(value, str | Path):
            return value
        scaled = _SCALED.fullmatch(str(value))
        return {"path": scaled[1], "scale": scaled[2]} if scaled else {"path": value}


class LoadOptions(Options):
    device: str = Field(
        default="auto",
        pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$",
        description="`cpu`, `cuda`, `cuda:N` or `mps`. `auto` takes the GPU with the most free memory, else the CPU.",
    )
    optimize: bool = Field(default=True, description="Use Triton kernels and CUDA graphs. Off is plain eager PyTorch.")
    quantization: Literal["auto", "fp8", "fp8-lm", "int8", "int4-lm", "none"] = Field(
        default="auto",
        description="`fp8`, or `fp8-lm`, which leaves the DiT unrounded; on a CPU `int8`, or `int4-lm`, which has "
        "4-bit language models; or `none` (BF16 on a GPU, float32 on a CPU). `auto` is `fp8` on a GPU and `int8` on a "
        "CPU.",
    )
    slots: int | None = Field(
        default=None, ge=1, le=256, description="Segments that are spoken at once. The default suits the device."
    )
    context: int = Field(
        default=1536, ge=64, le=8192, description="Positions that one slot holds: clip, text and speech."
    )
    max_queue: int = Field(default=256, ge=0, le=4096, description="Requests that may wait when every slot is busy.")
    threads: int | None = Field(default=None, ge=1, le=1024, description="CPU threads. PyTorch chooses by default.")
    voices_dir: Path | None = Field(default=None, description="The folder of saved voices.")
    models_dir: Path | None = Field(default=None, description="The folder that relative clip paths start from.")
    lora: tuple[Adapter, ...] = Field(
        default=(), description="LoRA adapters to merge into the weights: `PATH` or `PATH:SCALE`."
    )

    @field_validator("lora", mode="before")
    @classmethod
    def _one_or_many(cls, value: object) -> object:
        return [value] if isinstance(value, str | Path) else value
