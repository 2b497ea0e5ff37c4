"""One Wyoming client: `describe`, whole text and streamed text."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from typing import Any, Literal, cast

from pydantic import BaseModel, ValidationError
from wyoming.audio import AudioChunk, AudioStart, AudioStop
from wyoming.error import Error
from wyoming.event import Event, Eventable, async_read_event, async_write_event
from wyoming.info import Describe, Info
from wyoming.ping import Ping, Pong
from wyoming.tts import Synthesize, SynthesizeChunk, SynthesizeStart, SynthesizeStop, SynthesizeStopped

from vox8.audio.encode import FORMATS
from vox8.engine.speech import Speech
from vox8.errors import Cancelled, InvalidInput, Problem, Vox8Error
from vox8.request import Request
from vox8.serve.limits import Share, client_deadline
from vox8.serve.services import Services
from vox8.serve.turns import Turn, Turns

MAX_EVENT_BYTES = 2 << 20  # The longest text fits, however it is escaped.

_SMALL_BYTES = 1 << 16  # which need no share of the budget
_WIDTH, _CHANNELS = 2, 1


class _Voice(BaseModel):
    name: str | None = None
    speaker: str | None = None
    language: str | None = None


class _Synthesis(BaseModel):
    """The data of the `synthesize` events, whose types the wyoming package does not check."""

    text: str = ""
    voice: _Voice | None = None
    text_format: Literal["text", "ssml"] | None = None

    @classmethod
    def of(cls, event: Event) -> "_Synthesis":
        try:
            return cls.model_validate(event.data)
        except ValidationError as error:
            raise InvalidInput(str(Problem.of(error))) from None

    def request(self) -> Request:
        voice = self.voice or _Voice()
        options = {"voice": voice.speaker or voice.name, "language": voice.language}
        return Request(self.text, options | ({"text_format": "ssml"} if self.text_format == "ssml" else {}))


class _BoundedReader:
    """For `async_read_event`, which would read any length that a header claims."""

    def __init__(self, reader: asyncio.StreamReader, share: Share) -> None:
        self._reader, self._share = reader, share
        self.readline = reader.readline

    async def readexactly(self, size: int) -> bytes:
        if size > MAX_EVENT_BYTES:
            raise InvalidInput(f"the event is larger than {MAX_EVENT_BYTES >> 20} MiB")
        self._share.resize(size if size > _SMALL_BYTES else 0)
        with client_deadline():
            content = await self._reader.readexactly(size)
        self._share.resize(0)
        return content


class Connection:
    """An error is sent as an event and then closes the connection, as Home Assistant would else wait for audio."""

    def __init__(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        share: Share,
        services: Services,
        describe: Callable[[], Awaitable[Info]],
    ) -> None:
        self._reader, self._writer, self._bounded = reader, writer, _BoundedReader(reader, share)
        self.services, self._describe = services, describe
        self._turns = Turns(services.host)
        self._streaming: Turn | None = None

    async def run(self) -> None:
        try:
            while event := await self._turns.receive(self._read, self._streaming is not None):
                await self._obey(event)
        except Vox8Error as error:
            await self._turns.cancel()
            with contextlib.suppress(Cancelled):
                await self.fail(error)
        finally:
            await self._turns.cancel()
            self._writer.close()

    async def send(self, message: Eventable) -> None:
        if self._writer.is_closing():
            raise Cancelled("the client has gone")
        try:
            with client_deadline():
                await async_write_event(message.event(), self._writer)
        except (OSError, Cancelled):
            self._writer.transport.abort()
            raise Cancelled("the client has gone, or has stopped reading") from None

    async def fail(self, error: Exception) -> None:
        known = error if isinstance(error, Vox8Error) else Vox8Error("the server failed; its log says why")
        await self.send(Error(str(known).encode(errors="replace").decode(), known.code))
        self._writer.close()

    async def _read(self) -> Event | None:
        """None if the client has gone."""
        try:
            event = await async_read_event(cast(Any, self._bounded))
        except (OSError, EOFError):
            return None
        except (KeyError, TypeError, AttributeError, RecursionError):  # JSON of another shape
            event = None
        if event is None and self._reader.at_eof():
            return None
        if event is None or not (isinstance(event.type, str) and isinstance(event.data, dict)):
            raise InvalidInput("this is not a Wyoming event: each starts with a JSON line of up to 64 KiB")
        return event

    async def _obey(self, event: Event) -> None:
        """As the protocol asks, events of other kinds are ignored."""
        if Describe.is_type(event.type):
            await self.send(await self._describe())
        elif Ping.is_type(event.type):
            await self.send(
                Pong(str(text).encode(errors="replace").decode() if (text := event.data.get("text")) else None)
            )
        elif Synthesize.is_type(event.type):
            if not self._streaming:  # Within a stream it repeats the chunks, for servers that cannot stream.
                self._turns.open(_Synthesis.of(event).request(), _Reply(self, streamed=False), live=False)
        elif SynthesizeStart.is_type(event.type):
            if self._streaming:
                raise InvalidInput("synthesize-start came before the last stream's synthesize-stop")
            self._streaming = self._turns.open(_Synthesis.of(event).request(), _Reply(self, streamed=True))
        elif SynthesizeChunk.is_type(event.type) or SynthesizeStop.is_type(event.type):
            if not self._streaming:
                raise InvalidInput(f"{event.type} came without a synthesize-start")
            if SynthesizeChunk.is_type(event.type):
                self._streaming.write(_Synthesis.of(event).text)
            else:
                self._streaming.end()
                self._streaming = None


class _Reply:
    def __init__(self, connection: Connection, streamed: bool) -> None:
        self._connection, self._streamed = connection, streamed

    async def speak(self, turn: Turn, speech: Speech) -> None:
        send, layout = self._connection.send, (speech.sample_rate, _WIDTH, _CHANNELS)
        await send(AudioStart(*layout))
        async with contextlib.aclosing(
            self._connection.services.encoders.encode(speech, FORMATS["pcm_s16le"])
        ) as audio:
            async for piece in audio:
                await send(AudioChunk(*layout, piece))
        await send(AudioStop())
        if self._streamed:
            await send(SynthesizeStopped())

    async def fail(self, error: Exception) -> None:
        await self._connection.fail(error)
