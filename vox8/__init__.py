"""Fast, dependable VoxCPM2 text-to-speech."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from vox8.engine.engine import Engine
    from vox8.engine.speech import Speech
    from vox8.errors import Vox8Error
    from vox8.timestamps.aligner import Aligner
    from vox8.timestamps.timestamps import Timestamps

__all__ = ["Aligner", "Engine", "Speech", "Timestamps", "Vox8Error"]

_MODULES = {
    "Aligner": "timestamps.aligner",
    "Timestamps": "timestamps.timestamps",
    "Engine": "engine.engine",
    "Speech": "engine.speech",
    "Vox8Error": "errors",
}


def __getattr__(name: str) -> object:
    """Imports late, so that the command line starts, and the backend opens its port, before anything heavy loads."""
    if name not in _MODULES:
        raise AttributeError(f"module 'vox8' has no attribute {name!r}")
    return getattr(import_module(f"vox8.{_MODULES[name]}"), name)
