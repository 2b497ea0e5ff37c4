"""From what the user calls a model to a folder on disk."""

from pathlib import Path
from typing import Any

from pydantic import RootModel

from vox8.errors import LoadError
from vox8.loading.documents import read_document
from vox8.loading.hub import download_snapshot

DEMO_FOLDER = Path(__file__).parent.parent / "demo"


def find_folder(model: str | Path, hub_files: list[str] | None = None) -> Path:
    """The folder of `model`, which is "demo", a folder or a hub id. Of the last, it downloads `hub_files` or all."""
    if model == "demo":
        return DEMO_FOLDER
    path = Path(model).expanduser()
    if path.is_dir():
        return path
    if path.exists():
        raise LoadError(f"{path} is a file; name the folder that holds the model's config.json, or a .gguf file")
    if isinstance(model, Path) or model.count("/") != 1 or model.startswith(("/", ".", "~")):
        raise LoadError(f'there is no folder {model}; a model is a folder, a hub id such as owner/name, or "demo"')
    return download_snapshot(model, hub_files)


def read_config(folder: Path) -> dict[str, Any]:
    return read_document(folder / "config.json", RootModel[dict[str, Any]]).root


def architecture(folder: Path) -> str:
    return str(read_config(folder).get("architecture", "")).lower()
