"""The wire format, on the hummer. tests/clients drives the real clients."""

import base64
import json
from concurrent.futures import Future

import httpx
import pytest
from websockets.exceptions import ConnectionClosedError, InvalidStatus
from websockets.sync.client import connect

from tests.fronts.rig import BROKEN, CLIP, PITCH, decode, eventually, pitch
from vox8.serve import limits
from vox8.serve.http.elevenlabs.fields import OUTPUT_FORMATS

SPEECH = "/v1/text-to-speech/default"
WORD_BYTES = 3 * 7680 * 2  # as pcm_48000
TEXT = "  Hello, world.  [pause 1s] Good\nmorning! "


@pytest.fixture
def server(serve):
    return serve(aligner="none")


def call(server, route="multi-stream-input", query="", voice="default", **options):
    address = server.url.replace("http", "ws")
    return connect(f"{address}/v1/text-to-speech/{voice}/{route}?output_format=pcm_48000{query}", **options)


def send(socket, **message):
    socket.send(json.dumps(message))


def until_final(socket, count=1):
    messages = []
    while sum(bool(message.get("isFinal")) for message in messages) < count:
        messages.append(json.loads(socket.recv(30)))
    return messages


def audio_of(messages, context=None):
    return b"".join(base64.b64decode(each.get("audio") or "") for each in messages if each.get("contextId") == context)


def test_every_output_format_is_what_its_name_says(shared_server):
    for name in OUTPUT_FORMATS:
        kind, rate, *kilobits = name.split("_")
        file = shared_server.client.post(f"{SPEECH}?output_format={name}", json={"text": "One two three four."}).content
        if kind in ("pcm", "ulaw", "alaw"):
            assert len(file) == pytest.approx(1.92 * int(rate) * (2 if kind == "pcm" else 1), abs=4)
            continue
        samples, found, codec = decode(file)
        assert (found, codec) == (int(rate), kind.replace("wav", "pcm_s16le"))
        assert pitch(samples, found) == pytest.approx(PITCH, abs=2)
        if kilobits:  # Opus's rate is variable.
            assert len(file) * 8 / 1920 == pytest.approx(int(kilobits[0]), rel=0.1 if kind == "mp3" else 0.6), name


def test_settings_act_and_the_meaningless_are_accepted(server, hummer):
    settings = {"speed": 2, "stability": 0.5, "similarity_boost": 1, "style": 0, "use_speaker_boost": True}
    body = {"text": "Take 2.", "seed": 7, "voice_settings": settings, "previous_text": "Hi.", "next_text": None}
    body |= {"model_id": "eleven_flash_v2_5", "language_code": "de", "apply_text_normalization": "on"}
    answer = server.client.post(f"{SPEECH}/stream?output_format=pcm_48000&enable_logging=false", json=body)
    assert (answer.headers["x-seed"], len(answer.content)) == ("7", WORD_BYTES)
    assert hummer.takes[-1].text == "Take zwei."


@pytest.mark.parametrize(
    ("path", "body", "status", "code"),
    [
        ("/v1/text-to-speech/nobody", {}, 404, "voice_not_found"),
        (SPEECH, {"model_id": "tts-1"}, 404, "model_not_found"),
        (f"{SPEECH}?output_format=mp3", {}, 400, "invalid_output_format"),
        (SPEECH, {"text": " "}, 400, "invalid_input"),
        (SPEECH, {"voice_settings": {"speed": 9}}, 400, "invalid_input"),
        (SPEECH, {"audio_effects": {"reverb": 1}}, 400, "invalid_input"),
        (f"{SPEECH}/with-timestamps", {"pronunciation_dictionary_locators": [{}]}, 400, "invalid_input"),
        (f"{SPEECH}/nothing", {}, 404, "bad_route_or_form"),
    ],
)
def test_errors_have_its_shape(shared_server, path, body, status, code):
    answer = shared_server.client.post(path, json={"text": "Hello.", **body})
    assert (answer.status_code, answer.json()["detail"]["status"]) == (status, code)
    assert answer.json()["detail"]["message"]


@pytest.mark.parametrize("text", [TEXT, "今天天气很好。你好！", "word " * 40])
@pytest.mark.parametrize("route", ["with-timestamps", "stream/with-timestamps"])
def test_every_character_has_a_time(server, route, text):
    body, query = {"text": text, "seed": 1}, "?output_format=pcm_48000"
    lines = [json.loads(line) for line in server.client.post(f"{SPEECH}/{route}{query}", json=body).iter_lines()]
    audio = b"".join(base64.b64decode(line["audio_base64"]) for line in lines)
    assert audio == server.client.post(SPEECH + query, json=body).content
    timed = [line for line in lines if line["alignment"]]
    characters, starts, ends = (
        [item for line in timed for item in line["alignment"][name]]
        for name in ("characters", "character_start_times_seconds", "character_end_times_seconds")
    )
    assert "".join(characters) == text and timed[0]["estimated"]
    assert len(starts) == len(text) and len(ends) == len(text)
    assert (edges := [edge for span in zip(starts, ends, strict=True) for edge in span]) == sorted(edges)
    assert ends[-1] == pytest.approx(len(audio) / 96000, abs=0.01)
    if text == TEXT:
        assert starts[text.index("Good")] == pytest.approx(1.96, abs=0.01)


def test_a_whole_answer_ends_as_soon_as_its_times_are_known(server, monkeypatch):
    aligned = Future()
    monkeypatch.setattr(server.aligner, "submit", lambda *_: aligned)
    with server.client.stream("POST", f"{SPEECH}/with-timestamps", json={"text": "Hi."}, timeout=20) as answer:
        pieces = answer.iter_bytes()
        begun = b""
        while len(begun) < 1000:  # Some of the audio shows that the server is waiting.
            begun += next(pieces)
        aligned.set_result([(0.1, 0.4)])
        timed = json.loads(begun + b"".join(pieces))
    assert timed["alignment"]["character_start_times_seconds"] == [0.1, 0.2, 0.3] and not timed["estimated"]


def test_a_stream_that_fails_breaks_off(server, hummer):
    hummer.hold_after(2)
    with server.client.stream("POST", f"{SPEECH}/stream/with-timestamps", json={"text": "One two three."}) as answer:
        hummer.resume(BROKEN)
        with pytest.raises(httpx.RemoteProtocolError):
            answer.read()


def test_the_key_and_the_lists(serve):
    server = serve(api_key="secret", aligner="none")
    client, key = server.client, {"xi-api-key": "secret"}
    for path in ("/v1/voices", "/v1/models"):
        assert client.get(path, headers={"xi-api-key": "wrong"}).json()["detail"]["status"] == "invalid_api_key"
    with pytest.raises(InvalidStatus, match="401"):
        call(server)
    with pytest.raises(InvalidStatus, match="403"):
        call(server, additional_headers=key, origin="https://other.example")
    call(server, additional_headers=key).close()
    assert client.get("/v1/models", headers=key).json()[0]["model_id"] == "vox8"
    assert client.get("/v1/models", headers={"Authorization": "Bearer secret"}).json()["object"] == "list"


def test_voices_are_added_found_and_deleted(server):
    client, clip = server.client, ("files", ("me.wav", CLIP))
    assert client.post("/v1/voices/add", data={"name": "Me"}, files=[clip]).json()["voice_id"] == "Me"
    for data, files, status in [
        ({"name": "me"}, [clip], 409),
        ({"name": "two"}, [clip, clip], 400),
        ({"name": "../up"}, [clip], 400),
        ({"name": "quiet", "remove_background_noise": "true"}, [clip], 400),
    ]:
        assert client.post("/v1/voices/add", data=data, files=files).status_code == status
    assert client.get("/v1/voices/me").json()["category"] == "cloned"
    first = client.get("/v2/voices?page_size=10").json()
    second = client.get(f"/v2/voices?page_size=10&next_page_token={first['next_page_token']}").json()
    assert first["voices"] + second["voices"] == client.get("/v1/voices").json()["voices"] and not second["has_more"]
    assert [voice["name"] for voice in client.get("/v2/voices?category=cloned").json()["voices"]] == ["Me"]
    assert [client.delete("/v1/voices/Me").status_code for _ in range(2)] == [200, 404]


def test_stream_input_speaks_and_closes(server):
    with call(server, "stream-input") as socket:
        send(socket, text=" ", voice_settings={"speed": 2}, generation_config={"chunk_length_schedule": [50]})
        send(socket, text="Hello wor", try_trigger_generation=True)
        send(socket, text="ld ")
        send(socket, text="")
        messages = [json.loads(frame) for frame in socket]
    assert len(audio_of(messages)) == WORD_BYTES and messages[-1]["isFinal"] and socket.close_code == 1000
    assert ["".join(each["alignment"]["chars"]) for each in messages if each.get("alignment")] == ["Hello world "]


def test_stream_input_closes_on_an_error(server):
    with call(server, "stream-input") as socket:
        send(socket, text=" ", voice_settings={"speed": 9})
        assert "speed" in json.loads(socket.recv(30))["message"]
        with pytest.raises(ConnectionClosedError, match="1008"):
            socket.recv(30)
    for options, status in [({"voice": "nobody"}, "404"), ({"query": "&colour=red"}, "400")]:
        with pytest.raises(InvalidStatus, match=status):
            call(server, **options)


@pytest.mark.parametrize("from_the_start", [True, False])
def test_times_count_as_each_client_expects(server, from_the_start):
    with call(server, query=f"&auto_mode=true&sync_alignment={from_the_start}") as socket:
        alignments = []
        for sentence in ("Hello world.", "Good morning."):
            send(socket, text=sentence, context_id="a")  # `auto_mode` speaks it with no flush.
            alignments.append(next(each for frame in socket if (each := json.loads(frame).get("alignment"))))
    first, second = alignments
    assert "".join(first["chars"] + second["chars"]) == "Hello world. Good morning. "
    assert first["charStartTimesMs"][-1] + first["charDurationsMs"][-1] == 960
    assert second["charStartTimesMs"][0] == pytest.approx(1080 if from_the_start else 120, abs=1)


def test_contexts_are_spoken_side_by_side(server):
    with call(server) as socket:
        send(socket, text="This one is not finished", context_id="slow")
        send(socket, text="Hello world", context_id="quick", flush=True)
        send(socket, text="")
        send(socket, context_id="quick", close_context=True)
        assert len(audio_of(until_final(socket), "quick")) == 2 * WORD_BYTES
        send(socket, close_socket=True)
        rest = [json.loads(frame) for frame in socket]
    assert len(audio_of(rest, "slow")) == 5 * WORD_BYTES and rest[-1]["isFinal"]


@pytest.mark.parametrize("closes", [[{}], [{"flush": True}, {}]], ids=["unflushed", "closed twice"])
def test_a_close_interrupts(server, hummer, closes):
    hummer.hold_after(1)
    with call(server, query="&auto_mode=true") as socket:
        send(socket, text="One two three.", context_id="a")
        assert json.loads(socket.recv(30))["audio"]
        for more in closes:
            send(socket, context_id="a", close_context=True, **more)
        assert until_final(socket) == [{"audio": None, "isFinal": True, "contextId": "a"}]
        eventually(lambda: not hummer.left)
        hummer.resume()
        send(socket, text="Again.", context_id="a", flush=True, close_context=True)
        assert len(audio_of(until_final(socket), "a")) == WORD_BYTES
    assert 'vox8_requests_total{outcome="cancelled"} 1' in server.client.get("/metrics").text


def test_an_error_ends_only_its_context(server):
    with call(server) as socket:
        for name in "abcdef":
            send(socket, text="Hello ", context_id=name)
        assert json.loads(socket.recv(30))["error"] == "max_active_conversations"
        send(socket, text=5, context_id="b")
        assert [each["contextId"] for each in until_final(socket)] == ["b", "b"]
        socket.send("[")
        assert "JSON" in json.loads(socket.recv(30))["message"]
        send(socket, context_id="a", flush=True, close_context=True)
        assert len(audio_of(until_final(socket), "a")) == WORD_BYTES
    eventually(lambda: not server.host.open_requests)


def test_a_forgotten_context_gives_its_place_back(server, monkeypatch):
    monkeypatch.setattr(limits, "CLIENT_SECONDS", 0.5)
    with call(server) as socket:
        send(socket, text="Hello ", context_id="a")
        assert len(audio_of(until_final(socket), "a")) == WORD_BYTES
        send(socket, text="Hello ", context_id="b", flush=True, close_context=True)
        assert len(audio_of(until_final(socket), "b")) == WORD_BYTES
