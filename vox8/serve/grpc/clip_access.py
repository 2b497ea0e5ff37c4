"""Decides which clips LocalAI's callers may name by path."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

from vox8.engine.engine import Engine
from vox8.serve.grpc import host_files
from vox8.serve.grpc.translate import LoadRequest
from vox8.system.allowed_paths import AllowedPaths


def allowed_clips(load: LoadRequest, engine: Engine, yaml_voices: list[str]) -> AllowedPaths:
    """The allowlist for a loaded model."""
    named = [*load.backend.clip_dirs.split(":"), engine.defaults.voice, *yaml_voices]
    roots = [engine.info.folder, engine.voices.folder]
    if load.models_folder:
        roots.append(load.models_folder)
    roots += [load.path_of(name) for name in map(str.strip, named) if name and name.isprintable()]
    include = [host_files.VOICE_PROFILE, *[host_files.STAGED_CLIP] * load.backend.staged_clips]
    return AllowedPaths(tuple(roots), re.compile("|".join(include)), re.compile(host_files.GENERATED))


def read_yaml_voices(models_folder: Path | None, identity: str) -> Iterator[str]:
    """The `tts.voice` of this model's YAMLs. LocalAI sends it as if the caller had chosen it."""
    import yaml

    for path in (*models_folder.glob("*.yaml"), *models_folder.glob("*.yml")) if models_folder else ():
        try:
            parsed = yaml.safe_load(path.read_bytes())
        except (OSError, ValueError, yaml.YAMLError):
            continue
        for config in parsed if isinstance(parsed, list) else [parsed]:
            with contextlib.suppress(AttributeError, KeyError, TypeError):  # not a model with a voice
                if (config.get("parameters") or {}).get("model", config.get("name")) == identity:
                    yield config["tts"]["voice"].strip()
