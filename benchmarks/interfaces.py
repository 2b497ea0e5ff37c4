"""Every way in which users ask for speech, each as a generator that gives one item for each piece of audio."""

import asyncio
import contextlib
import json
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Callable, Mapping
from functools import partial
from pathlib import Path

import websockets.asyncio.client

from benchmarks.client import Backend, backend, listening, tts_request
from vox8.engine.engine import Engine

Options = Mapping[str, object]
Pieces = AsyncIterator[object]
Interface = Callable[[str, Options], Pieces]

CODECS = ("flac", "opus", "aac", "mp3")

_READ_BYTES = 1 << 20


@contextlib.asynccontextmanager
async def served_interfaces(model: Path, slots: int, program: str) -> AsyncIterator[dict[str, Interface]]:
    """Starts both servers. `program` is the module that they run as."""
    serve = "serve", "--model", str(model), "--slots", str(slots), "--port", "0"
    with listening(*serve, program=program) as address:
        async with backend(model, f"slots:{slots}", program=program) as server:
            yield {
                "gRPC streamed": partial(_grpc_streamed, server),
                "gRPC whole": partial(_grpc_whole, server),
                **{f"HTTP {name}": partial(_http, address, response_format=name) for name in ("wav", "pcm", *CODECS)},
                "SSE": partial(_http, address, response_format="wav", stream_format="sse"),
                "WebSocket": partial(_websocket, address),
                "CLI": partial(_command, address),
            }


def in_python(engine: Engine, text: str, options: Options) -> Pieces:
    return aiter(engine.say(text, **options))


def _grpc_streamed(server: Backend, text: str, options: Options) -> Pieces:
    return aiter(server.stub.TTSStream(tts_request(text, options)))


async def _grpc_whole(server: Backend, text: str, options: Options) -> Pieces:
    yield await server.whole(text, **options)


async def _http(address: str, text: str, options: Options, **fields: str) -> Pieces:
    """On a bare socket, because a client library would cost more than the server that is being timed."""
    body = json.dumps({"model": "vox8", "input": text, **options, **fields}).encode()
    reader, writer = await asyncio.open_connection(*address.split(":"), limit=_READ_BYTES)
    with contextlib.closing(writer):
        head = f"POST /v1/audio/speech HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\nContent-Length: {len(body)}"
        writer.write(head.encode() + b"\r\n\r\n" + body)
        if b" 200 " not in await reader.readuntil(b"\r\n\r\n"):
            raise RuntimeError(await reader.read())
        end = b""
        while piece := await reader.read(_READ_BYTES):
            end = end[-8:] + piece[-400:]
            yield piece
        if not end.endswith(b"\r\n0\r\n\r\n") or b'"type": "error"' in end:
            raise RuntimeError(f"the stream broke off: {end!r}")


async def _websocket(address: str, text: str, options: Options) -> Pieces:
    async with websockets.asyncio.client.connect(f"ws://{address}/v1/audio/speech/live", proxy=None) as socket:
        for message in ({"type": "config", **options}, {"type": "text", "text": text}, {"type": "end"}):
            await socket.send(json.dumps(message))
        async for frame in socket:
            if isinstance(frame, bytes):
                yield frame
            elif (kind := json.loads(frame)["type"]) == "done":
                return
            elif kind == "error":
                raise RuntimeError(frame)


async def _command(address: str, text: str, options: Options) -> Pieces:
    """`vox8 say --url`, from the start of its process."""
    flags = (f"--{name.replace('_', '-')}={value}" for name, value in options.items())
    with tempfile.NamedTemporaryFile(suffix=".wav") as file:
        command = sys.executable, "-m", "vox8", "say", "-q", "--url", address, "-o", file.name, *flags
        yield await asyncio.to_thread(subprocess.run, command, input=text.encode(), check=True)
