"""The `stream-input` and `multi-stream-input` WebSockets. A context is a turn, and contexts are spoken side by side."""

import asyncio
import base64
import json
from collections.abc import Collection
from typing import Any

from starlette.websockets import WebSocket

from vox8.engine.speech import Speech
from vox8.errors import InvalidInput, Vox8Error
from vox8.request import Request
from vox8.serve.http.elevenlabs.characters import Characters, CharacterTimer
from vox8.serve.http.elevenlabs.fields import ContextMessage, SocketMessage, SocketQuery
from vox8.serve.http.errors import Refusal, elevenlabs_error
from vox8.serve.http.fields import validated
from vox8.serve.http.socket import TurnSocket
from vox8.serve.services import Services
from vox8.serve.turns import Turn, Turns
from vox8.text import MAX_CHARACTERS

MAX_CONTEXTS = 5  # that are open on one connection, as at ElevenLabs
PATIENCE_SECONDS = 2.0  # for a segment's alignment: pipecat gives a context up after 3 s without a message

_POLICY_VIOLATION, _SERVER_ERROR = 1008, 1011


class _Context:
    def __init__(self, socket: "StreamInput", name: str, first: SocketMessage) -> None:
        self._socket, self.name = socket, name
        self._label = {"contextId": name or None} if isinstance(socket, MultiStreamInput) else {}
        self._timer = CharacterTimer()
        self.voice_options, self.flushed = first.voice_options(), False
        self.turn = socket.turns.open(Request("", socket.options | self.voice_options), self)

    def take(self, message: SocketMessage) -> None:
        if message.voice_options() not in ({}, self.voice_options):
            raise InvalidInput("voice_settings cannot change after the first message")
        text = message.text or ""
        flush = message.flush or (self._socket.query.auto_mode and bool(text.strip()))
        if not self._timer.text:
            text = text.lstrip()  # The first message is a space.
        if flush and (text or self._timer.text)[-1:].strip():
            text += " "  # pipecat sends each sentence without one.
        if text and len(self._timer.text) <= MAX_CHARACTERS:  # Past that, the turn has failed.
            self._timer.text += text
            self.turn.write(text)
        if flush:
            self.turn.flush()
        self.flushed |= message.flush

    async def speak(self, turn: Turn, speech: Speech) -> None:
        socket = self._socket
        # By hand, because `json` would scan the base64 for characters to escape.
        rest = json.dumps({"isFinal": None, "alignment": None, "normalizedAlignment": None, **self._label})[1:]
        async with socket.services.stream(
            speech, socket.audio_format, "word", patience=PATIENCE_SECONDS, after_audio=turn.release
        ) as stream:
            async for item in stream:
                if isinstance(item, bytes):
                    await socket.send(text=f'{{"audio": "{base64.b64encode(item).decode()}", {rest}')
                else:
                    # With sync_alignment, LiveKit counts from the start. Without, pipecat counts from the last message.
                    since = 0 if socket.query.sync_alignment else self._timer.seconds
                    await self._tell(**_spaced(self._timer.advance(item)).in_milliseconds(since))
        await self.finish()

    async def fail(self, error: Exception) -> None:
        await self._socket.report(error, self._label)
        await self.finish()

    async def finish(self) -> None:
        await self._tell(isFinal=True)

    async def _tell(self, **content: object) -> None:
        await self._socket.send_json({"audio": None, "isFinal": None, **content, **self._label})


def _spaced(characters: Characters) -> Characters:
    """Clients hold a word back until a space follows it."""
    if characters.text.endswith(" "):
        return characters
    return characters._replace(text=characters.text + " ", edges=[*characters.edges, characters.edges[-1]])


class StreamInput(TurnSocket):
    """One reply, which an empty text ends. Any error closes the socket."""

    def __init__(self, socket: WebSocket, services: Services, voice: str, own_names: Collection[str]) -> None:
        """Raises for a bad query, so that the handshake is refused."""
        self.services, self.turns = services, Turns(services.host, MAX_CONTEXTS, in_order=False)
        super().__init__(socket, self.turns)
        self.query = validated(SocketQuery, socket.query_params)
        self.options, self.audio_format = self.query.resolve(voice, own_names)
        if self.query.enable_ssml_parsing:
            self.options["text_format"] = "ssml"
        self._open: dict[str, _Context] = {}
        self._closing: asyncio.Task[None] | None = None
        services.aligner.start()

    async def run(self) -> None:
        try:
            await super().run()
        finally:
            if self._closing:
                self._closing.cancel()

    async def report(self, error: Exception, label: dict[str, str | None]) -> None:
        code = await self._send_error(error, label)
        await self.send("websocket.close", code=code)

    async def _send_error(self, error: Exception, label: dict[str, str | None]) -> int:
        status, detail = elevenlabs_error(error)
        code = _POLICY_VIOLATION if status < 500 else _SERVER_ERROR
        await self.send_json({"error": detail["code"], "message": detail["message"], "code": code, **label})
        return code

    async def _refuse(self, error: Vox8Error) -> None:
        await self.report(error, {})

    async def _obey(self, given: dict[str, Any]) -> None:
        message = validated(SocketMessage, given)
        if not self._closing:
            self._context("", message).take(message)
            if message.text == "" and not message.flush:
                self._close_socket()

    def _context(self, name: str, first: SocketMessage) -> _Context:
        if name not in self._open:
            self._open[name] = _Context(self, name, first)
        return self._open[name]

    def _is_writing(self) -> bool:
        return bool(self._open)

    def _end_open_turns(self) -> None:
        self._close_socket()

    def _end_contexts(self) -> None:
        while self._open:
            self._open.popitem()[1].turn.end()

    def _close_socket(self) -> None:
        """Speaks the rest first. The socket is still read meanwhile, so that a disconnect cancels."""

        async def close() -> None:
            await self.turns.finished()
            await self.send("websocket.close", code=1000)

        self._end_contexts()
        self._closing = self._closing or asyncio.create_task(close())


class MultiStreamInput(StreamInput):
    """Any number of replies. An error ends only the context that it names."""

    def __init__(self, socket: WebSocket, services: Services, voice: str, own_names: Collection[str]) -> None:
        super().__init__(socket, services, voice, own_names)
        self._closed: dict[str, _Context] = {}  # and still being spoken

    async def report(self, error: Exception, label: dict[str, str | None]) -> None:
        await self._send_error(error, label)

    async def _obey(self, given: dict[str, Any]) -> None:
        try:
            await self._obey_context(validated(ContextMessage, given))
        except Vox8Error as error:
            if not isinstance(name := given.get("context_id"), str):
                raise
            await self.report(error, {"contextId": name[:256]})
            await self._cancel(self._open.pop(name, None))

    def _end_open_turns(self) -> None:
        self._end_contexts()

    async def _obey_context(self, message: ContextMessage) -> None:
        name = message.context_id
        if not self._closing and (message.text or name in self._open):  # An empty text only keeps the socket alive.
            if name not in self._open and len(self._open) >= MAX_CONTEXTS:
                raise Refusal(429, "max_active_conversations", f"{MAX_CONTEXTS} contexts are open; close one first")
            if name not in self._open:
                await self._cancel(self._closed.get(name))  # Nothing could tell its audio from the new one's.
            self._context(name, message).take(message)
        if message.close_context:
            await self._close_context(name)
        if message.close_socket:
            self._close_socket()

    async def _close_context(self, name: str) -> None:
        """Clients end a reply with a flush and a close. They interrupt one with a close alone, or a second close."""
        context = self._open.pop(name, None)
        if context and context.flushed:
            context.turn.end()
            self._closed = {key: each for key, each in self._closed.items() if not each.turn.over.is_set()}
            self._closed[name] = context
        else:
            await self._cancel(context or self._closed.pop(name, None))

    async def _cancel(self, context: _Context | None) -> None:
        if context and not context.turn.task.done():
            context.turn.cancel()
            await context.turn.over.wait()
            await context.finish()
