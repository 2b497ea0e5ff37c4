"""A WebSocket that carries JSON messages and turns."""

import contextlib
import json
from typing import Any

from starlette.websockets import WebSocket, WebSocketDisconnect

from vox8.errors import Vox8Error
from vox8.serve.http.fields import parse_object
from vox8.serve.turns import Turns


class TurnSocket:
    """A subclass gives the messages their meaning."""

    def __init__(self, socket: WebSocket, turns: Turns) -> None:
        self._socket, self._turns = socket, turns

    async def run(self) -> None:
        await self._socket.accept()
        try:
            while True:
                frame = await self._turns.receive(self._socket.receive, self._is_writing())
                if frame is None:
                    self._end_open_turns()
                elif frame["type"] != "websocket.receive":
                    break
                else:
                    try:
                        await self._obey(parse_object(frame.get("text") or frame.get("bytes") or ""))
                    except Vox8Error as error:
                        await self._refuse(error)
        finally:
            await self._turns.cancel()

    async def send_json(self, content: dict[str, object]) -> None:
        await self.send(text=json.dumps(content))

    async def send(self, kind: str = "websocket.send", **frame: object) -> None:
        with contextlib.suppress(WebSocketDisconnect, RuntimeError):  # The client has gone, as `run` is about to hear.
            await self._socket.send({"type": kind, **frame})

    def _is_writing(self) -> bool:
        raise NotImplementedError

    def _end_open_turns(self) -> None:
        raise NotImplementedError

    async def _obey(self, message: dict[str, Any]) -> None:
        raise NotImplementedError

    async def _refuse(self, error: Vox8Error) -> None:
        """Answers a message that could not be obeyed."""
        raise NotImplementedError
