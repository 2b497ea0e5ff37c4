"""Speech from a running `vox8 serve`, with few imports, so that the command starts quickly."""

import base64
import http.client
import json
from collections.abc import Iterator
from contextlib import closing, suppress
from urllib.parse import urlsplit

import numpy as np
from pydantic import BaseModel

from vox8.audio.pcm import FULL_SCALE, Samples
from vox8.errors import InvalidInput, SynthesisError, Vox8Error
from vox8.request import Request, Segment

_CONNECT_SECONDS = 10


class _Event(BaseModel, val_json_bytes="base64"):
    """A server-sent event. pydantic reads its base64 several times faster than the standard library."""

    type: str
    progress: float = 0.0
    audio: bytes = b""
    segments: list[Segment] = []
    notes: list[str] = []
    style: str = ""
    error: dict[str, str | None] = {}


class RemoteSpeech:
    """Reads like a `Speech`. It asks for events, which carry the segments and tell a failure from the end."""

    def __init__(self, url: str, request: Request, api_key: str | None, pcm16: bool) -> None:
        """`pcm16` halves the transfer, for a caller who rounds to 16 bits anyway."""
        self._pcm16 = pcm16
        self.segments: list[Segment] = []
        self.notes: list[str] = []
        self.style, self.progress = "", 0.0
        body = {
            **request.options,
            "input": request.text,
            "reference_audio": request.clip and base64.b64encode(request.clip).decode(),
            "response_format": "pcm_s16le" if pcm16 else "pcm_f32le",
            "stream_format": "sse",
            "stream": not request.whole,
        }
        headers = {"Content-Type": "application/json"} | ({"Authorization": f"Bearer {api_key}"} if api_key else {})
        try:
            address = urlsplit(url if "://" in url else f"http://{url}")
            connect = http.client.HTTPSConnection if address.scheme == "https" else http.client.HTTPConnection
            self._connection = connect(address.netloc, timeout=_CONNECT_SECONDS)
            self._connection.connect()
            self._connection.sock.settimeout(None)  # A queue, or a model that is loading again, may take minutes.
            route = address.path.rstrip("/").removesuffix("/v1") + "/v1/audio/speech"
            self._connection.request("POST", route, json.dumps(body), headers)
            self._response = self._connection.getresponse()
        except (OSError, ValueError, http.client.HTTPException) as error:
            raise Vox8Error(f"cannot reach a server at {url}: {error}") from None
        try:
            if self._response.status != 200:
                with closing(self):
                    message = json.load(self._response)["error"]["message"]
                raise (InvalidInput if self._response.status in (400, 413) else Vox8Error)(message)
            self.sample_rate = int(self._response.headers["X-Sample-Rate"])
            self.seed = int(self._response.headers["X-Seed"])
        except (ValueError, KeyError, TypeError):
            self.close()
            raise Vox8Error(f"{url} does not answer as `vox8 serve` does (status {self._response.status})") from None

    def __iter__(self) -> Iterator[Samples]:
        for line in self._lines():
            if line.startswith(b"data:") and line.endswith(b"\n"):
                event = _Event.model_validate_json(line.removeprefix(b"data:"))
                if event.type == "error":
                    raise SynthesisError(event.error["message"])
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
            yield from self._response

    def close(self) -> None:
        self._response.close()
        self._connection.close()
