"""The fronts for voice agents: what each adds to the first audio, and how early and dear word times are."""

import asyncio
import contextlib
import http.client
import json
import random
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import median
from time import perf_counter
from typing import Any

import numpy as np
from websockets.asyncio.client import ClientConnection, connect
from wyoming.event import Eventable, async_read_event, async_write_event
from wyoming.tts import Synthesize, SynthesizeChunk, SynthesizeStart, SynthesizeStop

from benchmarks.client import free_port, listening
from benchmarks.interfaces import ELEVENLABS
from benchmarks.random_whisper import write_random_whisper
from benchmarks.work import PATCHES, Figures, sentences
from vox8.eval.speed import TEXT
from vox8.loading.folder import DEMO_FOLDER

CALLERS = 32

_VOICE = DEMO_FOLDER / "voices" / "woman.wav"
_ROUNDS, _SHORT_PATCHES = 40, 6
_TURNS, _SENTENCES, _WORDS = 2, 2, 12  # A caller's replies, each of sentences that are flushed one by one.
_BYTES_A_SECOND = 96_000
_elevenlabs_path = partial(ELEVENLABS.format, "default")


@contextlib.contextmanager
def _server(model: Path, *flags: str) -> Iterator[str]:
    aligner = write_random_whisper(model.with_name("whisper"))
    common = "--port", "0", "--voice", str(_VOICE), "--slots", str(CALLERS), "--aligner", str(aligner)
    with listening("serve", "--model", str(model), *common, *flags) as address:
        yield address


async def added_first_audio(model: Path) -> Figures:
    """The fronts take turns. Each has its connection open before its clock starts, and gives 48 kHz PCM."""
    port = free_port()
    with _server(model, "--max-steps", str(_SHORT_PATCHES), "--wyoming-port", str(port)) as address:
        await _wait_for_the_aligner(address)
        own = partial(_post, address, "/v1/audio/speech", model="vox8", input=TEXT, response_format="pcm_s16le")
        one = [{"text": " "}, {"text": TEXT}, {"text": ""}]
        many = [{"text": " ", "context_id": "a"}, {"text": TEXT, "context_id": "a"}, {"close_socket": True}]
        fronts: dict[str, Callable[[], Awaitable[float]]] = {
            "plain HTTP": own,
            "SSE with word times": partial(own, stream_format="sse", timestamps="word"),
            "WebSocket with word times": partial(_first_of_a_turn, address),
            "ElevenLabs stream": partial(_post, address, _elevenlabs_path("stream"), text=TEXT),
            "ElevenLabs timestamps": partial(_post, address, _elevenlabs_path("stream/with-timestamps"), text=TEXT),
            "ElevenLabs stream-input": partial(_elevenlabs, address, "stream-input", one),
            "ElevenLabs multi-stream-input": partial(_elevenlabs, address, "multi-stream-input", many),
            "Wyoming whole": partial(_wyoming, port, Synthesize(TEXT)),
            "Wyoming streamed": partial(_wyoming, port, SynthesizeStart(), SynthesizeChunk(TEXT), SynthesizeStop()),
        }
        rounds = [{name: await call() for name, call in fronts.items()} for _ in range(_ROUNDS + 2)][2:]
    plain, *others = fronts
    added = {f"{name}, added ms": median(each[name] - each[plain] for each in rounds) * 1e3 for name in others}
    return {f"{plain}, first audio ms": median(each[plain] for each in rounds) * 1e3, **added}


async def _post(address: str, path: str, **fields: str) -> float:
    """On a bare socket. Headers wait for the first audio, and are followed by it."""
    body = json.dumps(fields)
    reader, writer = await asyncio.open_connection(*address.split(":"))
    with contextlib.closing(writer):
        head = f"POST {path} HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\nContent-Length: {len(body)}"
        start = perf_counter()
        writer.write(f"{head}\r\n\r\n{body}".encode())
        if b" 200 " not in await reader.readuntil(b"\r\n\r\n"):
            raise RuntimeError(await reader.read())
        await reader.readexactly(100)
        first = perf_counter() - start
        await reader.read()
    return first


async def _elevenlabs(address: str, route: str, messages: list[dict[str, Any]]) -> float:
    async with connect(f"ws://{address}{_elevenlabs_path(route)}", proxy=None, max_size=None) as client:
        start = perf_counter()
        for message in messages:
            await client.send(json.dumps(message))
        frame, first = await client.recv(), perf_counter() - start
        if not json.loads(frame).get("audio"):
            raise RuntimeError(frame)
        async for _ in client:
            pass
    return first


async def _wyoming(port: int, *messages: Eventable) -> float:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    with contextlib.closing(writer):
        start, arrivals = perf_counter(), []
        for message in messages:
            await async_write_event(message.event(), writer)
        while (event := await async_read_event(reader)) and event.type != "audio-stop":
            arrivals += [perf_counter() - start] * (event.type == "audio-chunk")
    return arrivals[0]


@dataclass
class _Heard:
    """One turn, by seconds since its text was sent."""

    first: float = 0.0
    last: float = 0.0
    audio: float = 0.0
    stall: float = 0.0  # the longest that a player, started at the first audio, would have been left waiting
    segments: list[dict[str, Any]] = field(default_factory=list)  # each with its `arrival`


@contextlib.asynccontextmanager
async def _caller(address: str, timestamps: str | None) -> AsyncIterator[ClientConnection]:
    async with connect(f"ws://{address}/v1/audio/speech/live", proxy=None, max_size=None, ping_interval=None) as client:
        await client.send(json.dumps({"type": "config", "timestamps": timestamps}))
        yield client


async def _turn(client: ClientConnection, *texts: str) -> _Heard:
    heard, start = _Heard(), perf_counter()
    for text in texts:
        await client.send(json.dumps({"type": "text", "text": text + " "}))
        await client.send('{"type": "flush"}')
    await client.send('{"type": "end"}')
    while True:
        frame, now = await client.recv(), perf_counter() - start
        if isinstance(frame, bytes):
            heard.first, heard.last = heard.first or now, now
            heard.stall = max(heard.stall, now - heard.first - heard.audio)
            heard.audio += len(frame) / _BYTES_A_SECOND
        elif (message := json.loads(frame))["type"] == "segment":
            heard.segments.append(message | {"arrival": now})
        elif message["type"] == "done":
            return heard
        elif message["type"] == "error":
            raise RuntimeError(frame)


async def _first_of_a_turn(address: str) -> float:
    async with _caller(address, "word") as client:
        return (await _turn(client, TEXT)).first


async def _wait_for_the_aligner(address: str) -> float:
    async with _caller(address, "word") as client:
        segment = (await _turn(client, TEXT)).segments[0]
    if segment["estimated"]:
        raise RuntimeError("the aligner gives estimates")
    return float(segment["arrival"])


async def word_times(model: Path, device: str = "auto") -> AsyncIterator[Figures]:
    """Callers who listen in real time, and then callers who all ask at once, without word times and with them."""
    with _server(model, "--max-steps", str(PATCHES), "--aligner-device", device) as address:
        await _crowd(address, None, paced=False)  # warms up
        for timestamps, label in [(None, "without"), ("word", "with")]:
            if timestamps:
                yield {"first times, with the aligner's load, s": await _wait_for_the_aligner(address)}
                with contextlib.closing(http.client.HTTPConnection(address)) as connection:
                    connection.request("GET", "/v1/models")
                    [served] = json.load(connection.getresponse())["data"]
                yield {"aligner is on a GPU": served["aligner"] != "cpu"}
            turns = await _crowd(address, timestamps, paced=True)
            yield _percentiles(f"first audio {label} times", [turn.first for turn in turns])
            yield {f"longest stall {label} times, ms": max(turn.stall for turn in turns) * 1e3}
            if timestamps:
                yield _lateness(turns, "")
            bursts = [await _crowd(address, timestamps, paced=False) for _ in range(3)]
            rates = (sum(turn.audio for turn in turns) / max(turn.last for turn in turns) for turns in bursts)
            yield {f"all at once {label} times, audio s/s": median(rates)}
            if timestamps:
                yield _lateness(bursts[-1], "all at once, ")


async def _crowd(address: str, timestamps: str | None, paced: bool) -> list[_Heard]:
    async def call(seed: int) -> list[_Heard]:
        draw, turns = random.Random(seed), []
        async with _caller(address, timestamps) as client:
            await asyncio.sleep(draw.uniform(0, 8) if paced else 0)
            for number in range(_TURNS if paced else 1):
                if turns:  # The next reply comes once the last has been played.
                    await asyncio.sleep(turns[-1].first + turns[-1].audio - turns[-1].last)
                turns.append(await _turn(client, *sentences(_SENTENCES, _WORDS, seed * _TURNS + number)))
        return turns

    return [turn for turns in await asyncio.gather(*map(call, range(CALLERS))) for turn in turns]


def _lateness(turns: list[_Heard], prefix: str) -> Figures:
    """For a player that starts at the first audio. Random weights place words anywhere, so they are spread evenly."""
    late, after_end, later = [], [], []
    for turn in turns:
        for number, segment in enumerate(turn.segments):
            edges = np.linspace(segment["start"], segment["end"], len(segment["words"]) + 1)
            passed = list(segment["arrival"] - turn.first > edges)
            late += passed[:-1]
            after_end += passed[1:]
            if number:
                later += passed[:-1]
    estimated = [segment["estimated"] for turn in turns for segment in turn.segments]
    return {
        **_percentiles(f"{prefix}first times after first audio", [t.segments[0]["arrival"] - t.first for t in turns]),
        f"{prefix}words a turn that start before their time comes": sum(late) / len(turns),
        f"{prefix}words a turn that end before their time comes": sum(after_end) / len(turns),
        f"{prefix}late words after the first segment, %": np.mean(later) * 100,
        f"{prefix}estimated segments, %": np.mean(estimated) * 100,
    }


def _percentiles(name: str, seconds: list[float]) -> Figures:
    return {f"{name}, {label} ms": np.percentile(seconds, at) * 1e3 for label, at in [("median", 50), ("p95", 95)]}
