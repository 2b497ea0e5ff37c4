import json

import pytest

from tests.fronts.rig import eventually
from tests.fronts.test_http_live import call, send, until
from vox8.timestamps import aligner

TEXT = "Hello world. [pause 1s] Good morning."


def events(server, **fields):
    answer = server.client.post("/v1/audio/speech", json={"input": TEXT, "stream_format": "sse", **fields})
    return [json.loads(line.removeprefix("data: ")) for line in answer.iter_lines() if line]


def messages_until(socket, kind, turn):
    seen = []
    while seen[-1:] != [(kind, turn)]:
        if isinstance(frame := socket.recv(30), str):
            seen.append((json.loads(frame)["type"], json.loads(frame)["turn"]))
    return seen


@pytest.fixture
def stuck_aligner(monkeypatch):
    monkeypatch.setattr(aligner, "_PROGRAM", "import sys; sys.stdin.read()")


def test_events_give_each_segment_when_it_is_finished(serve, stuck_aligner):
    server = serve()
    assert {event["type"] for event in events(server)} == {"speech.audio.delta", "speech.audio.done"}
    *before, done = events(server, timestamps="segment")
    segments = [event for event in before if event["type"] == "speech.segment"]
    assert [{name: event[name] for name in ("text", "start", "end")} for event in segments] == done["segments"]
    assert before.index(segments[0]) < len(before) / 2 and segments[0]["words"] == []
    assert server.aligner._thread is None


@pytest.mark.parametrize("stream", [True, False])
def test_events_give_words_and_say_that_they_are_estimates(serve, stream):
    long_text = "Hello there. [pause 0.1s] " * 40 + "Bye."
    seen = events(serve(aligner="none"), timestamps="word", input=long_text, stream=stream)
    segments = [event for event in seen if "words" in event]
    words = [word for segment in segments for word in segment["words"]]
    assert [long_text[word["text_start"] : word["text_end"]] for word in words] == ["Hello", "there."] * 40 + ["Bye."]
    assert all(segment["estimated"] for segment in segments)


def test_timestamps_need_events(shared_server):
    answer = shared_server.client.post("/v1/audio/speech", json={"input": TEXT, "timestamps": "word"})
    assert (answer.status_code, answer.json()["error"]["param"]) == (400, "timestamps")


def test_a_segment_is_timed_though_no_audio_follows(serve):
    with call(serve(aligner="none")) as socket:
        send(socket, "config", timestamps="word", fade_out=5)  # The fade holds all the audio back.
        send(socket, "text", text="Hello world")
        send(socket, "flush")
        _, segment = until(socket, "segment")
    assert (segment["turn"], [word["text"] for word in segment["words"]]) == (1, ["Hello", "world"])


def test_no_turn_waits_for_the_times_of_those_before(serve, stuck_aligner):
    server = serve()
    with call(server) as socket:
        send(socket, "config", timestamps="word")
        for _ in range(4):
            send(socket, "text", text="Hello world.")
            send(socket, "end")
        assert messages_until(socket, "started", 4) == [("started", turn) for turn in (1, 2, 3, 4)]
        eventually(lambda: not server.host.open_requests)
        server.aligner.close()
        assert [turn for kind, turn in messages_until(socket, "done", 4) if kind == "done"] == [1, 2, 3, 4]


def test_a_cancel_says_how_much_audio_was_sent(server, hummer):
    with call(server) as socket:
        send(socket, "cancel")
        assert until(socket, "cancelled")[1] == {"type": "cancelled", "turn": None, "seconds": 0}
        hummer.hold_after(4)
        send(socket, "text", text="One two three.")
        send(socket, "end")
        until(socket, "started")
        first = socket.recv(30)
        send(socket, "cancel")
        rest, cancelled = until(socket, "cancelled")
    assert (cancelled["turn"], cancelled["seconds"]) == (1, pytest.approx(len(first + rest) / 96000))


def test_an_idle_unload_ends_the_aligner_too(serve, stuck_aligner):
    server = serve(idle_unload=0.5)
    with call(server) as socket:
        send(socket, "text", text="Hello")  # An open turn keeps the model.
        until(socket, "started")
        server.aligner.start()
        eventually(lambda: server.aligner._process)
        process = server.aligner._process
    eventually(lambda: process.poll() is not None)
