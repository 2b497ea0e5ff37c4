"""The WebSocket for voice agents: text goes in as it is written, and audio comes out, one turn after another."""

import asyncio
import contextlib
import json
import logging
from collections import deque
from dataclasses import dataclass, field
from typing import Any

from starlette.types import Message
from starlette.websockets import WebSocket, WebSocketDisconnect

from vox8.engine.speech import LiveSpeech
from vox8.errors import Cancelled, InvalidInput, Vox8Error
from vox8.serve.encoders import EncoderPool
from vox8.serve.http.errors import error_body
from vox8.serve.http.fields import OWN_MODEL, ParsedRequest, parse_object, parse_request
from vox8.serve.http.speech import summary
from vox8.serve.limits import client_deadline
from vox8.serve.logs import without_exception_messages
from vox8.serve.model_host import ModelHost

log = logging.getLogger(__name__)
log.addFilter(without_exception_messages)

_DEFAULTS = {"model": OWN_MODEL, "response_format": "pcm_s16le"}
_HTTP_ONLY = ("input", "stream", "stream_format")
_OPEN_TURNS = 2  # that hold a place in the queue: the one that speaks, and the next
# Of unfinished turns, and of the characters and clip bytes that they hold. Past these, the client is not read.
_MAX_TURNS, _MAX_HELD = 1024, 1 << 24
_CALL_SIZE = 100  # what each waiting message costs beside its text


@dataclass(eq=False)
class _Turn:
    number: int
    size: int  # characters, and the bytes of a clip that the turn before does not share
    early: list[tuple[str, ...]] | None = field(default_factory=list)  # calls to make once `speech` is there
    over: asyncio.Event = field(default_factory=asyncio.Event)
    speech: LiveSpeech | None = None
    failure: Vox8Error | None = None  # why the text side closed `speech`


class Conversation:
    def __init__(self, socket: WebSocket, host: ModelHost, encoders: EncoderPool, model_names: frozenset[str]) -> None:
        self._socket, self._host, self._encoders = socket, host, encoders
        self._model_names = model_names
        self._parsed = parse_request(_DEFAULTS, model_names)
        self._turns: deque[tuple[_Turn, asyncio.Task[None]]] = deque()  # unfinished, oldest first
        self._writing: _Turn | None = None  # takes text until "end", even after a failure: half a reply is no reply
        self._count = self._held = self._new_clip_bytes = 0

    async def run(self) -> None:
        await self._socket.accept()
        try:
            while (frame := await self._receive())["type"] == "websocket.receive":
                try:
                    await self._obey(parse_object(frame.get("text") or frame.get("bytes") or ""))
                except Vox8Error as error:
                    await self._tell("error", turn=None, **error_body(error))
        finally:
            await self._stop()

    async def _receive(self) -> Message:
        """The next frame. A turn that is left open for too long is ended, as it holds a place in the queue."""
        while (
            self._turns
            and (len(self._turns) >= _MAX_TURNS or self._held > _MAX_HELD)
            and self._turns[0][0] is not self._writing
        ):
            await self._turns[0][0].over.wait()
        if self._writing:
            with contextlib.suppress(Cancelled), client_deadline():
                return await self._socket.receive()
            await self._obey({"type": "end"})
        return await self._socket.receive()

    async def _obey(self, message: dict[str, Any]) -> None:
        kind = message.pop("type", None)
        if kind == "config":
            if misplaced := [name for name in _HTTP_ONLY if name in message]:
                raise InvalidInput(f"{misplaced[0]} has no meaning on the WebSocket")
            self._parsed = parse_request(_DEFAULTS | message, self._model_names, stream_route=True)
            self._new_clip_bytes = len(self._parsed.request.clip or b"")
        elif kind == "text" and message.keys() == {"text"} and isinstance(message["text"], str):
            self._write(message["text"])
        elif kind == "flush" and not message:
            self._pass_on(self._writing, "flush")
        elif kind == "end" and not message:
            self._write("")  # Every "end" is answered, even if the reply turned out to be empty.
            self._pass_on(self._writing, "end")
            self._writing = None
        elif kind == "cancel" and not message:
            await self._stop()
            await self._tell("cancelled")
        else:
            raise InvalidInput(
                'a message is {"type": "text", "text": "..."}, {"type": "config", ...}, '
                'or the bare type "flush", "end" or "cancel"'
            )

    def _write(self, text: str) -> None:
        if self._writing is None:
            self._count += 1
            self._writing = turn = _Turn(self._count, self._new_clip_bytes)
            self._held, self._new_clip_bytes = self._held + turn.size, 0
            ahead = [self._turns[-back][0] if len(self._turns) >= back else None for back in (1, _OPEN_TURNS)]
            self._turns.append((turn, asyncio.create_task(self._take_turn(turn, self._parsed, *ahead))))
        self._pass_on(self._writing, "write", text)

    def _pass_on(self, turn: _Turn | None, method: str, *arguments: str) -> None:
        if turn and turn.early is not None:
            size = _CALL_SIZE + sum(map(len, arguments))
            turn.size, self._held = turn.size + size, self._held + size
            turn.early.append((method, *arguments))
        elif turn and turn.speech:
            try:
                getattr(turn.speech, method)(*arguments)
            except Vox8Error as error:
                turn.failure = turn.failure or error
                turn.speech.close()

    async def _stop(self) -> None:
        tasks = [task for _, task in self._turns]
        for turn, task in self._turns:
            if turn.speech:
                turn.speech.close()
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        self._turns.clear()
        self._writing, self._held = None, 0

    async def _take_turn(self, turn: _Turn, parsed: ParsedRequest, previous: _Turn | None, place: _Turn | None) -> None:
        """Opens the turn once `place` has ended, and speaks it once `previous` has."""
        try:
            await _after(place)
            async with self._host.submit(parsed.request, live=True) as speech:
                assert isinstance(speech, LiveSpeech)
                turn.speech, early, turn.early = speech, turn.early, None
                for call in early or ():
                    self._pass_on(turn, *call)
                await _after(previous)
                await self._speak(turn, speech, parsed)
        except Exception as error:
            turn.speech = turn.early = None
            await _after(previous)
            await self._tell("error", turn=turn.number, **error_body(error))
            if not isinstance(error, Vox8Error):
                log.exception("a turn failed")
        finally:
            turn.speech = None
            turn.over.set()
            while self._turns and self._turns[0][0].over.is_set():
                self._held -= self._turns.popleft()[0].size

    async def _speak(self, turn: _Turn, speech: LiveSpeech, parsed: ParsedRequest) -> None:
        encoding = parsed.audio_format.encoding
        await self._tell(
            "started", turn=turn.number, encoding=encoding, sample_rate=speech.sample_rate, seed=speech.seed
        )
        try:
            async for piece in self._encoders.encode(speech, parsed.audio_format):
                await self._send({"bytes": piece})
        except Cancelled as error:
            raise turn.failure or error from None
        await self._tell("done", turn=turn.number, **summary(speech))

    async def _tell(self, kind: str, **content: object) -> None:
        await self._send({"text": json.dumps({"type": kind, **content})})

    async def _send(self, frame: dict[str, object]) -> None:
        with contextlib.suppress(WebSocketDisconnect, RuntimeError):  # The client has gone, as `run` is about to hear.
            await self._socket.send({"type": "websocket.send", **frame})


async def _after(turn: _Turn | None) -> None:
    if turn:
        await turn.over.wait()
