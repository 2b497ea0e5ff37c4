"""Options of the HTTP server itself."""

from typing import Annotated

from pydantic import Field, StringConstraints

from vox8.settings import Options
from vox8.timestamps.clip import DEFAULT_ALIGNER

# Where an option comes from when no flag gives it.
ENVIRONMENT = {"host": "VOXCPM_HOST", "port": "VOXCPM_PORT", "api_key": "VOXCPM_API_KEY"}

_Origin = Annotated[str, StringConstraints(to_lower=True, pattern=r"^[\w-]+://[^/\s*]+$")]


class ServerOptions(Options):
    host: str = Field(default="127.0.0.1", min_length=1, description="The address to listen on. Also `VOXCPM_HOST`.")
    port: int = Field(default=8080, ge=0, le=65535, description="0 takes any free port. Also `VOXCPM_PORT`.")
    api_key: str = Field(
        default="", description="Guards every route but health. `VOXCPM_API_KEY` keeps it out of the process list."
    )
    allow_no_key: bool = Field(
        default=False, description="Listen beyond loopback with no key, open to the whole network."
    )
    allow_origin: tuple[_Origin, ...] = Field(
        default=(),
        description="Another site, such as `https://chat.example`, whose pages may call this server. May repeat.",
    )
    max_body_mb: int = Field(default=72, ge=1, le=1024, description="The largest request, in MiB.")
    idle_unload: float | None = Field(
        default=None, gt=0, description="Seconds of silence after which the model's memory is given back."
    )
    wyoming_port: int | None = Field(
        default=None,
        ge=0,
        le=65535,
        description="Also speak Wyoming, for Home Assistant, on this port: as a rule 10200.",
    )
    wyoming_host: str = Field(
        default="127.0.0.1",
        min_length=1,
        description="Wyoming's own address. It has no key, so any but loopback is open to all who reach it.",
    )
    aligner: str = Field(
        default=DEFAULT_ALIGNER,
        min_length=1,
        description="The multilingual Whisper that times words: a folder, a hub id, or `none` for estimates.",
    )
    aligner_device: str = Field(
        default="auto",
        pattern=r"^(auto|cpu|cuda(:\d+)?)$",
        description="`cpu`, `cuda` or `cuda:N`. `auto` follows `device`. A GPU that has no room gives way to the CPU.",
    )
