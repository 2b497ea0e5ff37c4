"""The JSON that travels with weights: small files, and safetensors headers."""

import json
from pathlib import Path
from typing import BinaryIO, TypeVar

from pydantic import BaseModel, ValidationError

from vox8.errors import LoadError, Problem

Document = TypeVar("Document", bound=BaseModel)

_MAX_BYTES = 16 * 2**20


def read_document(path: Path, kind: type[Document]) -> Document:
    if not path.is_file():
        raise LoadError(f"{path} is missing")
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise LoadError(f"{path} is larger than {_MAX_BYTES // 2**20} MiB")
        return kind.model_validate(json.loads(path.read_bytes()))
    except ValidationError as error:
        raise LoadError(f"{path}: {Problem.of(error)}") from None
    except (OSError, ValueError, RecursionError) as error:
        raise LoadError(f"cannot read {path}: {error}") from None


def write_document(path: Path, document: BaseModel) -> None:
    path.write_text(document.model_dump_json(indent=1, exclude_none=True) + "\n", encoding="utf-8")


def tensor_spans(file: BinaryIO) -> dict[str, tuple[int, int]]:
    """Where each tensor lies in a safetensors file, by its header and in name order. Empty for any other file."""
    size = int.from_bytes(file.read(8), "little")
    try:
        header = json.loads(file.read(size if size <= _MAX_BYTES else 0))
        offsets = {name: header[name]["data_offsets"] for name in sorted(header) if name != "__metadata__"}
        return {name: (8 + size + start, 8 + size + end) for name, (start, end) in offsets.items()}
    except (ValueError, LookupError, TypeError, RecursionError):
        return {}
