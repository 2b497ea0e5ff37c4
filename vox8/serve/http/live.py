"""The WebSocket for voice agents: text goes in as it is written, and audio comes out, one turn after another."""

import asyncio
import contextlib
import json
import logging
from collections import deque
from dataclasses import dataclass, field
from typing import Any

from starlette.websockets import WebSocket, WebSocketDisconnect

from vox8.engine.speech import LiveSpeech
from vox8.errors import Cancelled, InvalidInput, Vox8Error
from vox8.serve.encoders import EncoderPool
from vox8.serve.http.errors import error_body
from vox8.serve.http.fields import OWN_MODEL, ParsedRequest, parse_object, parse_request
from vox8.serve.logs import without_exception_messages
from vox8.serve.model_host import ModelHost

log = logging.getLogger(__name__)
log.addFilter(without_exception_messages)

_DEFAULTS = {"model": OWN_MODEL, "response_format": "pcm_s16le"}
_HTTP_ONLY = ("input", "stream", "stream_format")
_MAX_TURNS = 1024  # unfinished; past these, a client that does not read is not read either


@dataclass(eq=False)
class _Turn:
    number: int
    opened: asyncio.Event = field(default_factory=asyncio.Event)  # set once `speech` is there, or never will be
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
        self._count = 0

    async def run(self) -> None:
        await self._socket.accept()
        try:
            while (frame := await self._socket.receive())["type"] == "websocket.receive":
                try:
                    await self._obey(parse_object(frame.get("text") or frame.get("bytes") or ""))
                except Vox8Error as error:
                    await self._tell("error", turn=None, **error_body(error))
        finally:
            await self._stop()

    async def _obey(self, message: dict[str, Any]) -> None:
        kind = message.pop("type", None)
        if kind == "config":
            if misplaced := [name for name in _HTTP_ONLY if name in message]:
                raise InvalidInput(f"{misplaced[0]} has no meaning on the WebSocket")
            self._parsed = parse_request(_DEFAULTS | message, self._model_names, stream_route=True)
        elif kind == "text" and message.keys() == {"text"} and isinstance(message["text"], str):
            await self._write(message["text"])
        elif kind == "flush" and not message:
            self._pass_on("flush")
        elif kind == "end" and not message:
            await self._write("")  # Every "end" is answered, even if the reply turned out to be empty.
            self._pass_on("end")
            self._writing = None
        elif kind == "cancel" and not message:
            await self._stop()
            await self._tell("cancelled")
        else:
            raise InvalidInput(
                'a message is {"type": "text", "text": "..."}, {"type": "config", ...}, '
                'or the bare type "flush", "end" or "cancel"'
            )

    async def _write(self, text: str) -> None:
        if self._writing is None:
            while len(self._turns) >= _MAX_TURNS:
                await self._turns[0][0].over.wait()
            self._count += 1
            self._writing = turn = _Turn(self._count)
            previous = self._turns[-1][0] if self._turns else None
            self._turns.append((turn, asyncio.create_task(self._take_turn(turn, previous, self._parsed))))
            await turn.opened.wait()
        self._pass_on("write", text)

    def _pass_on(self, method: str, *arguments: str) -> None:
        turn = self._writing
        if turn and turn.speech:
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
        self._writing = None

    async def _take_turn(self, turn: _Turn, previous: _Turn | None, parsed: ParsedRequest) -> None:
        try:
            async with self._host.submit(parsed.request, live=True) as speech:
                assert isinstance(speech, LiveSpeech)
                turn.speech = speech
                turn.opened.set()
                await _after(previous)
                await self._speak(turn, speech, parsed)
        except Exception as error:
            turn.speech = None
            turn.opened.set()
            await _after(previous)
            await self._tell("error", turn=turn.number, **error_body(error))
            if not isinstance(error, Vox8Error):
                log.exception("a turn failed")
        finally:
            turn.speech = None
            turn.over.set()
            while self._turns and self._turns[0][0].over.is_set():
                self._turns.popleft()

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
        segments = [segment._asdict() for segment in speech.segments]
        await self._tell("done", turn=turn.number, segments=segments, notes=speech.notes)

    async def _tell(self, kind: str, **content: object) -> None:
        await self._send({"text": json.dumps({"type": kind, **content})})

    async def _send(self, frame: dict[str, object]) -> None:
        with contextlib.suppress(WebSocketDisconnect, RuntimeError):  # The client has gone, as `run` is about to hear.
            await self._socket.send({"type": "websocket.send", **frame})


async def _after(turn: _Turn | None) -> None:
    if turn:
        await turn.over.wait()
