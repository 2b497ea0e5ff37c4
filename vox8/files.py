"""Reading users' text files, and writing theirs whole or not at all."""

import contextlib
import os
import secrets
import time
from collections.abc import Iterator
from pathlib import Path

from vox8.errors import InvalidInput

_REPLACE_WAITS = (0.01, 0.05, 0.2, 1.0)  # seconds


def utf8_text(data: bytes, source: object) -> str:
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InvalidInput(f"{source} is not UTF-8 (byte {error.start}); save it as UTF-8") from None


@contextlib.contextmanager
def draft_of(path: Path) -> Iterator[Path]:
    """A free name from which a finished file can replace `path` in one step. An unfinished one is removed."""
    draft = path.with_name(f".{secrets.token_hex(8)}.part")
    try:
        yield draft
    finally:
        draft.unlink(missing_ok=True)


def replace_file(draft: Path, path: Path) -> None:
    """Windows refuses to replace a file while a reader has it open, so a refusal is tried again."""
    for seconds in _REPLACE_WAITS:
        try:
            draft.replace(path)
        except PermissionError:
            time.sleep(seconds)
        else:
            return
    draft.replace(path)


def write_whole(path: Path, data: bytes) -> None:
    with draft_of(path) as draft:
        with draft.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        replace_file(draft, path)
