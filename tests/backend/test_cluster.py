"""LocalAI's distributed mode: a frontend and two workers on loopback, with PostgreSQL and NATS."""

import contextlib
import os
import shutil
import subprocess
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.backend.fake import hummed
from tests.backend.host import Machine, free_port, heard, needs_localai, running
from tests.backend.process import FAKE, until
from tests.pitch import median_pitch
from vox8.loading.folder import DEMO_FOLDER

INITDB = next(Path("/usr/lib/postgresql").glob("*/bin/initdb"), None)
NATS = shutil.which("nats-server")
pytestmark = [needs_localai, pytest.mark.skipif(not (INITDB and NATS), reason="needs postgresql and nats-server")]
TEXT = "The weather is sunny today."


@contextlib.contextmanager
def database(log):
    owner = {"user": "nobody", "cwd": "/"} if os.geteuid() == 0 else {}  # PostgreSQL refuses root.
    with tempfile.TemporaryDirectory() as data:
        if owner:
            shutil.chown(data, "nobody")
        subprocess.run([INITDB, "-N", "-U", "test", "-A", "trust", data], check=True, capture_output=True, **owner)
        port = free_port()
        command = [INITDB.with_name("postgres"), "-F", "-D", data, "-k", data, "-h", "127.0.0.1", "-p", str(port)]
        with running(command, log, **owner):
            until(lambda: "ready to accept" in log.read_text())
            yield f"postgres://test@127.0.0.1:{port}/postgres?sslmode=disable"


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder, nats_port = tmp_path_factory.mktemp("cluster"), free_port()
    shared = {"NATS_URL": f"nats://127.0.0.1:{nats_port}", "REGISTRATION_TOKEN": "cluster-secret"}
    frontend = Machine(folder / "frontend")
    frontend.add_files(DEMO_FOLDER, "copied")
    frontend.add_files(DEMO_FOLDER / "voices", "clips")
    frontend.add_model("demo", parameters={"model": "copied"}, options=["voice:clips/woman.wav"])
    frontend.add_model("one", backend="hummer", options=["voice:random"])
    frontend.add_model("two", backend="hummer", options=["voice:random", f"reply_lock:{folder / 'shared.lock'}"])
    with contextlib.ExitStack() as stack:
        stack.enter_context(running([NATS, "-a", "127.0.0.1", "-p", str(nats_port)], folder / "nats.log"))
        url = stack.enter_context(database(folder / "postgres.log"))
        settings = {"DISTRIBUTED": True, "AUTO_APPROVE_NODES": True, "EXPOSE_NODE_HEADER": True, "API_KEY": "key"}
        client = stack.enter_context(frontend.serving(AUTH=True, AUTH_DATABASE_URL=url, **settings, **shared))
        client.headers["authorization"] = "Bearer key"
        workers = {}
        for name in ("first", "second"):
            (machine := Machine(folder / name)).install_command()
            machine.install_command(FAKE, "cpu-hummer", "hummer")
            files = f"127.0.0.1:{free_port()}"
            addresses = {"ADDR": f"127.0.0.1:{free_port()}", "HTTP_ADDR": files, "ADVERTISE_HTTP_ADDR": files}
            joining = {"REGISTER_TO": str(client.base_url).rstrip("/"), "NODE_NAME": name}
            workers[name] = stack.enter_context(machine.started("worker", **addresses, **joining, **shared))
        until(lambda: [node["status"] for node in client.get("/api/nodes").json() or ()] == ["healthy"] * 2)
        for model, replicas in (("demo", 2), ("one", 1), ("two", 2)):
            scheduling = {"model_name": model, "min_replicas": replicas, "max_replicas": replicas}
            assert client.post("/api/nodes/scheduling", json=scheduling).is_success
        yield client, workers


def say(client, **fields):
    return client.post("/v1/audio/speech", json={"model": "demo", "input": TEXT} | fields)


def wait_for_replicas(client, name, count):
    def loaded():
        nodes = client.get("/api/nodes").json()
        models = (model for node in nodes for model in client.get(f"/api/nodes/{node['id']}/models").json() or ())
        return sum(model["state"] == "loaded" and model["model_name"] == name for model in models)

    heard(say(client, model=name))
    until(lambda: time.sleep(1) or loaded() == count, 180)


@pytest.mark.parametrize("stream", [False, True])
def test_a_worker_speaks_from_staged_files(cluster, transcriber, stream):
    audio = heard(say(cluster[0], stream=stream))
    assert transcriber.word_error_rate(TEXT, *audio) <= 0.2
    assert median_pitch(*audio) > 160


def test_the_field_or_a_param_chooses_another_voice(cluster):
    assert median_pitch(*heard(say(cluster[0], params={"voice": "man"}))) < 160
    assert median_pitch(*heard(say(cluster[0], voice="man"))) < 160


def test_a_voice_profile_is_staged_but_generated_audio_is_refused(cluster, tmp_path):
    client, clip = cluster[0], DEMO_FOLDER / "voices/man.wav"
    form = {"name": "man", "transcript": clip.with_suffix(".txt").read_text(), "consent_confirmed": "true"}
    profile = client.post("/api/voice-profiles", data=form, files={"audio": clip.read_bytes()}).json()
    assert median_pitch(*heard(say(client, voice=f"localai://voice-profiles/{profile['id']}"))) < 160
    assert "not a clip in an allowed folder" in say(client, voice=str(shutil.copy(clip, tmp_path / "tts_2.wav"))).text


@pytest.mark.parametrize(("model", "replicas"), [("one", 1), ("two", 2)])
def test_overlapping_whole_requests_each_get_their_own_audio(cluster, model, replicas):
    client, formats = cluster[0], [{}, {}, {"response_format": "flac"}, {"sample_rate": 16000}, {}]
    wait_for_replicas(client, model, replicas)

    def outcome(number):
        response = say(client, model=model, input=f"Say {number} and then go on.", **formats[number % len(formats)])
        if response.is_error and "waitid" in response.text:  # The host lost its own ffmpeg's exit status.
            return "failed", None
        return "own" if hummed(heard(response)[0]) == number else "another's", response.headers["x-localai-node"]

    with ThreadPoolExecutor(8) as callers:
        outcomes, nodes = zip(*callers.map(outcome, range(101, 301)), strict=True)
    print(Counter(outcomes), Counter(nodes))
    assert "another's" not in outcomes
    assert outcomes.count("own") > 190
    assert len(set(nodes) - {None}) == replicas


def test_a_worker_is_killed_under_load(cluster, transcriber):
    client, workers = cluster
    wait_for_replicas(client, "demo", 2)
    deadline, answers = time.monotonic() + 240, []  # (when, the node that answered in full or None)

    def recovered():
        return workers["first"].poll() is not None and len(answers) > 24 and all(node for _, node in answers[-8:])

    def keep_calling():
        while not recovered() and time.monotonic() < deadline:
            response = say(client, input="Hello world.", stream=True)
            whole = response.is_success and b'"error"' not in response.content[-1000:]
            answers.append((time.monotonic(), response.headers["x-localai-node"] if whole else None))
            time.sleep(0 if whole else 0.5)

    with ThreadPoolExecutor(4) as callers:
        calls = [callers.submit(keep_calling) for _ in range(4)]
        until(lambda: len(answers) >= 12, 120)
        nodes_before, killed = {node for _, node in answers}, time.monotonic()
        workers["first"].kill()
        for call in calls:
            call.result()
    failures = [when - killed for when, node in answers if not node]
    print(f"{len(failures)} requests failed, the last {max(failures, default=0):.0f} s after the kill")
    assert len(nodes_before) == 2
    assert None not in nodes_before
    assert recovered()
    wholes = []  # LocalAI may still send one to the dead worker.
    until(lambda: wholes.append(say(client)) or wholes[-1].is_success, 120)
    assert transcriber.word_error_rate(TEXT, *heard(wholes[-1])) <= 0.2
