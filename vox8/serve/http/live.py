"""The WebSocket for voice agents: text goes in as it is written, and audio comes out, one turn after another."""

from typing import Any

from starlette.websockets import WebSocket

from vox8.engine.speech import Speech
from vox8.errors import InvalidInput, Vox8Error
from vox8.serve.http.errors import error_body
from vox8.serve.http.fields import OWN_MODEL, ParsedRequest, parse_request
from vox8.serve.http.socket import TurnSocket
from vox8.serve.http.speech import summary
from vox8.serve.services import Services
from vox8.serve.turns import Turn, Turns

_DEFAULTS = {"model": OWN_MODEL, "response_format": "pcm_s16le"}
_HTTP_ONLY = ("input", "stream", "stream_format")


class Conversation(TurnSocket):
    def __init__(self, socket: WebSocket, services: Services, model_names: frozenset[str]) -> None:
        super().__init__(socket, Turns(services.host))
        self.services, self._model_names = services, model_names
        self.sent: tuple[int | None, float] = None, 0.0  # the last turn to have started, and its seconds of audio
        self._parsed = parse_request(_DEFAULTS, model_names)
        self._writing: Turn | None = None  # takes text until "end", even after a failure: half a reply is no reply
        self._count = 0

    async def tell(self, kind: str, **content: object) -> None:
        await self.send_json({"type": kind, **content})

    async def _obey(self, message: dict[str, Any]) -> None:
        kind = message.pop("type", None)
        if kind == "config":
            if misplaced := [name for name in _HTTP_ONLY if name in message]:
                raise InvalidInput(f"{misplaced[0]} has no meaning on the WebSocket")
            self._parsed = parse_request(_DEFAULTS | message, self._model_names, stream_route=True, live=True)
            if self._parsed.timestamps == "word":
                self.services.aligner.start()
        elif kind == "text" and message.keys() == {"text"} and isinstance(message["text"], str):
            self._open_turn().write(message["text"])
        elif kind == "flush" and not message:
            if self._writing:
                self._writing.flush()
        elif kind == "end" and not message:
            self._end_open_turns()
        elif kind == "cancel" and not message:
            await self._turns.cancel()
            self._writing = None
            await self.tell("cancelled", turn=self.sent[0], seconds=round(self.sent[1], 6))
        else:
            raise InvalidInput(
                'a message is {"type": "text", "text": "..."}, {"type": "config", ...}, '
                'or the bare type "flush", "end" or "cancel"'
            )

    async def _refuse(self, error: Vox8Error) -> None:
        await self.tell("error", turn=None, **error_body(error))

    def _is_writing(self) -> bool:
        return self._writing is not None

    def _end_open_turns(self) -> None:
        self._open_turn().end()  # Every "end" is answered, even if the reply turned out to be empty.
        self._writing = None

    def _open_turn(self) -> Turn:
        if self._writing is None:
            self._count += 1
            self._writing = self._turns.open(self._parsed.request, _Reply(self, self._count, self._parsed))
        return self._writing


class _Reply:
    def __init__(self, conversation: Conversation, number: int, parsed: ParsedRequest) -> None:
        self._to, self._number = conversation, number
        self._format, self._timestamps = parsed.audio_format, parsed.timestamps

    async def speak(self, turn: Turn, speech: Speech) -> None:
        to, number, encoding = self._to, self._number, self._format.encoding
        await to.tell("started", turn=number, encoding=encoding, sample_rate=speech.sample_rate, seed=speech.seed)
        to.sent = number, 0.0
        async with to.services.stream(speech, self._format, self._timestamps, after_audio=turn.release) as stream:
            async for item in stream:
                if isinstance(item, bytes):
                    await to.send(bytes=item)
                    to.sent = number, speech.seconds
                else:
                    await to.tell("segment", turn=number, **item.as_json())
        await turn.after_previous()
        await to.tell("done", turn=number, **summary(speech))

    async def fail(self, error: Exception) -> None:
        await self._to.tell("error", turn=self._number, **error_body(error))
