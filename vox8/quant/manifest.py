"""MANIFEST.json: the size and SHA-256 of every other file of an artifact."""

import hashlib
from pathlib import Path, PurePosixPath, PureWindowsPath

from pydantic import AliasChoices, BaseModel, Field, JsonValue, field_validator
from tqdm import tqdm

from vox8.loading.documents import write_document
from vox8.quant.policy import Provenance

MANIFEST_FILE = "MANIFEST.json"

_CHUNK_BYTES = 2**22


class Entry(BaseModel):
    path: str
    size: int = Field(ge=0, strict=True, validation_alias=AliasChoices("size", "bytes", "size_bytes"))
    sha256: str = Field(pattern="^[0-9a-f]{64}$")


class Manifest(BaseModel):
    source: JsonValue = None  # a `Provenance` in ours, and anything in another maker's
    files: list[Entry]

    @field_validator("files", mode="before")
    @classmethod
    def _also_keyed_by_path(cls, files: object) -> object:
        if isinstance(files, dict) and all(isinstance(entry, dict) for entry in files.values()):
            return [entry | {"path": path} for path, entry in files.items()]
        return files

    def problems(self, folder: Path) -> list[str]:
        """One line for each listed file that is not as listed. Other files in the folder are not its business."""
        problems, seen = [], set()
        for entry in self.files:
            place = PurePosixPath(entry.path)
            try:
                problem = "is listed twice" if place in seen else _problem(folder, entry)
            except (OSError, ValueError) as error:
                problem = f"cannot be read: {getattr(error, 'strerror', error)}"
            seen.add(place)
            if problem:
                problems.append(f"{entry.path!r:.200} {problem}")
        return problems


def write_manifest(folder: Path, source: Provenance) -> None:
    files = [
        Entry(path=path.relative_to(folder).as_posix(), size=path.stat().st_size, sha256=sha256_of(path))
        for path in sorted(folder.rglob("*"))
        if path.is_file()
    ]
    write_document(folder / MANIFEST_FILE, Manifest(source=source.model_dump(), files=files))


def sha256_of(path: Path) -> str:
    digest, size = hashlib.sha256(), path.stat().st_size
    bar = tqdm(desc=f"Hashing {path.name}", total=size, unit="B", unit_scale=True, delay=1, leave=False)
    with path.open("rb") as file, bar:
        while chunk := file.read(_CHUNK_BYTES):
            digest.update(chunk)
            bar.update(len(chunk))
    return digest.hexdigest()


def _problem(folder: Path, entry: Entry) -> str | None:
    # The path is judged as written, by either system's rules. Links are followed: the hub's cache is made of them.
    written = PureWindowsPath(entry.path)
    if written.anchor or ".." in written.parts:
        return "is a path that leaves the folder"
    path = folder / entry.path
    if not path.is_file():
        return "is missing"
    if (size := path.stat().st_size) != entry.size:
        return f"is {'cut short' if size < entry.size else 'too long'}: it has {size:,} bytes, not {entry.size:,}"
    return None if sha256_of(path) == entry.sha256 else "has changed: its SHA-256 is not the manifest's"
