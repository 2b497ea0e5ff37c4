"""Reading users' text files, and writing theirs whole or not at all."""

import contextlib
import secrets
from collections.abc import Iterator
from pathlib import Path

from vox8.errors import InvalidInput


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
