"""Guards, voices, metrics and the server's life."""

import gc
import http.client
import os
import re
import signal
import socket
import subprocess
import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import httpx
import openai
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.fronts.rig import CLIP, TRANSCRIPT, Hummer, decode, eventually, humming_engine, serving
from vox8.cli import main
from vox8.errors import DeviceLost, LoadError

SPEECH, VOICES = "/v1/audio/speech", "/v1/audio/voices"
HELLO = {"input": "hello world"}


def metrics(server):
    families = text_string_to_metric_families(server.client.get("/metrics").text)
    return {" ".join([one.name, *one.labels.values()]): one.value for family in families for one in family.samples}


def test_the_key_guards_everything_but_health(serve):
    client = serve(api_key="sésame").client
    assert client.get("/health").status_code == client.get("/v1/health").status_code == 200
    for route in ("/", "/page/main.js", "/metrics", "/v1/models", VOICES, "/nowhere"):
        assert client.get(route).status_code == 401
    for wrong in (b"", b"Bearer", b"Bearer s", b"Bearer \xff", b"Basic !", b"Basic \xff", "sésame".encode()):
        response = client.post(SPEECH, json=HELLO, headers={"Authorization": wrong})
        assert (response.status_code, response.json()["error"]["code"]) == (401, "invalid_api_key")
    assert client.post(SPEECH, json=HELLO, headers={"Authorization": "Bearer sésame".encode()}).status_code == 200
    assert client.get("/", auth=("anyone", "sésame")).status_code == 200


def test_another_sites_page_cannot_drive_the_server(server, hummer):
    for origin in ("https://other.example", "null", "http://127.0.0.1:1"):
        assert server.client.post(SPEECH, json=HELLO, headers={"Origin": origin}).status_code == 403
    rebound = {"Host": "other.example:8080", "Origin": "http://other.example:8080", "Sec-Fetch-Site": "same-origin"}
    assert server.client.post(SPEECH, json=HELLO, headers=rebound).status_code == 403
    assert server.client.get(VOICES, headers={"Host": "other.example"}).status_code == 403
    assert not hummer.takes
    assert server.client.post(SPEECH, json=HELLO, headers={"Origin": server.url}).status_code == 200
    for host in ("localhost:8080", "[::1]:8080", "192.0.2.1", "vox8:8080", "host.docker.internal", "Study.local"):
        assert server.client.get(VOICES, headers={"Host": host}).status_code == 200


def test_an_allowed_origin_passes_its_preflight_and_may_read_the_headers(serve):
    client, origin = (
        serve(allow_origin=["https://Chat.example"], api_key="k").client,
        {"Origin": "https://chat.example"},
    )
    asked = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
    assert client.options(SPEECH, headers=origin | asked).status_code == 200
    response = client.post(SPEECH, json=HELLO, headers=origin | {"Authorization": "Bearer k"})
    assert response.status_code == 200
    assert response.headers["access-control-allow-origin"] == origin["Origin"]
    assert "X-Sample-Rate" in response.headers["access-control-expose-headers"]
    assert client.post(SPEECH, json=HELLO, headers=origin).status_code == 401


def test_an_oversized_body_is_refused_before_it_is_sent_or_as_it_passes_the_limit(serve):
    server = serve(max_body_mb=1)
    connection = http.client.HTTPConnection(server.url.removeprefix("http://"), timeout=30)
    connection.request("POST", SPEECH, headers={"Content-Length": str(2 << 20)})
    assert connection.getresponse().status == 413
    connection.close()
    form = {"Content-Type": "application/x-www-form-urlencoded"}
    assert server.client.post(SPEECH, content=iter([b" " * 65536] * 20)).status_code == 413
    assert server.client.post(VOICES, content=iter([b"a=" + b"b" * 65536 + b"&"] * 20), headers=form).status_code == 413


def test_a_full_queue_gets_a_429_and_shows_in_the_metrics(serve, hummer):
    server = serve(engine={"max_queue": 1})
    hummer.hold_after(0)
    with ThreadPoolExecutor(5) as pool:
        calls = [pool.submit(server.client.post, f"{SPEECH}/stream", json=HELLO) for _ in range(5)]
        eventually(lambda: [metrics(server)[f"vox8_{name}"] for name in ("busy_slots", "queued_requests")] == [4, 1])
        refused = server.client.post(SPEECH, json=HELLO)
        hummer.resume()
    assert (refused.status_code, refused.headers["retry-after"]) == (429, "1")
    assert [call.result().status_code for call in calls] == [200] * 5
    eventually(lambda: metrics(server)["vox8_requests_total ok"] == 5)
    seen = metrics(server)
    assert seen["vox8_requests_total queue_full"] == 1
    assert seen["vox8_first_audio_seconds_count streamed"] == seen["vox8_real_time_factor_count"] == 5
    assert seen["vox8_audio_seconds_total"] == pytest.approx(5 * 6 * 0.16, rel=0.05)
    assert (seen["vox8_slots"], seen["vox8_memory_bytes weights"]) == (4, 1234)


def test_a_voice_is_uploaded_listed_used_and_deleted(server, hummer):
    def upload(route=VOICES):
        fields = {"name": "Zoë", "transcript": TRANSCRIPT, "cfg_value": "1.5"}
        return server.client.post(route, data=fields, files={"audio_sample": ("../x.wav", CLIP)}).status_code

    assert [upload(), upload(), upload(f"{VOICES}?replace=true"), upload(f"{VOICES}?replace=x")] == [201, 409, 201, 400]
    listed = {voice["id"]: voice for voice in server.client.get(VOICES).json()["voices"]}
    assert (listed["Zoë"]["kind"], listed["Zoë"]["transcript"]) == ("saved", TRANSCRIPT)
    assert server.client.post(SPEECH, json=HELLO | {"voice": "Zoë"}).headers["x-voice-mode"] == "both"
    assert hummer.takes[-1].options.cfg_value == 1.5
    assert [server.client.delete(f"{VOICES}/Zoë").status_code for _ in range(2)] == [200, 404]
    assert server.client.post(SPEECH, json=HELLO | {"voice": "Zoë"}).status_code == 400


def test_the_openai_client_can_save_a_voice(server):
    with openai.OpenAI(base_url=f"{server.url}/v1", api_key="unused") as sdk:
        voice = sdk.audio.voices.create(name="mine", audio_sample=CLIP, consent="")
        assert sdk.audio.speech.create(model="vox8", voice={"id": voice.id}, input="hello").content


def test_bad_voices_are_refused_and_leave_nothing(server, tmp_path):
    clip, before = {"audio_sample": CLIP}, set(tmp_path.rglob("*"))
    for request in (
        {"data": {"name": "../escape"}, "files": clip},
        {"data": {"name": ""}, "files": clip},
        {"data": {"name": "a", "colour": "red"}, "files": clip},
        {"data": {"name": "a", "audio_sample": "clip.wav"}},
        {"data": {"name": "a"}, "files": {"file": CLIP}},
        {"data": {"name": "a"}, "files": {"audio_sample": b"not audio"}},
        {"data": {"name": "a"}},
        {"json": {"name": "a", "description": "a man"}},
        {"content": b"torn", "headers": {"Content-Type": "multipart/form-data; boundary=x"}},
    ):
        assert server.client.post(VOICES, **request).status_code == 400, request.get("data")
    assert set(tmp_path.rglob("*")) == before
    assert server.client.delete(f"{VOICES}/man").status_code == 400  # the model's own


def test_an_idle_model_is_freed_and_comes_back_once_for_all_callers(tmp_path, monkeypatch):
    monkeypatch.setattr("vox8.runtime.memory.gc", gc)  # The load freezes the model, and the unload must undo that.
    runners, failures = [], []

    def load():
        if failures:
            raise failures.pop()
        runner = Hummer()
        engine = humming_engine(runner, voices_dir=tmp_path)
        runner.hold_after(3)
        runners.append(weakref.ref(runner))
        return engine

    with serving(load, idle_unload=0.2) as server, ThreadPoolExecutor() as pool:
        eventually(lambda: runners[0]() is None)
        assert server.client.get("/health").status_code == server.client.get(VOICES).status_code == 200
        assert metrics(server)["vox8_model_loaded"] == 0
        failures.append(LoadError("no room on the card"))
        assert server.client.post(SPEECH, json=HELLO).status_code == 503
        calls = [pool.submit(server.client.post, SPEECH, json=HELLO | {"voice": "man"}) for _ in range(3)]
        eventually(lambda: metrics(server)["vox8_busy_slots"] == 3)
        time.sleep(0.6)  # Open requests keep it, however slow they are.
        runners[1]().resume()
        assert [call.result().status_code for call in calls] == [200] * 3
        eventually(lambda: runners[1]() is None)
        assert len(runners) == 2


def test_a_lost_gpu_ends_the_server(server, hummer):
    hummer.resume(DeviceLost("the card fell off the bus"))
    assert server.client.post(SPEECH, json=HELLO).status_code == 503
    server.thread.join(30)
    assert [type(failure) for failure in server.failures] == [DeviceLost]


def test_the_network_needs_a_key_or_the_flag_and_a_taken_port_fails_before_the_load(capsys, monkeypatch):
    monkeypatch.setenv("VOXCPM_HOST", "0.0.0.0")
    assert main(["serve", "--model", "./missing", "--port", "0"]) == 2
    assert "--allow-no-key" in capsys.readouterr().err
    for permission in (["--allow-no-key"], ["--api-key", "k"]):  # The load fails, so nothing ever listens.
        assert main(["serve", "--model", "./missing", "--port", "0", *permission]) == 1
        assert "no folder ./missing" in capsys.readouterr().err
    with socket.create_server(("127.0.0.1", 0)) as taken:
        monkeypatch.setenv("VOXCPM_PORT", str(taken.getsockname()[1]))
        assert main(["serve", "--model", "./missing", "--host", "127.0.0.1"]) == 1
    assert "in use" in capsys.readouterr().err


def test_the_command_says_when_it_is_ready_and_finishes_open_requests_on_sigterm(tmp_path):
    command = [sys.executable, "-m", "vox8", "serve", "--model", "demo", "--device", "cpu", "--voices-dir", tmp_path]
    environment = os.environ | {"VOXCPM_PORT": "0", "VOXCPM_API_KEY": "k"}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as child:
        try:
            url = re.match(r"vox8 is ready at (http://127\.0\.0\.1:\d+)", child.stdout.readline())[1]
            assert httpx.get(url).status_code == 401
            body = {"input": "one two three four five six seven eight"}
            with httpx.stream("POST", f"{url}{SPEECH}/stream", json=body, auth=("", "k"), timeout=60) as response:
                child.send_signal(signal.SIGTERM)
                samples, rate, _ = decode(response.read())
            assert len(samples) > 2 * rate
            assert "Traceback" not in child.communicate(timeout=30)[1]
        finally:
            child.kill()
