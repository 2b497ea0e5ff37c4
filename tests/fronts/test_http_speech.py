import base64
import io
import json
import socket
import wave
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np
import openai
import pytest

from tests.fronts.rig import BROKEN, CLIP, PITCH, TRANSCRIPT, decode, eventually, pitch
from tests.pitch import median_pitch
from vox8.loading.folder import DEMO_FOLDER

SPEECH = "/v1/audio/speech"
TEXT = "one two three four"
SECONDS = 4 * 3 * 0.16


@pytest.fixture
def sdk(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused", max_retries=0) as client:
        yield client


def events(lines):
    return [json.loads(line.removeprefix("data: ")) for line in lines if line]


def test_the_llama_routes_answer_as_the_release_does(server):
    for route in ("/health", "/v1/health"):
        assert server.client.get(route).json() == {"status": "ok", "engine": "voxcpm2"}
    assert server.client.get(f"{SPEECH}/models").json() == {
        "object": "list",
        "data": [{"id": "voxcpm", "object": "model", "sample_rate": 48000, "feat_dim": 64, "patch_size": 4}],
    }
    whole = server.client.post(SPEECH, json={"input": TEXT})
    with wave.open(io.BytesIO(whole.content)) as file:
        assert file.getparams()[:4] == (1, 2, 48000, (len(whole.content) - 44) // 2)
    assert whole.headers["content-length"] == str(len(whole.content))
    streamed = server.client.post(f"{SPEECH}/stream", json={"input": TEXT, "model": "voxcpm2"})
    assert streamed.headers["transfer-encoding"] == "chunked"
    assert streamed.content[44:] == whole.content[44:]


@pytest.mark.parametrize(
    ("fields", "encoding", "rate"),
    [
        ({"response_format": "pcm"}, "pcm_f32le", 48000),
        ({"response_format": "pcm", "model": "VoxCPM2"}, "pcm_f32le", 48000),
        ({"response_format": "pcm", "model": "tts-1"}, "pcm_s16le", 24000),
        ({"response_format": "pcm", "model": "vox8", "sample_rate": 16000}, "pcm_s16le", 16000),
        ({"response_format": "pcm_s16le", "model": "voxcpm"}, "pcm_s16le", 48000),
        ({"response_format": "pcm_f32le", "model": "gpt-4o-mini-tts"}, "pcm_f32le", 48000),
    ],
)
def test_the_model_name_settles_what_pcm_means_and_the_headers_say_it(server, fields, encoding, rate):
    response = server.client.post(SPEECH, json={"input": TEXT, "seed": 7, **fields})
    assert [response.headers[name] for name in ("x-encoding", "x-sample-rate", "x-seed")] == [encoding, str(rate), "7"]
    samples = np.frombuffer(response.content, "<f4" if encoding == "pcm_f32le" else "<i2")
    assert pitch(samples, rate) == pytest.approx(PITCH, abs=2)


def test_every_llama_field_reaches_the_model(server, hummer):
    sampling = {"cfg_value": 1.5, "inference_timesteps": 6, "max_steps": 200, "temperature": 0.7}
    clone = {"reference_audio": base64.encodebytes(CLIP).decode(), "voice": "default"}
    names = {name: f"{name.split('_')[0]} {TRANSCRIPT}" for name in ("prompt_text", "reference_text", "ref_text")}
    for name, transcript in list(names.items()):
        body = {"input": TEXT, "model": "voxcpm", "seed": -1, "instructions": None, **sampling, **clone, **names}
        assert server.client.post(SPEECH, json=body).headers["x-voice-mode"] == "both"
        assert hummer.takes[-1].transcript.strip() == transcript
        assert hummer.takes[-1].options.model_dump(include=set(sampling)) == sampling
        del names[name]


@pytest.mark.parametrize("name", ["mp3", "opus", "aac", "flac", "wav", "pcm"])
def test_the_openai_client_gets_each_format_while_it_is_being_made(sdk, hummer, name):
    hummer.hold_after(4)
    request = {"model": "tts-1", "voice": "default", "input": TEXT, "response_format": name}
    if name == "flac":
        request["stream_format"] = "audio"
    with sdk.audio.speech.with_streaming_response.create(**request) as response:
        pieces, early = response.iter_bytes(), b""
        while len(early) < 1000:
            early += next(pieces)
        assert any(hummer.left.values())
        hummer.resume()
        file = early + b"".join(pieces)
    samples, rate, codec = (np.frombuffer(file, "<i2"), 24000, "pcm_s16le") if name == "pcm" else decode(file)
    assert codec == response.headers["x-encoding"]
    assert len(samples) / rate == pytest.approx(SECONDS, abs=0.1)
    assert pitch(samples, rate) == pytest.approx(PITCH, abs=2)


def test_openai_defaults_to_mp3_and_its_fields_act(sdk, hummer):
    file = sdk.audio.speech.create(
        model="vox8", voice={"id": "woman"}, input=TEXT, instructions="calm", speed=2
    ).content
    samples, rate, codec = decode(file)
    assert codec == "mp3"
    assert len(samples) / rate == pytest.approx(SECONDS / 2, abs=0.12)
    assert hummer.takes[-1].style == "calm"
    assert hummer.takes[-1].clip is not None


def test_events_carry_the_same_audio_and_end_with_usage(sdk):
    request = {"model": "gpt-4o-mini-tts", "voice": "man", "input": TEXT, "response_format": "pcm"}
    with sdk.audio.speech.with_streaming_response.create(**request, stream_format="sse") as response:
        assert response.headers["content-type"] == "text/event-stream"
        *deltas, done = events(response.iter_lines())
    assert {delta["type"] for delta in deltas} == {"speech.audio.delta"}
    assert b"".join(base64.b64decode(delta["audio"]) for delta in deltas) == sdk.audio.speech.create(**request).content
    assert done["type"] == "speech.audio.done"
    assert done["usage"] == {"input_tokens": len(TEXT), "output_tokens": 12, "total_tokens": len(TEXT) + 12}
    assert done["segments"][0]["end"] == pytest.approx(SECONDS, abs=0.05)


def test_the_lists_suit_the_openai_client_and_open_webui(sdk, server):
    assert [model.id for model in sdk.models.list()] == ["vox8"]
    assert server.client.get("/v1/audio/models").json()["models"][0]["id"] == "vox8"
    voices = server.client.get("/v1/audio/voices").json()["voices"]
    assert {"alloy", "shimmer", "man"} <= {voice["id"] for voice in voices if voice["name"] == voice["id"]}


def test_the_openai_client_raises_the_right_errors(sdk, hummer):
    with pytest.raises(openai.NotFoundError) as caught:
        sdk.audio.speech.create(model="kokoro", voice="man", input=TEXT)
    assert (caught.value.code, caught.value.param) == ("model_not_found", "model")
    with pytest.raises(openai.BadRequestError, match="nobody"):
        sdk.audio.speech.create(model="tts-1", voice="nobody", input=TEXT)
    hummer.resume(BROKEN)
    with pytest.raises(openai.InternalServerError, match="the hummer broke"):
        sdk.audio.speech.create(model="tts-1", voice="man", input=TEXT)


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "JSON"),
        (b"[1]", "object"),
        (b"[" * 100_000, "JSON"),
        ('{"input": "café"}'.encode("cp1252"), "UTF-8"),
        (rb'{"input": "\ud800"}', "JSON"),
        (b'{"input": "hi", "cfg_value": NaN}', "cfg_value"),
        ({}, "empty"),
        ({"input": 5}, "input"),
        ({"input": "hi", "sped": 2}, "did you mean speed"),
        ({"input": "hi", "speed": 9}, "speed"),
        ({"input": "hi", "voice": {"name": "man"}}, "voice"),
        ({"input": "hi", "device": "cpu"}, "device"),
        ({"input": "hi", "response_format": "wma"}, "wma"),
        ({"input": "hi", "response_format": "opus", "sample_rate": 44100}, "48000"),
        ({"input": "hi", "stream_format": "json"}, "stream_format"),
        ({"input": "hi", "reference_audio": "clip.wav"}, "base64"),
        ({"input": "hi", "reference_audio": base64.b64encode(b"not audio").decode()}, "clip"),
        ({"input": "hi", "voice": str(DEMO_FOLDER / "voices" / "man.wav")}, "voice"),
        ({"input": "word " * 50_000}, "characters"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_bad_input_gets_a_400_that_names_the_cause(shared_server, body, cause):
    response = shared_server.client.post(SPEECH, content=body if isinstance(body, bytes) else json.dumps(body))
    assert response.status_code == 400
    assert response.json()["error"].keys() == {"message", "type", "param", "code"}
    assert cause in response.json()["error"]["message"]
    assert shared_server.host.engine.scheduler.stats().requests == 0


def test_json_that_was_saved_with_a_byte_order_mark_is_read(shared_server):
    assert shared_server.client.post(SPEECH, content='{"input": "hi"}\r\n'.encode("utf-8-sig")).status_code == 200


def test_wrong_routes_and_methods_get_the_error_shape(shared_server):
    assert "/v1/speech" in shared_server.client.post("/v1/speech").json()["error"]["message"]
    response = shared_server.client.get(SPEECH)
    assert (response.status_code, response.headers["allow"]) == (405, "POST")


def test_a_failure_in_mid_stream_never_looks_like_the_end(server, hummer):
    hummer.hold_after(3)
    with server.client.stream("POST", f"{SPEECH}/stream", json={"input": TEXT}) as response:
        hummer.resume(BROKEN)
        with pytest.raises(httpx.RemoteProtocolError):
            response.read()
    hummer.hold_after(3)
    with server.client.stream("POST", SPEECH, json={"input": TEXT, "stream_format": "sse"}) as response:
        hummer.resume(BROKEN)
        last = events(response.iter_lines())[-1]
    assert (last["type"], last["error"]["message"]) == ("error", "the hummer broke")


@pytest.mark.parametrize(("route", "steps"), [(SPEECH, 3), (f"{SPEECH}/stream", 0), (f"{SPEECH}/stream", 3)])
def test_a_disconnect_cancels(server, hummer, route, steps):
    hummer.hold_after(steps)
    body = json.dumps({"input": TEXT})
    with socket.create_connection((server.client.base_url.host, server.client.base_url.port)) as connection:
        connection.sendall(
            f"POST {route} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()
        )
        eventually(lambda: 12 - steps in hummer.left.values())
    eventually(lambda: not hummer.left)
    eventually(lambda: 'vox8_requests_total{outcome="cancelled"} 1' in server.client.get("/metrics").text)


def test_a_whole_answer_is_bounded(server, monkeypatch):
    monkeypatch.setattr("vox8.serve.encoders.MAX_WHOLE_BYTES", 50_000)
    assert server.client.post(SPEECH, json={"input": TEXT}).status_code == 413
    assert server.client.post(SPEECH, json={"input": TEXT, "stream": True}).status_code == 200


def test_callers_at_once_each_get_their_own_words_and_voice(demo_server, transcriber):
    cloned = {"input": "Good morning, thank you.", "reference_audio": base64.b64encode(CLIP).decode()}
    bodies = [
        cloned | {"prompt_text": TRANSCRIPT},
        {"input": "Open the kitchen window.", "model": "tts-1", "voice": "man"},
    ]
    with ThreadPoolExecutor() as pool:
        files = list(pool.map(lambda body: demo_server.client.post(SPEECH, json=body | {"seed": 1}).content, bodies))
    for body, file, expected_pitch in zip(bodies, files, (205, 105), strict=True):
        samples, rate, _ = decode(file)
        assert transcriber.word_error_rate(body["input"], samples, rate) <= 0.25
        assert median_pitch(samples, rate) == pytest.approx(expected_pitch, rel=0.25)


def test_an_answer_says_what_was_taken_as_a_style(shared_server):
    answer = shared_server.client.post("/v1/audio/speech", json={"input": "(A calm voice, café tone) Hello."})
    assert answer.headers["X-Style"] == "A calm voice, caf%C3%A9 tone"
    assert "X-Style" not in shared_server.client.post("/v1/audio/speech", json={"input": "Hello."}).headers
