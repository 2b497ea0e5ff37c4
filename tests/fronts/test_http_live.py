import json

import numpy as np
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from tests.fronts.rig import BROKEN, PITCH, eventually, pitch


def call(server, query="", **options):
    return connect(f"{server.url.replace('http', 'ws')}/v1/audio/speech/live{query}", **options)


def send(socket, kind, **content):
    socket.send(json.dumps({"type": kind, **content}))


def until(socket, *kinds):
    """The audio up to the next message of one of these kinds, and that message."""
    audio = b""
    while True:
        frame = socket.recv(60)
        if isinstance(frame, bytes):
            audio += frame
        elif (message := json.loads(frame))["type"] in kinds:
            return audio, message
        else:
            assert message["type"] == "started", message


def test_fragments_are_spoken_before_the_reply_is_complete(demo_server, transcriber):
    with call(demo_server) as socket:
        send(socket, "config", voice="woman", sample_rate=16000, seed=1)
        for fragment in ("Good mor", "ning", ", hello world", ". ", "The "):
            send(socket, "text", text=fragment)
        _, started = until(socket, "started")
        early = socket.recv(60)
        send(socket, "text", text="weather is sunny")
        send(socket, "end")
        audio, done = until(socket, "done")
    assert (started["encoding"], started["sample_rate"], started["seed"]) == ("pcm_s16le", 16000, 1)
    samples = np.frombuffer(early + audio, "<i2").astype(np.float32) / 32768
    assert transcriber.word_error_rate("Good morning, hello world. The weather is sunny", samples, 16000) <= 0.25
    assert len(done["segments"]) == 2


def test_flush_speaks_an_unfinished_sentence(server):
    with call(server) as socket:
        send(socket, "text", text="one moment")
        send(socket, "flush")
        _, started = until(socket, "started")
        assert pitch(np.frombuffer(socket.recv(60), "<i2"), started["sample_rate"]) == pytest.approx(PITCH, abs=20)


def test_turns_come_out_whole_and_in_order(server):
    with call(server) as socket:
        for words in (9, 1, 4):
            send(socket, "text", text="word " * words)
            send(socket, "end")
        turns = [until(socket, "done") for _ in range(3)]
    assert [done["turn"] for _, done in turns] == [1, 2, 3]
    assert [round(len(audio) / 2 / 48000 / 0.48) for audio, _ in turns] == [9, 1, 4]


def test_cancel_stops_every_turn_and_the_next_one_is_clean(server, hummer):
    hummer.hold_after(3)
    with call(server) as socket:
        for _ in range(2):
            send(socket, "text", text="one two three four five six")
            send(socket, "end")
        eventually(lambda: hummer.left and server.host.engine.scheduler.stats().requests == 2)
        send(socket, "cancel")
        until(socket, "cancelled")
        assert server.host.engine.scheduler.stats().requests == 0
        eventually(lambda: not hummer.left)
        hummer.resume()
        send(socket, "text", text="hello")
        send(socket, "end")
        audio, done = until(socket, "done")
        assert (done["turn"], round(len(audio) / 2 / 48000 / 0.48)) == (3, 1)
        send(socket, "cancel")
        assert until(socket, "cancelled")[0] == b""


def test_closing_cancels(server, hummer):
    hummer.hold_after(0)
    with call(server) as socket:
        send(socket, "text", text="One two three. Four")
        eventually(lambda: hummer.left)
    eventually(lambda: not hummer.left and server.host.engine.scheduler.stats().requests == 0)


def test_a_failed_turn_drops_the_rest_of_its_text_and_the_socket_lives_on(server, hummer):
    with call(server) as socket:
        for frame in (
            "{",
            "[]",
            b"\xff",
            '{"type": "text"}',
            '{"type": "end", "now": 1}',
            '{"type": "config", "input": ""}',
        ):
            socket.send(frame)
            assert until(socket, "error")[1]["turn"] is None
        send(socket, "config", voice="nobody")
        send(socket, "text", text="Hello there. ")
        assert "nobody" in until(socket, "error")[1]["error"]["message"]
        send(socket, "config")
        send(socket, "text", text="This half is dropped. ")
        send(socket, "end")
        send(socket, "text", text="word " * 50_000)
        assert "characters" in until(socket, "error")[1]["error"]["message"]
        send(socket, "end")
        hummer.resume(BROKEN)
        send(socket, "text", text="broken")
        send(socket, "end")
        assert until(socket, "error")[1]["error"]["message"] == "the hummer broke"
        send(socket, "end")  # a reply with no text
        assert until(socket, "done") == (b"", {"type": "done", "turn": 4, "segments": [], "notes": [], "style": ""})
    assert not any("dropped" in take.text for take in hummer.takes)


def test_the_guards_cover_the_socket(serve):
    server = serve(api_key="k")
    for query, options, status in (("", {}, 401), ("?api_key=k", {"origin": "https://other.example"}, 403)):
        with pytest.raises(InvalidStatus) as caught, call(server, query, **options):
            pass
        assert caught.value.response.status_code == status
    for query, options in (("?api_key=k", {}), ("", {"additional_headers": {"Authorization": "Bearer k"}})):
        with call(server, query, **options) as socket:
            send(socket, "cancel")
            assert until(socket, "cancelled")[0] == b""
