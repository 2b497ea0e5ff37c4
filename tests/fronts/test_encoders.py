"""The processes in which the server encodes."""

import asyncio
import os
import signal
import subprocess
import sys

import httpx
import numpy as np
import pytest

from tests.fronts.rig import HUM, PATCH, RATE, decode
from vox8.audio.encode import FORMATS
from vox8.errors import InvalidInput
from vox8.serve.encoders import EncoderPool

MP3 = {"input": "hello world", "response_format": "mp3", "stream": True}


@pytest.fixture
def encoders():
    encoders = EncoderPool(slots=8)
    yield encoders
    encoders.close()


def test_a_crowd_gets_its_own_bytes_whatever_its_neighbours_do(encoders):
    async def encode(chunks):
        async with encoders.open(FORMATS["flac"], RATE, whole=True) as call:
            for chunk in chunks:
                await call("feed", chunk)
            await call("finish")
            return await call("read")

    async def refused():
        with pytest.raises(InvalidInput, match="mp3 cannot hold"):
            async with encoders.open(FORMATS["mp3"], 12_345):
                pass

    async def crowd():
        leaving = [asyncio.create_task(encode([HUM] * 10_000)) for _ in range(2)]
        staying = asyncio.gather(*map(encode, takes), refused())
        await encode([HUM] * 3)
        for task in leaving:
            task.cancel()
        return (await staying)[:-1]

    takes = [[HUM * np.float32(number / 10)] * 12 for number in range(1, 10)]
    assert asyncio.run(crowd()) == [FORMATS["flac"].encode(chunks, RATE) for chunks in takes]
    assert not any(worker.encoders for worker in encoders.workers)


@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("name", ["mp3", "opus"])
def test_long_audio_that_is_gathered_arrives_whole(server, name, stream):
    parsed = {"input": "Hello there, wide world. " * 40, "stream": stream, "seed": 1}
    wanted, got = (
        decode(server.client.post("/v1/audio/speech", json=parsed | {"response_format": each}).content)[0]
        for each in ("wav", name)
    )
    assert len(wanted) > 30 * RATE
    assert 0 <= len(got) - len(wanted) < 0.06 * RATE
    assert got.std() == pytest.approx(wanted.std(), rel=0.1)


def test_a_dead_process_breaks_its_streams_off_and_is_replaced(server, hummer):
    hummer.hold_after(4)
    with pytest.raises(httpx.RemoteProtocolError), server.client.stream("POST", "/v1/audio/speech", json=MP3) as broken:
        for worker in server.encoders.workers:
            os.kill(worker.pid.result(), signal.SIGKILL)
        hummer.resume()
        broken.read()
    assert len(decode(server.client.post("/v1/audio/speech", json=MP3).content)[0]) >= 6 * PATCH


def test_a_worker_that_dies_with_a_full_pipe_does_not_hold_up_the_exit():
    program = (
        "import os, signal, time; from vox8.serve.encoders import EncoderPool; worker = EncoderPool(1).workers[0]; "
        "os.kill(pid := worker.pid.result(), signal.SIGSTOP); call = worker.pool.submit(len, bytes(1 << 22)); "
        "time.sleep(0.2); os.kill(pid, signal.SIGKILL); assert call.exception()"
    )
    assert subprocess.run([sys.executable, "-c", program], timeout=30).returncode == 0


def test_the_processes_end_with_a_server_that_is_killed():
    program = (
        "import os; from vox8.serve.encoders import EncoderPool; held = EncoderPool(8); "
        "[worker.pid.result() for worker in held.workers]; os.kill(os.getpid(), 9)"
    )
    # They share its output, which therefore ends only when the last of them has gone.
    ended = subprocess.run([sys.executable, "-c", program], capture_output=True, timeout=60)
    assert ended.returncode == -9 and b"Traceback" not in ended.stderr


def test_a_process_ignores_the_signals_of_its_group_and_has_no_torch(encoders):
    worker = encoders.workers[0]
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        os.kill(worker.pid.result(), number)
    modules = worker.pool.submit(eval, "set(__import__('sys').modules)").result()
    assert "av" in modules and "torch" not in modules
