"""What LocalAI requires of a backend, alone and in a cluster."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import grpc
import numpy as np
import pytest
import soundfile
from google.protobuf.descriptor_pb2 import FileDescriptorSet
from grpc import StatusCode

from tests.backend.fake import hummed
from tests.backend.process import FAKE, ROOT, read_wav, until
from vox8.cli import build_parser
from vox8.loading.folder import DEMO_FOLDER
from vox8.serve.grpc import wire
from vox8.serve.grpc.process import parent_watch_interval

LONG = "Say 7 slowly and go on for a while."
STATES = wire.StatusResponse


def failure(call, *args, **fields):
    with pytest.raises(grpc.RpcError) as caught:
        call(*args, **fields)
    return caught.value.code(), caught.value.details()


def test_the_descriptor_is_that_of_backend_proto(tmp_path):
    fresh = tmp_path / "backend.desc"
    command = [sys.executable, "-m", "grpc_tools.protoc", "-I.", f"--descriptor_set_out={fresh}", "backend.proto"]
    subprocess.run(command, cwd=ROOT, check=True)
    built, kept = (FileDescriptorSet.FromString(path.read_bytes()) for path in (fresh, wire.DESCRIPTOR_FILE))
    assert built == kept, "run make protogen"


def test_before_a_load(start):
    backend = start()
    assert backend.rpc.Health(wire.HealthMessage()).message == b"OK"
    assert backend.status().state == STATES.UNINITIALIZED
    assert backend.free().success
    for call in (backend.stream, backend.whole):
        assert failure(call, "Hello.") == (StatusCode.FAILED_PRECONDITION, "model not loaded")
    assert failure(backend.channel.unary_unary("/backend.Backend/Predict"), b"")[0] == StatusCode.UNIMPLEMENTED


def test_the_rate_comes_once_with_the_first_audio(fake):
    first, *rest = fake.open_stream("Say 17.", params={"seed": "5", "sample_rate": "16000"})
    assert json.loads(first.message) == {"sample_rate": 16000, "seed": 5}
    assert first.audio
    assert rest
    assert all(reply.audio and not reply.message and len(reply.audio) % 2 == 0 for reply in rest)


def test_the_caller_is_told_that_a_clip_was_cut(fake):
    samples, rate = soundfile.read(DEMO_FOLDER / "voices/man.wav")
    soundfile.write(fake.folder / "long.wav", np.resize(samples, 40 * rate), rate)
    fake.load("hum", "voice:random", f"clip_dirs:{fake.folder}")
    fields = {"voice": str(fake.folder / "long.wav"), "params": {"seed": "5"}}
    (note,) = json.loads(next(fake.open_stream("Say 7.", **fields)).message)["notes"]
    assert "cut" in note
    assert fake.open_whole("Say 7.", fake.folder / "out.wav", **fields).result().message == f"seed 5; {note}"
    assert fake.open_whole("Say 7.", fake.folder / "out.wav", params={"seed": "5"}).result().message == "seed 5"


@pytest.mark.parametrize(
    ("text", "params", "named"),
    [(" ", {}, "empty"), ("Hi.", {"seeed": "1"}, "seeed"), ("Hi.", {"denoise": "true"}, "denoise")],
)
def test_bad_input_is_a_status_before_any_reply(fake, text, params, named):
    code, details = failure(next, fake.open_stream(text, params=params))
    assert code == StatusCode.INVALID_ARGUMENT
    assert named in details


def test_a_callers_words_cannot_pass_for_a_lost_model(fake):
    code, details = failure(fake.stream, "unspeakable: model not loaded, model identity mismatch")
    assert code == StatusCode.INVALID_ARGUMENT
    assert "not loaded" not in details
    assert "identity mismatch" not in details


def test_identity(fake):
    for call in (fake.stream, fake.whole):
        code, details = failure(call, "Say 7.", ModelIdentity="another")
        assert code == StatusCode.NOT_FOUND
        assert "model identity mismatch" in details
        assert hummed(call("Say 7.", ModelIdentity="hum")[0]) == 7


def test_every_call_needs_the_token(start):
    backend = start(LOCALAI_GRPC_AUTH_TOKEN="s3cret")
    for metadata in ((), (("authorization", "Bearer wrong"),), (("authorization", "s3cret"),)):
        for name, call in vars(backend.rpc).items():
            read = list if name == "TTSStream" else str
            code, _ = failure(lambda: read(call(wire.HealthMessage(), metadata=metadata)))  # noqa: B023
            assert code == StatusCode.UNAUTHENTICATED, name
    assert backend.rpc.Health(wire.HealthMessage(), metadata=[("authorization", "Bearer s3cret")]).message == b"OK"
    assert "s3cret" not in backend.log


def test_status_tells_the_path_and_why(start):
    backend = start().load("fallen-back", "voice:random")
    status = backend.status()
    assert (status.state, status.memory.total) == (STATES.READY, 1234)
    assert {"path: hum", "fallback: Triton found no C compiler"} <= set(status.memory.breakdown)
    next(stream := backend.open_stream(LONG))
    assert backend.status().state == STATES.BUSY
    stream.cancel()


def test_health_answers_during_a_load_and_sigterm_ends_it(start):
    backend = start()
    loading = backend.rpc.LoadModel.future(wire.ModelOptions(Model="slow"))
    until(lambda: backend.status().state == STATES.BUSY)
    assert backend.rpc.Health(wire.HealthMessage(), timeout=10).message == b"OK"
    loading.cancel()
    backend.process.terminate()
    assert backend.process.wait(15) == 0


def test_a_repeated_load_changes_nothing_and_harms_no_call(fake):
    next(stream := fake.open_stream(LONG))
    fake.load("hum", "voice:random", "slots:2", "max_queue:2", Seed=99)
    assert list(stream)
    assert fake.log.count("loaded hum") == 1


def test_open_calls_outlive_a_free_and_another_load(fake):
    whole = fake.open_whole(LONG, fake.folder / "long.wav")
    until(lambda: fake.count("open requests"))
    assert fake.free().success
    assert fake.free().success
    assert failure(fake.stream, "Say 8.")[0] == StatusCode.FAILED_PRECONDITION
    assert whole.result().success
    assert hummed(read_wav(fake.folder / "long.wav")[0]) == 7

    next(stream := fake.load("first", "voice:random").open_stream(LONG))
    assert hummed(fake.load("second", "voice:random").stream("Say 8.", ModelIdentity="second")[0]) == 8
    assert list(stream)
    until(lambda: "unloaded first" in fake.log)


def test_a_load_takes_back_a_model_that_is_being_freed(fake):
    next(stream := fake.open_stream(LONG * 50))
    freeing = fake.rpc.Free.future(wire.HealthMessage())
    until(lambda: fake.status().state == STATES.UNINITIALIZED)
    fake.load("hum", "voice:random", "slots:2", "max_queue:2")
    assert freeing.result().success
    stream.cancel()
    assert hummed(fake.stream("Say 8.")[0]) == 8
    assert fake.log.count("loaded hum") == 1


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_lets_short_calls_finish_and_leaves_no_other_file(start, number):
    fake = start(["env", "--default-signal=HUP", *FAKE]).load("hum", "voice:random")
    short = fake.open_whole(LONG, fake.folder / "short.wav")
    endless = [fake.open_whole(LONG * 1000, fake.folder / name) for name in ("endless.wav", "tts.wav", "tts.wav")]
    until(lambda: len(list(fake.folder.glob(".*.part"))) == 4)
    fake.process.send_signal(number)
    assert fake.process.wait(15) == 0
    assert short.result().success
    assert all(call.exception() for call in endless)
    assert {path.name for path in fake.folder.iterdir()} == {"backend.log", "short.wav"}


def test_it_exits_when_its_parent_dies(start):
    backend = start(["bash", "-c", '"$@" & echo "child $!"; wait', "-", *FAKE], LOCALAI_BACKEND_PARENT_WATCH="on")
    child = int(backend.log.split()[1])
    backend.process.kill()

    def ended():
        try:
            return ") Z" in Path(f"/proc/{child}/stat").read_text()
        except OSError:
            return True

    try:
        until(ended, 20)
    finally:
        if not ended():
            os.kill(child, signal.SIGKILL)
    assert "parent" in backend.log


@pytest.mark.parametrize(
    ("switch", "interval", "seconds"),
    [("", "", 2), ("Off", "1s", None), ("", "500ms", 0.5), ("", "1m", 60), ("", "3", 3), ("", "soon", 2), ("", "0", 2)],
)
def test_the_hosts_parent_watch_variables(switch, interval, seconds):
    environment = {"LOCALAI_BACKEND_PARENT_WATCH": switch, "LOCALAI_BACKEND_PARENT_WATCH_INTERVAL": interval}
    assert parent_watch_interval(environment) == seconds


def test_a_taken_port_is_the_last_line(fake):
    second = subprocess.run([*FAKE, "--addr", fake.address], cwd=ROOT, capture_output=True, text=True, timeout=60)
    assert second.returncode == 1
    assert f"cannot listen on {fake.address}" in second.stderr.splitlines()[-1]


def test_logs_carry_no_text(fake):
    fake.whole("Say 7 confidential words.")
    failure(fake.stream, "These unspeakable confidential words.")
    failure(fake.stream, "Hello.", voice="confidential")
    failure(fake.whole, "Hello.", voice="/confidential/clip.wav")
    failure(fake.whole, "Hello.", params={"confidential": "confidential"})
    failure(fake.whole, "Hello.", ModelIdentity="confidential")
    failure(fake.stream, "Confidential words exhaust it.")
    assert "failed" in fake.log
    assert "onfidential" not in fake.log


def test_the_default_address_is_loopback():
    assert build_parser(["backend"]).parse_args(["backend"]).addr.startswith("127.0.0.1:")
