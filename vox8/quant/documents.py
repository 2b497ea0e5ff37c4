"""The small JSON files that travel with weights."""

import json
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from vox8.errors import LoadError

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
        problem = error.errors()[0]
        place = ".".join(map(str, problem["loc"])) or "top level"
        raise LoadError(f"{path}: {place!r:.200}: {problem['msg'].removeprefix('Value error, ')}") from None
    except (OSError, ValueError, RecursionError) as error:
        raise LoadError(f"cannot read {path}: {error}") from None


def write_document(path: Path, document: BaseModel) -> None:
    path.write_text(document.model_dump_json(indent=1, exclude_none=True) + "\n", encoding="utf-8")
