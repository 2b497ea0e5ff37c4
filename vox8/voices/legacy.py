"""Finds the pinned speakers that were stored under a model's path, as vox8 did before it keyed them by content."""

import contextlib
import hashlib
import json
from collections.abc import Iterator, Sequence
from pathlib import Path

from vox8.errors import LoadError
from vox8.settings import Adapter
from vox8.system.files import write_whole
from vox8.voices.digest import model_digest

_OWNERS = "paths.json"  # for each path key, the digest of the model that was first seen there


def path_keys(store: Path, model_folder: Path, adapters: Sequence[Adapter], digest: str) -> list[str]:
    """The keys in `store` that belong to the model with this digest, that of its present path first.

    A stored speaker does not name its model. So a path's owner is recorded when it is first seen: the speakers then
    follow that model when it moves, and are not given to other weights that take its place.
    """
    if not any(store.glob("*.voice")):
        return []
    try:
        owners = dict(json.loads((store / _OWNERS).read_bytes()))
    except (OSError, ValueError, TypeError):
        owners = {}
    lora = [(str(adapter.path.resolve()), adapter.scale) for adapter in adapters]
    here = model_folder.resolve()
    keys = [f"{folder} {lora}" for folder in (here, *_equal_snapshots(here, adapters, digest))]
    if unowned := [key for key in keys if key not in owners]:
        owners |= dict.fromkeys(unowned, digest)
        with contextlib.suppress(OSError):  # A read-only store still serves the paths that are seen now.
            write_whole(store / _OWNERS, json.dumps(owners, indent=1).encode())
    return [key for key in dict.fromkeys([*keys, *owners]) if owners[key] == digest]


def name_digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="surrogateescape")).hexdigest()


def _equal_snapshots(folder: Path, adapters: Sequence[Adapter], digest: str) -> Iterator[Path]:
    """Other commits of the same hub repository that hold the same weights, the latest download first."""
    snapshots = folder.parent.glob("*/") if folder.parent.name == "snapshots" else ()
    for other in sorted(snapshots, key=lambda path: -path.lstat().st_mtime_ns):
        with contextlib.suppress(OSError, LoadError):  # an incomplete download
            if other != folder and model_digest(other, adapters) == digest:
                yield other
