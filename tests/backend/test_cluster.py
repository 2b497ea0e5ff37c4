"""LocalAI's distributed mode: a frontend and two workers on loopback, with PostgreSQL and NATS."""

import contextlib
import os
import shutil
import subprocess
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.backend.host import Machine, free_port, heard, needs_localai, running
from tests.backend.process import until
from tests.pitch import median_pitch
from vox8.models.folder import DEMO_FOLDER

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
    with contextlib.ExitStack() as stack:
        stack.enter_context(running([NATS, "-a", "127.0.0.1", "-p", str(nats_port)], folder / "nats.log"))
        url = stack.enter_context(database(folder / "postgres.log"))
        settings = {"DISTRIBUTED": True, "AUTO_APPROVE_NODES": True, "EXPOSE_NODE_HEADER": True, "API_KEY": "key"}
        client = stack.enter_context(frontend.serving(AUTH=True, AUTH_DATABASE_URL=url, **settings, **shared))
        client.headers["authorization"] = "Bearer key"
        workers = {}
        for name in ("first", "second"):
            (machine := Machine(folder / name)).install_command()
            files = f"127.0.0.1:{free_port()}"
            addresses = {"ADDR": f"127.0.0.1:{free_port()}", "HTTP_ADDR": files, "ADVERTISE_HTTP_ADDR": files}
            joining = {"REGISTER_TO": str(client.base_url).rstrip("/"), "NODE_NAME": name}
            workers[name] = stack.enter_context(machine.started("worker", **addresses, **joining, **shared))
        until(lambda: [node["status"] for node in client.get("/api/nodes").json() or ()] == ["healthy"] * 2)
        assert client.post("/api/nodes/scheduling", json={"model_name": "demo", "min_replicas": 2}).is_success
        yield client, workers


def say(client, **fields):
    return client.post("/v1/audio/speech", json={"model": "demo", "input": TEXT} | fields)


@pytest.mark.parametrize("stream", [False, True])
def test_a_worker_speaks_from_staged_files(cluster, listener, stream):
    audio = heard(say(cluster[0], stream=stream))
    assert listener.word_error_rate(TEXT, *audio) <= 0.2
    assert median_pitch(*audio) > 160


def test_a_param_chooses_another_voice(cluster):
    assert median_pitch(*heard(say(cluster[0], params={"voice": "man"}))) < 160


def test_a_worker_is_killed_under_load(cluster, listener):
    client, workers = cluster

    def loaded():
        nodes = client.get("/api/nodes").json()
        models = (model for node in nodes for model in client.get(f"/api/nodes/{node['id']}/models").json() or ())
        return sum(model["state"] == "loaded" for model in models)

    heard(say(client))
    until(lambda: time.sleep(1) or loaded() == 2, 180)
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
    assert listener.word_error_rate(TEXT, *heard(say(client))) <= 0.2
