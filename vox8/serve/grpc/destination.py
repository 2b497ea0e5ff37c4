"""The file that a TTS call writes: reserved on arrival, and then whole or gone."""

import asyncio
import contextlib
import os
import re
import secrets
import wave
from collections.abc import AsyncIterable, Iterator
from pathlib import Path

from vox8.errors import InvalidInput, Vox8Error

_HOST_NAME = re.compile(r"tts(_\d+)?\.wav")
_BYTES_A_WRITE = 1 << 20


class Contested(Vox8Error):
    """Another call was given the same file."""


class Destinations:
    """LocalAI picks the first free name and does not create it, so overlapping calls can be given the same one."""

    def __init__(self) -> None:
        self._open: set[Path] = set()

    @contextlib.contextmanager
    def reserve(self, dst: str) -> Iterator[Path]:
        if not dst or "\0" in dst:
            raise InvalidInput("dst must name the file to write")
        path = Path(os.path.realpath(dst))
        created = path not in self._open and _create(path)
        # The host never picks a file that exists: one of its names that does is another call's, whatever the process.
        if path in self._open or (not created and _HOST_NAME.fullmatch(path.name)):
            raise Contested(f"the host gave {path.name} to two requests at once; send this one again, or stream it")
        if not created and not path.is_file():
            raise InvalidInput(f"dst {dst} is not a regular file")
        self._open.add(path)
        try:
            yield path
        except BaseException:
            if created:
                path.unlink(missing_ok=True)
            raise
        finally:
            self._open.remove(path)


def _create(path: Path) -> bool:
    try:
        path.touch(exist_ok=False)
    except FileExistsError:
        return False
    return True


async def write_wav(path: Path, sample_rate: int, chunks: AsyncIterable[bytes]) -> None:
    """Replaces `path` in one step. The disk is written from a thread, so that a slow one delays no stream."""
    draft = path.with_name(f".{secrets.token_hex(8)}.part")
    try:
        with draft.open("xb") as file, wave.open(file, "wb") as wav:
            wav.setparams((1, 2, sample_rate, 0, "NONE", ""))
            held = bytearray()
            async for chunk in chunks:
                held += chunk
                if len(held) >= _BYTES_A_WRITE:
                    await asyncio.to_thread(wav.writeframesraw, held)
                    held = bytearray()
            await asyncio.to_thread(wav.writeframes, held)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
