"""Speech from a running `vox8 serve`, with few imports, so that the command starts quickly."""

import base64
import http.client
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from typing import Any
from urllib.parse import urlsplit

import numpy as np
from pydantic import BaseModel

from vox8.audio.pcm import FULL_SCALE, Samples
from vox8.errors import InvalidInput, Overloaded, RetryableError, SynthesisError, Vox8Error
from vox8.request import Request, Segment
from vox8.timestamps.times import TimedSegment

_CONNECT_SECONDS = 10
_REFUSALS = {400: InvalidInput, 413: InvalidInput, 429: Overloaded}


class _Event(BaseModel, val_json_bytes="base64"):
    """A server-sent event. pydantic reads its base64 several times faster than the standard library."""

    type: str
    progress: float = 0.0
    audio: bytes = b""
    segments: list[Segment] = []
    notes: list[str] = []
    style: str = ""
    error: dict[str, str | None] = {}


class Server:
    """The address of a `vox8 serve`. `VOXCPM_API_KEY` holds its key."""

    def __init__(self, url: str) -> None:
        self.url, key = url, os.environ.get("VOXCPM_API_KEY")
        self._headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {key}"} if key else {})

    def get(self, route: str) -> Any:
        with closing(self.send("GET", route)) as connection, self.answer(connection) as response:
            return json.load(response)

    def send(self, method: str, route: str, body: object = None) -> http.client.HTTPConnection:
        """It does not wait for the answer."""
        with self._reaching():
            address = urlsplit(self.url if "://" in self.url else f"http://{self.url}")
            connect = http.client.HTTPSConnection if address.scheme == "https" else http.client.HTTPConnection
            connection = connect(address.netloc, timeout=_CONNECT_SECONDS)
            connection.connect()
            connection.sock.settimeout(None)  # A queue, or a model that is loading again, may take minutes.
            path = address.path.rstrip("/").removesuffix("/v1") + route
            with suppress(ConnectionError):  # A server may refuse before it has read the body, and says why.
                connection.request(method, path, None if body is None else json.dumps(body), self._headers)
        return connection

    def answer(self, connection: http.client.HTTPConnection) -> http.client.HTTPResponse:
        with self._reaching():
            response = connection.getresponse()
        if response.status == 200:
            return response
        try:
            with response:
                failure = _failure(json.load(response)["error"], response.status)
        except (ValueError, KeyError, TypeError, AttributeError):
            raise self.stranger(response.status) from None
        raise failure

    def stranger(self, status: int = 200) -> Vox8Error:
        return Vox8Error(f"{self.url} does not answer as `vox8 serve` does (status {status})")

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise Vox8Error(f"cannot reach a server at {self.url}: {error}") from None


def _failure(error: Mapping[str, Any], status: int = 500) -> Vox8Error:
    """The error that an answer or an event describes."""
    kind = RetryableError if error.get("code") == RetryableError.code else _REFUSALS.get(status, SynthesisError)
    return kind(error["message"])


class RemoteSpeech:
    """After `wait`, it reads like a `Speech`. Its events carry the segments, and tell a failure from the end."""

    def __init__(self, server: Server, request: Request, pcm16: bool, word_times: bool = False) -> None:
        """`pcm16` halves the transfer, for a caller who rounds to 16 bits anyway."""
        self._pcm16 = pcm16
        self.segments: list[Segment] = []
        self.timed: list[TimedSegment] = []  # with `word_times`
        self.notes: list[str] = []
        self.style, self.progress = "", 0.0
        body = {
            **request.options,
            "input": request.text,
            "reference_audio": request.clip and base64.b64encode(request.clip).decode(),
            "response_format": "pcm_s16le" if pcm16 else "pcm_f32le",
            "stream_format": "sse",
            "stream": not request.whole,
        } | ({"timestamps": "word"} if word_times else {})
        self._server, self._connection = server, server.send("POST", "/v1/audio/speech", body)
        self._response: http.client.HTTPResponse | None = None

    def wait(self) -> None:
        """Waits for the start of the answer, and raises the server's refusal if it is one."""
        try:
            self._response = self._server.answer(self._connection)
            self.sample_rate = int(self._response.headers["X-Sample-Rate"])
            self.seed = int(self._response.headers["X-Seed"])
        except (ValueError, TypeError):
            raise self._server.stranger() from None

    def __iter__(self) -> Iterator[Samples]:
        for line in self._lines():
            if line.startswith(b"data:") and line.endswith(b"\n"):
                event = _Event.model_validate_json(line.removeprefix(b"data:"))
                if event.type == "error":
                    raise _failure(event.error)
                if event.type == "speech.segment":
                    self.timed.append(TimedSegment.from_json(json.loads(line.removeprefix(b"data:"))))
                    continue
                self.segments += event.segments
                self.notes += event.notes
                self.style = event.style or self.style
                if event.type == "speech.audio.done":
                    return
                self.progress, audio = event.progress, event.audio
                yield np.frombuffer(audio, "<i2") / FULL_SCALE if self._pcm16 else np.frombuffer(audio, "<f4")
        raise SynthesisError("the server closed the connection before the end of the audio")

    def _lines(self) -> Iterator[bytes]:
        with suppress(OSError, http.client.HTTPException):  # A torn stream just lacks its last event.
            yield from self._response or ()

    def close(self) -> None:
        if self._response:
            self._response.close()
        self._connection.close()
