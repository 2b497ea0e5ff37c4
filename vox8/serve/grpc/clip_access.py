"""Decides which clips LocalAI's callers may name by path."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path

from vox8.allowed_paths import AllowedPaths
from vox8.engine import Engine
from vox8.serve.grpc import host_files
from vox8.serve.grpc.translate import LoadOrder


def allowed_clips(order: LoadOrder, engine: Engine, identity: str) -> AllowedPaths:
    """`identity` is the YAML's `parameters.model`. This reads files, so a coroutine calls it in a thread."""
    named = [*order.backend.clip_dirs.split(":"), engine.defaults.voice]
    roots = [engine.info.folder, engine.voices.folder]
    if order.models_folder:
        roots.append(order.models_folder)
        named += _yaml_voices(order.models_folder, identity)
    roots += [order.path_of(name) for name in map(str.strip, named) if name and name.isprintable()]
    include = [host_files.VOICE_PROFILE, *[host_files.STAGED_CLIP] * order.backend.staged_clips]
    return AllowedPaths(tuple(roots), re.compile("|".join(include)), re.compile(host_files.GENERATED))


def _yaml_voices(models_folder: Path, identity: str) -> Iterator[str]:
    """LocalAI sends `tts.voice` as if the caller had chosen it, so only the YAML shows that the operator did."""
    import yaml

    for path in (*models_folder.glob("*.yaml"), *models_folder.glob("*.yml")):
        try:
            parsed = yaml.safe_load(path.read_bytes())
        except (OSError, ValueError, yaml.YAMLError):
            continue
        for config in parsed if isinstance(parsed, list) else [parsed]:
            with contextlib.suppress(AttributeError, KeyError, TypeError):  # not a model with a voice
                if (config.get("parameters") or {}).get("model", config.get("name")) == identity:
                    yield config["tts"]["voice"].strip()
