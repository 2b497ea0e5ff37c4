"""After each fault nothing is lost, and the next request is served."""

import resource
import time
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest
from grpc import StatusCode

from benchmarks.stub import backend_stub
from tests.backend.fake import hummed
from tests.backend.process import read_wav, until
from tests.backend.soak import CLIP_OPTION, soak
from tests.backend.test_contract import LONG, failure
from vox8.serve.grpc import wire

ENDLESS = LONG * 1000


def assert_serves(backend):
    until(lambda: not backend.count("open requests") and not backend.count("busy slots"))
    assert hummed(backend.stream("Say 42.")[0]) == 42
    assert not list(backend.folder.glob(".*.part"))


def test_cancels_mid_stream_and_in_the_queue(fake):
    next(stream := fake.open_stream(ENDLESS))
    wholes = [fake.open_whole(ENDLESS, fake.folder / f"{index}.wav") for index in range(3)]
    until(lambda: fake.count("open requests") == 4 and fake.count("waiting requests"))
    for call in (*reversed(wholes), stream):
        call.cancel()
    until(lambda: not list(fake.folder.glob("*.wav")))
    assert_serves(fake)
    assert "Traceback" not in fake.log


def test_a_full_queue_is_refused_while_the_others_wait(fake):
    streams = [fake.open_stream(ENDLESS) for _ in range(4)]
    until(lambda: fake.count("open requests") == 4)
    assert failure(fake.stream, "Say 1.")[0] == failure(fake.whole, "Say 1.")[0] == StatusCode.RESOURCE_EXHAUSTED
    assert fake.rpc.Health(wire.HealthMessage(), timeout=10).message == b"OK"
    assert all(stream.is_active() for stream in streams)
    for stream in streams:
        stream.cancel()
    assert_serves(fake)


def test_a_stalled_reader_holds_little_and_harms_nobody(fake):
    before = fake.mebibytes()
    with grpc.insecure_channel(fake.address, [("grpc.use_local_subchannel_pool", 1)]) as own:
        # Hours of audio: 1.5 GB if it were all made.
        stalled = backend_stub(own).TTSStream(wire.TTSRequest(text="Say 7 on and on, and then on some more. " * 4500))
        next(stalled)
        until(lambda: not any(time.sleep(0.1) or fake.count("busy slots") for _ in range(5)))
        assert fake.mebibytes() - before < 100
        assert hummed(fake.stream("Say 8.")[0]) == 8
        assert all(next(stalled).audio for _ in range(2000))
    assert_serves(fake)


def test_an_unwritable_dst(fake):
    for dst in (fake.folder / "missing" / "a.wav", fake.folder / "backend.log" / "a.wav"):
        assert f"cannot write {dst}" in failure(fake.whole, "Say 7.", dst)[1]
    assert failure(fake.whole, "Say 7.", fake.folder)[0] == StatusCode.INVALID_ARGUMENT
    assert fake.open_whole("Say 7.", "").exception().code() == StatusCode.INVALID_ARGUMENT
    assert_serves(fake)


def test_a_full_disk_leaves_the_old_file(fake):
    fake.whole("Say 1.", fake.folder / "old.wav")
    resource.prlimit(fake.process.pid, resource.RLIMIT_FSIZE, (200_000, 200_000))
    for name, repeats in (("old.wav", 3), ("new.wav", 100)):
        assert "cannot write" in failure(fake.whole, "Say 7 and more. " * repeats, fake.folder / name)[1]
    assert hummed(read_wav(fake.folder / "old.wav")[0]) == 1
    assert not (fake.folder / "new.wav").exists()
    assert_serves(fake)


def test_out_of_memory_at_load_and_in_a_request(fake):
    result = fake.try_load("too-big")
    assert not result.success
    assert "memory" in result.message
    assert failure(fake.whole, "Now exhaust it.") == (StatusCode.INTERNAL, "the GPU is out of memory")
    assert not (fake.folder / "out.wav").exists()
    assert_serves(fake)


def test_a_failure_mid_stream_is_a_status(fake):
    stream = fake.open_stream("Say 7 first.\n\nAnd [pause:1s] then exhaust it.")
    with pytest.raises(grpc.RpcError, match="out of memory"):
        list(stream)
    assert_serves(fake)


def test_a_lost_device_ends_the_process(fake):
    assert failure(fake.stream, "Now crash.")[0] == StatusCode.UNAVAILABLE
    assert fake.process.wait(20) == 1


def test_a_file_that_is_being_written_is_refused_to_a_second_call(fake):
    dst = fake.folder / "same.wav"
    first = fake.open_whole(LONG, dst)
    until(dst.exists)
    assert failure(fake.whole, "Say 8.", dst)[0] == StatusCode.ABORTED
    assert first.result().success
    assert hummed(read_wav(dst)[0]) == 7


def test_a_name_that_the_host_gave_to_an_earlier_call_is_refused(fake):
    fake.whole("Say 7.", dst := fake.folder / "tts_2.wav")
    assert failure(fake.whole, "Say 8.", dst)[0] == StatusCode.ABORTED
    assert hummed(read_wav(dst)[0]) == 7


@pytest.mark.parametrize("converted", [False, True])
def test_calls_with_one_of_the_hosts_names_take_turns_however_late_it_reads(fake, converted):
    def as_the_host(number):
        path = fake.folder / "tts.wav"
        assert fake.open_whole(f"Say {number} slowly and go on for a while.", path).result().success
        time.sleep(0.8)
        if converted:
            path.with_suffix(".mp3").write_bytes(path.read_bytes())
            path = path.with_suffix(".mp3")
        path.read_bytes()
        return hummed(read_wav(path)[0])

    with ThreadPoolExecutor(3) as callers:
        assert list(callers.map(as_the_host, (1, 2, 3))) == [1, 2, 3]
    assert_serves(fake)


def test_a_soak_leaks_nothing(start):
    report = soak(start().load("hum", CLIP_OPTION), requests=1000, callers=8)
    assert not report["problems"], report
