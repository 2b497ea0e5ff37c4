"""From what the user calls a model to a folder on disk."""

import json
from pathlib import Path
from typing import Any

from vox8.errors import LoadError
from vox8.hub import download_snapshot

DEMO_FOLDER = Path(__file__).parent.parent / "demo"
ZONOS2_GGUF = "Zyphra/ZONOS2-GGUF"

# Of a repository that holds one model several times over.
_NEEDED_FILES = {ZONOS2_GGUF.lower(): ["zonos2-q8_0.gguf", "dac.gguf", "spk-encoder.gguf"]}


def find_model(model: str | Path) -> Path:
    """A GGUF file, or else the model's folder."""
    path = Path(model).expanduser()
    return path if path.suffix == ".gguf" and path.is_file() else find_folder(model)


def find_folder(model: str | Path) -> Path:
    """`model` is "demo", a folder or a hub id. A download shows its progress on standard error."""
    if model == "demo":
        return DEMO_FOLDER
    path = Path(model).expanduser()
    if path.is_dir():
        return path
    if path.exists():
        raise LoadError(f"{path} is a file; name the folder that holds the model's config.json, or a .gguf file")
    if isinstance(model, Path) or model.count("/") != 1 or model.startswith(("/", ".", "~")):
        raise LoadError(f'there is no folder {model}; a model is a folder, a hub id such as owner/name, or "demo"')
    return download_snapshot(model, _NEEDED_FILES.get(model.lower()))


def read_config(folder: Path) -> dict[str, Any]:
    path = folder / "config.json"
    try:
        config = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise LoadError(f"cannot read {path}: {error}") from None
    if not isinstance(config, dict):
        raise LoadError(f"{path} is not a JSON object")
    return config
