"""The Wyoming listener, and what it says of itself."""

import asyncio
import contextlib
import socket
from collections.abc import AsyncIterator

from wyoming.info import Attribution, Info, TtsProgram, TtsVoice

from vox8.models.interface import RunnerInfo
from vox8.serve.languages import LANGUAGES
from vox8.serve.limits import ByteBudget
from vox8.serve.services import Services
from vox8.serve.wyoming.connection import MAX_EVENT_BYTES, Connection
from vox8.voices import VoiceLibrary
from vox8.voices.voice import DEFAULT

_LARGEST_EVENTS = 32  # that are being read at once


@contextlib.asynccontextmanager
async def serving(
    listener: socket.socket, services: Services, library: VoiceLibrary, info: RunnerInfo
) -> AsyncIterator[None]:
    """Answers on a bound socket. The end of the block closes every connection."""
    budget, handlers = ByteBudget(_LARGEST_EVENTS * MAX_EVENT_BYTES, "events"), set[asyncio.Task[None]]()

    async def handle(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with budget.share() as share:
            await Connection(reader, writer, share, services, lambda: asyncio.to_thread(_info, library, info)).run()

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        handlers.add(handler := asyncio.create_task(handle(reader, writer)))
        handler.add_done_callback(handlers.discard)

    server = await asyncio.start_server(accept, sock=listener)
    try:
        yield
    finally:
        server.close()
        for handler in handlers:
            handler.cancel()
        await asyncio.gather(*handlers, return_exceptions=True)


def _info(library: VoiceLibrary, info: RunnerInfo) -> Info:
    """Home Assistant shows a voice by its description, so that is its name."""
    codes = list(LANGUAGES)
    codes += ["nb"] * ("no" in codes)  # Home Assistant's name for Norwegian
    credit = Attribution(info.family, "")
    names = [DEFAULT, *(entry.name for entry in library.list())]
    voices = [TtsVoice(name, credit, True, name, None, codes) for name in names]
    return Info(tts=[TtsProgram("vox8", credit, True, f"vox8 with {info.family}", None, voices, True)])
