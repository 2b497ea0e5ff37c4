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
from wyoming.event import async_read_event, async_write_event
from wyoming.tts import Synthesize, SynthesizeVoice

from benchmarks.client import Backend, backend, free_port, listening, tts_request
from benchmarks.random_whisper import write_random_whisper
from vox8.engine.engine import Engine

Options = Mapping[str, object]
Pieces = AsyncIterator[object]
Interface = Callable[[str, Options], Pieces]

CODECS = ("flac", "opus", "aac", "mp3")
VOICE_ONLY = ("ElevenLabs stream", "ElevenLabs WebSocket", "Wyoming")  # Other options must be the voice's settings.
ELEVENLABS = "/v1/text-to-speech/{}/{}?output_format=pcm_48000"

_READ_BYTES = 1 << 20


@contextlib.asynccontextmanager
async def served_interfaces(model: Path, slots: int, program: str) -> AsyncIterator[dict[str, Interface]]:
    """Starts both servers. `program` is the module that they run as."""
    port = free_port()
    serve = "serve", "--model", str(model), "--slots", str(slots), "--port", "0", "--wyoming-port", str(port)
    with (
        tempfile.TemporaryDirectory() as folder,
        listening(*serve, "--aligner", str(write_random_whisper(Path(folder))), program=program) as address,
    ):
        async with backend(model, f"slots:{slots}", program=program) as server:
            yield {
                "gRPC streamed": partial(_grpc_streamed, server),
                "gRPC whole": partial(_grpc_whole, server),
                **{f"HTTP {name}": partial(_http, address, response_format=name) for name in ("wav", "pcm", *CODECS)},
                "SSE": partial(_http, address, response_format="wav", stream_format="sse"),
                "WebSocket": partial(_websocket, address),
                "ElevenLabs stream": partial(_elevenlabs_stream, address),
                "ElevenLabs WebSocket": partial(_elevenlabs_socket, address),
                "Wyoming": partial(_wyoming, port),
                "CLI": partial(_command, address, "speech.wav", ["say", "-f"]),
                "CLI book": partial(_command, address, "book.m4b", ["book"]),
            }


def in_python(engine: Engine, text: str, options: Options) -> Pieces:
    return aiter(engine.say(text, **options))


def _grpc_streamed(server: Backend, text: str, options: Options) -> Pieces:
    return aiter(server.stub.TTSStream(tts_request(text, options)))


async def _grpc_whole(server: Backend, text: str, options: Options) -> Pieces:
    yield await server.whole(text, **options)


def _http(address: str, text: str, options: Options, **fields: str) -> Pieces:
    return _post(address, "/v1/audio/speech", {"model": "vox8", "input": text, **options, **fields})


def _elevenlabs_stream(address: str, text: str, options: Options) -> Pieces:
    return _post(address, ELEVENLABS.format(options["voice"], "stream"), {"text": text})


async def _post(address: str, path: str, fields: Options) -> Pieces:
    """On a bare socket, because a client library would cost more than the server that is being timed."""
    body = json.dumps(fields).encode()
    reader, writer = await asyncio.open_connection(*address.split(":"), limit=_READ_BYTES)
    with contextlib.closing(writer):
        head = f"POST {path} HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\nContent-Length: {len(body)}"
        writer.write(head.encode() + b"\r\n\r\n" + body)
        if b" 200 " not in (headers := await reader.readuntil(b"\r\n\r\n")):
            raise RuntimeError(await reader.read())
        end, size = b"", 0
        while piece := await reader.read(_READ_BYTES):
            end, size = end[-8:] + piece[-400:], size + len(piece)
            yield piece
        whole = end.endswith(b"\r\n0\r\n\r\n") or b"content-length: %d\r\n" % size in headers
        if not whole or b'"type": "error"' in end:
            raise RuntimeError(f"the answer broke off: {end!r}")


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


async def _elevenlabs_socket(address: str, text: str, options: Options) -> Pieces:
    url = f"ws://{address}{ELEVENLABS.format(options['voice'], 'stream-input')}"
    async with websockets.asyncio.client.connect(url, proxy=None, max_size=None) as socket:
        for piece in (" ", text, ""):
            await socket.send(json.dumps({"text": piece}))
        async for frame in socket:
            if '"error"' in frame[:200]:
                raise RuntimeError(frame)
            if frame.startswith('{"audio": "'):  # Word times follow the audio, and have a part of their own.
                yield frame


async def _wyoming(port: int, text: str, options: Options) -> Pieces:
    reader, writer = await asyncio.open_connection("127.0.0.1", port, limit=_READ_BYTES)
    with contextlib.closing(writer):
        await async_write_event(Synthesize(text, SynthesizeVoice(str(options["voice"]))).event(), writer)
        while not (event := await async_read_event(reader)) or event.type != "audio-stop":
            if event is None or event.type == "error":
                raise RuntimeError(event)
            yield event


async def _command(address: str, output: str, words: list[str], text: str, options: Options) -> Pieces:
    """A command with `--url`, from the start of its process. The text's file follows `words`."""
    flags = (f"--{option.replace('_', '-')}={value}" for option, value in options.items())
    with tempfile.TemporaryDirectory() as folder:
        (source := Path(folder, "text.txt")).write_text(text)
        command = sys.executable, "-m", "vox8", *words, source, "-q", "--url", address, "-o", Path(folder, output)
        yield await asyncio.to_thread(subprocess.run, [*command, *flags], check=True)
