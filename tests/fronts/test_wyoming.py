"""With the wyoming package's own client."""

import asyncio
import json
import socket

import numpy as np
import pytest
from wyoming.audio import AudioChunk
from wyoming.client import AsyncClient
from wyoming.event import Event
from wyoming.info import Describe, Info
from wyoming.ping import Ping
from wyoming.tts import Synthesize, SynthesizeChunk, SynthesizeStart, SynthesizeStop, SynthesizeVoice

from tests.fronts.rig import BROKEN, eventually, serving
from vox8.engine.engine import Engine
from vox8.errors import InvalidInput
from vox8.serve import limits, process
from vox8.serve.http.options import ServerOptions


@pytest.fixture
def server(serve):
    return serve(wyoming_port=0)


def exchange(server, *steps):
    """A step is a message to send, the type of event to read up to, or a function. Gives the events read."""

    async def run():
        events = []
        async with AsyncClient.from_uri(server.wyoming_url) as client:
            for step in steps:
                if callable(step):
                    step()
                elif isinstance(step, str):
                    while (event := await client.read_event()) and events.append(event) is None and event.type != step:
                        pass
                else:
                    await client.write_event(step if isinstance(step, Event) else step.event())
        return events

    return asyncio.run(asyncio.wait_for(run(), 60))


def samples_of(events):
    audio = b"".join(AudioChunk.from_event(event).audio for event in events if event.type == "audio-chunk")
    return np.frombuffer(audio, "<i2") / np.float32(32767)


def kinds(events):
    return [event.type for event in events if event.type != "audio-chunk"]


def test_whole_and_streamed_text_is_spoken_once(tmp_path, transcriber):
    text, voice = "Good morning. The weather is sunny.", SynthesizeVoice(name="woman")
    with serving(lambda: Engine("demo", device="cpu", seed=1, voices_dir=tmp_path), wyoming_port=0) as server:
        whole = exchange(server, Synthesize(text, voice), "audio-stop")
        streamed = exchange(
            server,
            *(SynthesizeStart(voice), SynthesizeChunk(text[:7]), SynthesizeChunk(text[7:18]), "audio-chunk"),
            *(SynthesizeChunk(text[18:]), Synthesize(text, voice), SynthesizeStop(), "synthesize-stopped"),
            *(Ping(), "pong"),
        )
        assert 'vox8_requests_total{outcome="ok"} 2' in server.client.get("/metrics").text
    assert kinds(whole) == ["audio-start", "audio-stop"]
    assert kinds(streamed) == ["audio-start", "audio-stop", "synthesize-stopped", "pong"]
    for events in (whole, streamed):
        assert transcriber.word_error_rate(text, samples_of(events), events[0].data["rate"]) == 0


def test_it_describes_voices_and_languages(server):
    [program] = Info.from_event(exchange(server, Event("unheard-of"), Describe(), "info")[0]).tts
    assert program.supports_synthesize_streaming and program.installed
    assert program.voices[0].name == "default" and {"woman", "alloy"} < {voice.name for voice in program.voices}
    assert {"en", "de", "zh", "nb"} < set(program.voices[0].languages)


def test_requests_on_one_connection_come_in_order_with_their_options(serve, hummer):
    server = serve({"normalize": True}, wyoming_port=0)
    german = Synthesize("Nimm 2.", SynthesizeVoice(language="de-DE"))
    events = exchange(server, german, Synthesize("Hello."), "audio-stop", "audio-stop")
    assert kinds(events) == ["audio-start", "audio-stop"] * 2
    assert len(samples_of(events[: [event.type for event in events].index("audio-stop")])) == 6 * 7680
    assert hummer.takes[0].text == "Nimm zwei."


@pytest.mark.parametrize(
    ("messages", "cause"),
    [
        ([Synthesize("Hello.", SynthesizeVoice(name="nobody"))], "unknown voice"),
        ([Synthesize("Hello.", SynthesizeVoice(name=__file__))], "voice"),
        ([Synthesize(" ")], "empty"),
        ([Synthesize("Hello.", text_format="html")], "text_format"),
        ([Event("synthesize", {"text": 5})], "text"),
        ([SynthesizeChunk("Hello.")], "without a synthesize-start"),
        ([SynthesizeStart(), SynthesizeStart()], "before the last stream"),
        ([SynthesizeStart(), SynthesizeChunk("a" * 200_001)], "longer than"),
    ],
)
def test_an_error_is_told_and_closes_the_connection(server, messages, cause):
    error = exchange(server, *messages, "the end")[-1]
    assert (error.type, error.data["code"]) == ("error", "invalid_input") and cause in error.data["text"]
    assert len(samples_of(exchange(server, Synthesize("Hello."), "audio-stop")))


def test_what_is_no_event_is_refused_unread(server):
    host, port = server.wyoming_url.removeprefix("tcp://").split(":")
    huge = json.dumps({"type": "synthesize", "data_length": 1 << 40}).encode()
    for line, cause in [(b"POST / HTTP/1.1", b"not a Wyoming"), (b"[1]", b"not a Wyoming"), (huge, b"larger than")]:
        with socket.create_connection((host, port), 30) as raw:
            raw.sendall(line + b"\n")
            assert cause in raw.makefile("rb").read()


def test_a_failure_a_disconnect_and_silence_end_the_request(server, hummer, monkeypatch):
    for last in ([lambda: hummer.resume(BROKEN), "error"], []):
        hummer.hold_after(1)
        events = exchange(server, Synthesize("One two three."), "audio-chunk", *last)
        assert events[-1].type == (last[-1] if last else "audio-chunk")
        eventually(lambda: not (hummer.left or server.host.open_requests))
    monkeypatch.setattr(limits, "CLIENT_SECONDS", 0.2)
    exchange(server, SynthesizeStart(), "the end")
    eventually(lambda: not server.host.open_requests)


def test_it_stays_on_loopback_whatever_the_host():
    options = ServerOptions(host="0.0.0.0", api_key="secret", wyoming_port=0)
    with process._claim_wyoming_port(options, 8080) as claimed:
        assert claimed.getsockname()[0] == "127.0.0.1"
    for given, cause in [({"wyoming_host": "127.0.0.1"}, "needs --wyoming-port"), ({"wyoming_port": 8080}, "differ")]:
        with pytest.raises(InvalidInput, match=cause):
            process._claim_wyoming_port(ServerOptions(**given), 8080)
