"""The real LocalAI, on loopback and with its galleries and other outside calls off."""

import contextlib
import io
import os
import shlex
import shutil
import signal
import socket
import subprocess

import httpx
import pytest
import soundfile
import yaml

from tests.backend.process import REAL, ROOT, until

BINARY = os.environ.get("LOCALAI_BIN", "")
needs_localai = pytest.mark.skipif(not BINARY, reason="LOCALAI_BIN does not name a local-ai binary")


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def heard(response):
    assert response.status_code == 200, response.text
    return soundfile.read(io.BytesIO(response.content), dtype="float32")


def write_launcher(folder, command=REAL):
    """A worker asks for 0.0.0.0; a test listens on loopback alone."""
    folder.mkdir(parents=True)
    start = f'cd {shlex.quote(str(ROOT))} && exec {shlex.join(command)} --addr "127.0.0.1:${{2##*:}}"'
    (folder / "run.sh").write_text(f"#!/bin/bash\n{start}\n")


@contextlib.contextmanager
def running(command, log, **arguments):
    with log.open("ab") as output:
        process = subprocess.Popen(command, stdout=output, stderr=output, **arguments)
    try:
        yield process
    finally:
        process.send_signal(signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(20)
        process.kill()
        process.wait()


class Machine:
    """One LocalAI's folders."""

    def __init__(self, folder):
        self.folder, self.models = folder, folder / "models"
        self.models.mkdir(parents=True)
        own = {
            "GALLERIES": "[]",
            "BACKEND_GALLERIES": "[]",
            "AUTOLOAD_GALLERIES": "false",
            "AUTOLOAD_BACKEND_GALLERIES": "false",
            "DISABLE_AGENTS": "true",
            "DISABLE_ASSISTANT": "true",
            "DISABLE_MCP": "true",
            "THREADS": "1",
            "BACKENDS_SYSTEM_PATH": folder / "system",
            "GENERATED_CONTENT_PATH": folder / "generated",
            "UPLOAD_PATH": folder / "upload",
        }
        self.environment = {"PATH": os.environ["PATH"], "HOME": str(folder), "HF_HUB_OFFLINE": "1"}
        self.environment |= {f"LOCALAI_{name}": str(value) for name, value in own.items()}

    def install(self, source, name="cuda12-voxcpm", alias="voxcpm"):
        self.run("backends", "install", str(source), name, alias)

    def install_command(self, command=REAL, name="cuda12-voxcpm", alias="voxcpm"):
        write_launcher(source := self.folder / f"source-{name}", command)
        self.install(source, name, alias)

    def add_model(self, name, **keys):
        config = yaml.safe_load((ROOT / "examples/demo.yaml").read_text()) | {"name": name} | keys
        (self.models / f"{name}.yaml").write_text(yaml.safe_dump(config))

    def add_files(self, source, name):
        shutil.copytree(source, self.models / name)

    def run(self, *words):
        subprocess.run([BINARY, *words], cwd=self.folder, env=self.environment, check=True, capture_output=True)

    def started(self, word, **settings):
        environment = self.environment | {f"LOCALAI_{name}": str(value) for name, value in settings.items()}
        return running([BINARY, word], self.folder / "localai.log", cwd=self.folder, env=environment)

    @contextlib.contextmanager
    def serving(self, **settings):
        address = f"127.0.0.1:{free_port()}"
        with (
            self.started("run", ADDRESS=address, **settings) as process,
            httpx.Client(base_url=f"http://{address}", timeout=300, trust_env=False) as client,
        ):

            def ready():
                assert process.poll() is None, (self.folder / "localai.log").read_text()
                with contextlib.suppress(httpx.TransportError):
                    return client.get("/readyz").is_success

            until(ready, 120)
            yield client
