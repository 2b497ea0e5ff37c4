"""Options of the HTTP server itself."""

from typing import Annotated

from pydantic import Field, StringConstraints

from vox8.settings import Options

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
