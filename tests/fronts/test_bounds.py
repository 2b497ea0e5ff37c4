"""What one client can make the HTTP server hold, and for how long."""

import asyncio
import base64
import json
import socket
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from websockets.sync.client import connect

from tests.fronts.rig import CLIP, eventually
from vox8.errors import Cancelled
from vox8.request import Request
from vox8.serve import encoders, limits
from vox8.serve.grpc import wire
from vox8.serve.grpc.service import Backend
from vox8.serve.model_host import ModelHost

SPEECH = "/v1/audio/speech"
SILENCES = {"input": "Hi. " + "[pause:60s]" * 10, "response_format": "pcm_f32le"}  # 115 MB


def start_request(server, body, length=None):
    """A request whose answer nobody reads."""
    client = socket.create_connection(("127.0.0.1", int(server.url.rpartition(":")[2])), timeout=30)
    client.sendall(
        f"POST {SPEECH} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {length or len(body)}\r\n\r\n".encode()
    )
    client.sendall(body)
    return client


def test_an_unread_whole_answer_is_not_in_memory_and_holds_its_place(serve):
    server = serve({"slots": 1, "max_queue": 3})
    tracemalloc.start()
    with ExitStack() as stack:
        stack.callback(tracemalloc.stop)
        for _ in range(4):
            assert stack.enter_context(start_request(server, json.dumps(SILENCES).encode())).recv(12).endswith(b"200")
        assert tracemalloc.get_traced_memory()[1] < 30e6
        assert "vox8_open_requests 4" in server.client.get("/metrics").text
        assert server.client.post(SPEECH, json={"input": "Hi."}).status_code == 429
    eventually(lambda: server.host.open_requests == 0)


def test_whole_answers_share_a_bound_and_give_it_back(serve, monkeypatch):
    monkeypatch.setattr(encoders, "_ALL_WHOLE_BYTES", 120_000_000)
    server = serve()
    with start_request(server, json.dumps(SILENCES).encode()) as unread:
        assert unread.recv(12).endswith(b"200")
        assert server.client.post(SPEECH, json=SILENCES).status_code == 429
        assert server.client.post(SPEECH, json={"input": "Hi."}).status_code == 200
    eventually(lambda: server.host.open_requests == 0)
    assert len(server.client.post(SPEECH, json=SILENCES).content) > 115e6


@pytest.mark.parametrize("stream", [True, False])
def test_a_reader_that_takes_nothing_is_ended_and_the_model_can_unload(serve, monkeypatch, stream):
    monkeypatch.setattr(limits, "CLIENT_SECONDS", 0.2)
    server = serve(idle_unload=0.1)
    with start_request(server, json.dumps(SILENCES | {"stream": stream}).encode()) as unread:
        assert unread.recv(12).endswith(b"200")
        eventually(lambda: server.host.engine is None)


def test_uploads_beyond_the_budget_wait_unread_and_small_requests_pass(serve):
    server, body = serve(max_body_mb=1), json.dumps({"input": "Hi.", "user": "x" * 1_000_000}).encode()
    with start_request(server, body[:9], len(body)) as first, start_request(server, body[:9], len(body)):
        assert server.client.post(SPEECH, json={"input": "Hi."}).status_code == 200
        with ThreadPoolExecutor(1) as pool:
            third = pool.submit(server.client.post, SPEECH, content=body)
            assert server.client.post(SPEECH, json={"input": "Hi."}).status_code == 200
            assert not third.done()
            first.sendall(body[9:])
            assert third.result().status_code == 200


def test_a_full_queue_refuses_an_upload_before_it_is_read(serve, hummer):
    server = serve({"slots": 1, "max_queue": 0})
    hummer.hold_after(0)
    with start_request(server, b'{"input": "Hi."}'):
        eventually(lambda: server.host.open_requests)
        with start_request(server, b"{", 53 << 20) as upload:
            assert upload.recv(12).endswith(b"429")


def test_a_connection_that_writes_far_ahead_holds_two_places_and_hears_every_turn(serve, hummer):
    server = serve({"slots": 2, "max_queue": 1})
    hummer.hold_after(0)
    with connect(server.url.replace("http", "ws") + f"{SPEECH}/live", proxy=None) as client:
        for number in range(300):
            client.send(json.dumps({"type": "text", "text": f"Turn {number}."}))
            client.send(json.dumps({"type": "end"}))
        for _ in range(2):  # By the first answer it has read every turn, and by the second their tasks have run.
            client.send("{}")
            while json.loads(client.recv())["type"] != "error":
                pass
        assert server.host.open_requests == 2
        hummer.resume()
        assert server.client.post(SPEECH, json={"input": "Hi."}).status_code == 200
        events = (json.loads(frame) for frame in client if isinstance(frame, str))
        done = (event["segments"][0]["text"] for event in events if event["type"] != "started")
        assert [next(done) for _ in range(300)] == [f"Turn {number}." for number in range(300)]


def test_a_turn_that_is_left_open_is_ended(server, monkeypatch):
    monkeypatch.setattr(limits, "CLIENT_SECONDS", 0.2)
    with connect(server.url.replace("http", "ws") + f"{SPEECH}/live", proxy=None) as client:
        client.send(json.dumps({"type": "text", "text": "Half a"}))
        assert any(json.loads(frame)["type"] == "done" for frame in client if isinstance(frame, str))
        eventually(lambda: server.host.open_requests == 0)


def test_new_clips_do_not_hold_up_a_cached_voice(server, monkeypatch):
    from vox8.voices import finder

    cached = {"input": "Hi.", "voice": "woman"}
    assert server.client.post(SPEECH, json=cached).status_code == 200
    gate, read_clip = threading.Event(), finder.read_clip
    monkeypatch.setattr(finder, "read_clip", lambda *arguments: gate.wait(30) and read_clip(*arguments))
    bodies = [{"input": "Hi.", "reference_audio": base64.b64encode(CLIP[: -2 * n]).decode()} for n in range(1, 13)]
    with ThreadPoolExecutor(12) as pool:
        new = [pool.submit(server.client.post, SPEECH, json=body) for body in bodies]
        eventually(lambda: server.host.open_requests == 12)
        assert server.client.post(SPEECH, json=cached).status_code == 200
        assert not any(each.done() for each in new)
        gate.set()
    assert {each.result().status_code for each in new} == {200}


def test_only_a_voice_that_is_ready_is_submitted_on_the_event_loop(server):
    engine, request = server.host.engine, Request("Hi.", {"voice": "anna"})
    for clip in (CLIP, CLIP[:-2]):
        engine.voices.add("anna", clip, replace=True)
        assert engine.may_block(request)
        eventually(lambda: engine.voice("anna") and not engine.may_block(request))


def test_a_grpc_stream_that_is_not_read_is_ended(monkeypatch, hummer, tmp_path):
    monkeypatch.setattr(limits, "CLIENT_SECONDS", 0.2)
    monkeypatch.setattr("vox8.engine.engine.load_runner", lambda *_: hummer)

    async def stall():
        backend, unread = Backend(host := ModelHost()), SimpleNamespace(write=lambda _: asyncio.Future())
        options = wire.ModelOptions(Model="demo", Options=[f"voices_dir:{tmp_path}"])
        assert (await backend.LoadModel(options, None)).success
        with pytest.raises(Cancelled, match="took or sent nothing"):
            await backend.TTSStream(wire.TTSRequest(text="Hi."), unread)
        assert host.open_requests == 0
        await host.free()

    asyncio.run(stall())
