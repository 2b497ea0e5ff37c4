"""A backend in a process of its own, and calls to it timed at the client."""

import asyncio
import contextlib
import os
import re
import socket
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter, sleep
from types import SimpleNamespace

import grpc

from benchmarks.stub import backend_stub
from benchmarks.work import PATCH_SAMPLES, PATCH_SECONDS, PATCHES
from vox8.eval.speed import TEXT, Timing, time_stream
from vox8.serve.grpc import wire

_BYTES_A_SECOND = 2 * PATCH_SAMPLES / PATCH_SECONDS


@dataclass
class Backend:
    stub: SimpleNamespace
    address: str
    fallback: bool = False  # whether it is meant to have fallen back
    ready: float = 0.0  # seconds from the start of the process to a loaded model

    async def load(self, model: Path, *options: str) -> None:
        result = await self.stub.LoadModel(wire.ModelOptions(Model=str(model), Options=options))
        if not result.success:
            raise RuntimeError(result.message)
        reasons = [key for key in (await self.stub.Status(wire.HealthMessage())).memory.breakdown if "fallback" in key]
        if bool(reasons) != self.fallback:
            raise RuntimeError(reasons or "it did not fall back")

    async def stream(self, text: str = TEXT, delay: float = 0.0, **params: object) -> Timing:
        request = tts_request(text, params)
        await asyncio.sleep(delay)

        async def chunk_seconds() -> AsyncIterator[float]:
            async for reply in self.stub.TTSStream(request):
                yield len(reply.audio) / _BYTES_A_SECOND

        return await time_stream(chunk_seconds())

    async def whole(self, text: str = TEXT, **params: object) -> Timing:
        with tempfile.TemporaryDirectory() as folder:
            request = tts_request(text, params)
            request.dst = f"{folder}/speech.wav"
            start = perf_counter()
            result = await self.stub.TTS(request)
            spent = perf_counter() - start
            if not result.success:
                raise RuntimeError(result.message)
            size = Path(request.dst).stat().st_size
            await asyncio.to_thread(os.unlink, request.dst)  # It must not hold up the timing of other calls.
            return Timing(spent, spent, (size - 44) / _BYTES_A_SECOND, 0.0)

    async def burst(self, streams: int) -> tuple[float, Sequence[Timing]]:
        """The fixed work, asked for by every stream at once."""
        start = perf_counter()
        timings = await asyncio.gather(*(self.stream() for _ in range(streams)))
        if any(round(timing.audio / PATCH_SECONDS) != PATCHES for timing in timings):
            raise RuntimeError(f"a stream did not make {PATCHES} patches")
        return perf_counter() - start, timings


def tts_request(text: str, params: Mapping[str, object]) -> "wire.TTSRequest":
    chosen = {"voice": "random", "max_steps": PATCHES, **params}
    return wire.TTSRequest(text=text, params={name: str(value) for name, value in chosen.items()})


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextlib.contextmanager
def listening(*arguments: str, program: str = "vox8", **environment: str) -> Iterator[str]:
    """Runs a `vox8` command that serves, and gives the address that it announces."""
    with tempfile.NamedTemporaryFile() as log:
        process = subprocess.Popen(
            [sys.executable, "-m", program, *arguments], stdout=log, stderr=log, env=os.environ | environment
        )
        try:
            while not (address := re.search(r"127\.0\.0\.1:\d+", Path(log.name).read_text())):
                if process.poll() is not None:
                    raise RuntimeError(Path(log.name).read_text())
                sleep(0.01)
            yield address.group()
        finally:
            process.terminate()
            process.wait()


@contextlib.asynccontextmanager
async def connected(address: str) -> AsyncIterator[Backend]:
    async with grpc.aio.insecure_channel(address, [("grpc.max_receive_message_length", -1)]) as channel:
        yield Backend(backend_stub(channel), address)


@contextlib.asynccontextmanager
async def backend(
    model: Path, *options: str, program: str = "vox8", fallback: bool = False, **environment: str
) -> AsyncIterator[Backend]:
    start = perf_counter()
    with listening("--addr", "127.0.0.1:0", program=program, **environment) as address:
        async with connected(address) as server:
            server.fallback = fallback
            await server.load(model, *options)
            server.ready = perf_counter() - start
            yield server
