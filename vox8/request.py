"""What a front asks of the engine."""

from collections.abc import Mapping
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Request:
    text: str
    # `SpeechOptions` by name, typed or as text. They override the engine's defaults.
    options: Mapping[str, object] = field(default_factory=dict)
    # An audio file's bytes to clone, in place of the `voice` option.
    clip: bytes | None = None
    # Whether `voice` may name a file on this machine. Fronts that strangers can reach leave it off.
    allow_paths: bool = False
    # The caller plays nothing until the end, so any bad take can still be redone.
    whole: bool = False
