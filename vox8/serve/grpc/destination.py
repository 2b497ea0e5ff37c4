"""The file that a TTS call writes: reserved on arrival, and then whole or gone.

LocalAI picks the first free name and does not create it, so calls that start together are given the same one.
They take turns at it. A call that cannot be sure of its turn fails, and never replaces another caller's audio.
"""

import asyncio
import contextlib
import logging
import os
import re
from collections.abc import AsyncIterable, Iterator
from pathlib import Path

from vox8.audio.encode import FORMATS
from vox8.audio.pcm import Samples
from vox8.errors import InvalidInput, Vox8Error
from vox8.serve.grpc import host_files
from vox8.serve.grpc.dst_watcher import watch_dst
from vox8.system.files import draft_of

log = logging.getLogger(__name__)

_HOST_NAME = re.compile(host_files.LOCAL_DST)
_SAMPLES_A_WRITE = 1 << 19


class Contested(Vox8Error):
    def __init__(self, path: Path) -> None:
        super().__init__(f"two requests were given the file {path.name} at once; send this one again, or stream it")


class Destination:
    def __init__(self, path: Path, placeholder: bool) -> None:
        self.path = path
        self.placeholder = placeholder  # the file is the empty one that we made
        self.calls = 0
        self._turn = asyncio.Lock()
        self._read_by_host: asyncio.Future[bool] | None = None

    async def write(self, sample_rate: int, chunks: AsyncIterable[Samples]) -> None:
        """Replaces the file in one step. The disk is written from a thread, so that a slow one delays no stream."""
        with draft_of(self.path) as draft:
            with draft.open("xb") as file:
                wav, held, size = FORMATS["wav"].encoder(file, sample_rate), list[Samples](), 0

                def write_held(last: bool) -> None:
                    for chunk in held:
                        wav.write(chunk)
                    if last:
                        wav.close()
                        file.close()

                async for chunk in chunks:
                    held.append(chunk)
                    if (size := size + len(chunk)) >= _SAMPLES_A_WRITE:
                        await asyncio.to_thread(write_held, False)
                        held, size = [], 0
                await asyncio.to_thread(write_held, True)
            async with self._turn:
                if self._read_by_host and not await asyncio.shield(self._read_by_host):
                    raise Contested(self.path)
                await asyncio.to_thread(draft.replace, self.path)  # ext4 writes a file out when it replaces another.
                self._read_by_host = watch_dst(self.path) if self.calls > 1 else None
                self.placeholder = False


class Destinations:
    def __init__(self) -> None:
        self._open: dict[Path, Destination] = {}

    @property
    def busy(self) -> bool:
        return bool(self._open)

    @contextlib.contextmanager
    def reserve(self, dst: str) -> Iterator[Destination]:
        if not dst or "\0" in dst:
            raise InvalidInput("dst must name the file to write")
        path = Path(os.path.realpath(dst))
        if path not in self._open:
            self._open[path] = _claim(path)
        elif not _HOST_NAME.fullmatch(path.name):  # Only LocalAI's way of reading a file is known.
            raise Contested(path)
        else:
            log.info("the host gave %s to a second call, which will wait for its turn", path.name)
        destination = self._open[path]
        destination.calls += 1
        try:
            yield destination
        finally:
            destination.calls -= 1
            if not destination.calls:
                del self._open[path]
                if destination.placeholder:
                    path.unlink(missing_ok=True)


def _claim(path: Path) -> Destination:
    try:
        path.touch(exist_ok=False)
    except FileExistsError:
        if _HOST_NAME.fullmatch(path.name):  # It was free when the host chose it, so it is another call's.
            raise Contested(path) from None
        if not path.is_file():
            raise InvalidInput(f"dst {path} is not a regular file") from None
        return Destination(path, placeholder=False)
    return Destination(path, placeholder=True)
