"""Model families, each behind `vox8.runner.Runner`. Importing this package does not import torch."""

from pathlib import Path

from vox8.errors import LoadError
from vox8.models.folder import find_folder, read_config
from vox8.runner import Runner
from vox8.settings import LoadOptions, SpeechOptions


def load_runner(model: str | Path, options: LoadOptions, defaults: SpeechOptions) -> Runner:
    """`defaults` tells a family which requests to make fastest."""
    folder = find_folder(model)
    architecture = str(read_config(folder).get("architecture", "voxcpm")).lower()
    if architecture == "voxcpm2":
        from vox8.models.voxcpm2.load import load

        return load(folder, options, defaults)
    raise LoadError(f"{folder} holds a model of architecture {architecture!r}, which vox8 does not run")
