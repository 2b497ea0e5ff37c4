"""The commands, in a Python without the calls that macOS or Windows lacks."""

import os
import re
import signal
import subprocess
import sys

import httpx
import pytest

from tests.fronts.rig import CLIP, decode

# The standard library's own POSIX branches need fcntl, so they are imported before it is taken away.
PORTABLE = """
import asyncio, multiprocessing.popen_spawn_posix, multiprocessing.resource_tracker, os, signal, subprocess, sys
for name in ("sched_getaffinity", "sched_setaffinity", "fork", "setsid", "killpg", "mkfifo", "statvfs"):
    delattr(os, name)
for name in ("SIGPIPE", "SIGHUP", "SIGQUIT", "SIGUSR1"):
    delattr(signal, name)
sys.modules.update(fcntl=None, termios=None, uvloop=None)
from vox8.cli import main
sys.exit(main(sys.argv[1:]))
"""
VOX8 = [sys.executable, "-c", PORTABLE]
DEMO = ["--model", "demo", "--device", "cpu"]


def test_say_speaks(tmp_path):
    subprocess.run([*VOX8, "say", "Hello.", *DEMO, "--voice", "woman", "-o", tmp_path / "x.mp3"], check=True)
    assert decode((tmp_path / "x.mp3").read_bytes())[0].std() > 0.01


@pytest.mark.parametrize(
    ("command", "number"), [(VOX8, signal.SIGINT), ([sys.executable, "-m", "vox8"], signal.SIGHUP)]
)
def test_serve_saves_a_voice_and_finishes_its_stream_when_its_process_group_is_signalled(command, number):
    with subprocess.Popen(
        [*command, "serve", *DEMO, "--port", "0"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
    ) as child:
        try:
            url = re.search(r"http://\S+", child.stdout.readline())[0]
            with httpx.Client(base_url=f"{url}/v1/audio", trust_env=False, timeout=60) as client:
                assert client.post("/voices", data={"name": "anna"}, files={"audio_sample": CLIP}).status_code == 201
                request = {"model": "demo", "voice": "anna", "input": "Good morning."}
                with client.stream("POST", "/speech", json=request) as response:
                    os.killpg(child.pid, number)
                    samples, rate, codec = decode(response.read())
            assert codec == "mp3" and len(samples) > 0.5 * rate
            # The workers share the pipes, which therefore end only when the last of them has gone.
            log = child.communicate(timeout=60)[1]
            assert "Traceback" not in log and child.returncode == (0 if number == signal.SIGHUP else 130), log
        finally:
            child.kill()
