"""Through the real LocalAI. With VOX8_PACKAGE set, that folder is what gets installed."""

import hashlib
import json
import os
import shlex
import shutil
import subprocess
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import yaml

from tests.backend.fake import hummed
from tests.backend.host import BINARY, Machine, heard, needs_localai, write_launcher
from tests.backend.process import FAKE, ROOT
from tests.pitch import median_pitch
from vox8.loading.folder import DEMO_FOLDER

pytestmark = needs_localai
TEXT = "The weather is sunny today."
SEED = {"seed": "1"}


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    machine = Machine(tmp_path_factory.mktemp("localai"))
    if package := os.environ.get("VOX8_PACKAGE"):
        machine.install(package)
    else:
        machine.install_command()
    machine.install_command(FAKE, "cpu-hummer", "hummer")
    machine.add_files(DEMO_FOLDER, "copied")
    machine.add_model("demo")
    machine.add_model("hum", backend="hummer", options=["voice:random"])
    outside = shutil.copy(DEMO_FOLDER / "voices/woman.wav", machine.folder)
    machine.add_model("named", parameters={"model": "copied"}, tts={"voice": outside})
    machine.add_model("misspelt", options=["optimise:false"])
    machine.add_model(
        "toggled",
        parameters={"model": "copied"},
        tts={"audio_path": "copied/voices/woman.wav"},
        options=["optimize:false", "quantization:fp8", "sample_rate:24000", "denoise:false", "streaming:true"],
    )
    with machine.serving() as client:
        yield client


def say(host, route="/v1/audio/speech", **fields):
    return host.post(route, json={"model": "demo", "input": TEXT, "params": SEED} | fields)


def breakdown(host, model):
    return host.get("/backend/monitor", params={"model": model}).json()["memory"]["breakdown"]


@pytest.mark.parametrize("route", ["/v1/audio/speech", "/tts"])
@pytest.mark.parametrize("stream", [False, True])
def test_wav(host, transcriber, route, stream):
    assert transcriber.word_error_rate(TEXT, *heard(say(host, route, stream=stream, voice="alloy"))) <= 0.2


def test_mp3(host, transcriber):
    response = say(host, response_format="mp3")
    assert response.headers["content-type"] == "audio/mpeg"
    assert transcriber.word_error_rate(TEXT, *heard(response)) <= 0.2


def test_the_elevenlabs_route(host, transcriber):
    audio = heard(host.post("/v1/text-to-speech/woman", json={"model_id": "demo", "text": TEXT}))
    assert transcriber.word_error_rate(TEXT, *audio) <= 0.2
    assert median_pitch(*audio) > 160


@pytest.mark.parametrize("speaker", ["man", "woman"])
def test_a_voice_profile(host, transcriber, speaker):
    clip = DEMO_FOLDER / "voices" / f"{speaker}.wav"
    form = {"name": speaker, "transcript": clip.with_suffix(".txt").read_text(), "consent_confirmed": "true"}
    profile = host.post("/api/voice-profiles", data=form, files={"audio": clip.read_bytes()}).json()
    audio = heard(say(host, voice=f"localai://voice-profiles/{profile['id']}"))
    assert transcriber.word_error_rate(TEXT, *audio) <= 0.2
    assert (median_pitch(*audio) > 160) == (speaker == "woman")


def test_a_path_must_be_in_the_models_folder_or_the_yaml(host, tmp_path):
    assert median_pitch(*heard(say(host, voice="copied/voices/woman.wav"))) > 160
    assert median_pitch(*heard(say(host, model="named"))) > 160
    private = shutil.copy(DEMO_FOLDER / "voices/woman.wav", tmp_path)
    for model in ("demo", "named"):
        assert "not a clip in an allowed folder" in say(host, model=model, voice=private).text


def test_instructions_speed_and_params(host, transcriber):
    woman, man = (heard(say(host, instructions=words)) for words in ("a woman", "a man"))
    assert median_pitch(*woman) > 160 > median_pitch(*man)
    quick = heard(say(host, instructions="a woman", speed=1.25))
    assert len(quick[0]) == pytest.approx(len(woman[0]) / 1.25, rel=0.05)
    assert transcriber.word_error_rate(TEXT, *quick) <= 0.2
    np.testing.assert_array_equal(heard(say(host, instructions="a man"))[0], man[0])
    for stream in (False, True):
        refused = say(host, params={"cfg_value": "nan"}, stream=stream)
        assert refused.status_code == 500
        assert "cfg_value" in refused.text


def test_yaml_toggles(host, transcriber):
    samples, rate = heard(say(host, model="toggled"))
    assert rate == 24000
    assert median_pitch(samples, rate) > 160
    assert transcriber.word_error_rate(TEXT, samples, rate) <= 0.2
    assert any(name.startswith("path:") and "fp8" in name.lower() for name in breakdown(host, "toggled"))
    assert "did you mean optimize?" in say(host, model="misspelt").text


def test_unload_and_reload(host):
    before = heard(say(host))[0]
    assert any(name.startswith("device:") for name in breakdown(host, "demo"))
    assert host.post("/backend/shutdown", json={"model": "demo"}).is_success
    assert host.get("/backend/monitor", params={"model": "demo"}).is_error
    np.testing.assert_array_equal(heard(say(host))[0], before)


@pytest.mark.parametrize("fields", [{}, {"response_format": "flac"}, {"sample_rate": 16000}, {"stream": True}], ids=str)
def test_sixteen_at_once_each_get_their_own_audio(host, fields):
    def outcome(number):
        response = say(host, model="hum", input=f"Say {number} slowly and then go on.", **fields)
        if response.is_error:
            # The host sometimes loses its own ffmpeg's exit status, and then never comes for the file.
            assert "two requests were given the file" in response.text or "waitid" in response.text
            return "refused"
        return "own" if hummed(heard(response)[0]) == number else "another's"

    with ThreadPoolExecutor(16) as callers:
        outcomes = Counter(each for _ in range(3) for each in callers.map(outcome, range(101, 117)))
    print(outcomes)
    assert outcomes["own"] > 24
    assert not outcomes["another's"]


def test_the_gallery_entry_installs(tmp_path):
    """Without its artifact, which would be a download."""
    machine = Machine(tmp_path)
    machine.install_command()
    (entry,) = yaml.safe_load((ROOT / "examples/gallery.yaml").read_text())
    del entry["overrides"]["artifacts"]
    (gallery := machine.models / "vox8-gallery.index").write_text(yaml.safe_dump([entry]))
    machine.environment["LOCALAI_GALLERIES"] = json.dumps([{"name": "vox8", "url": f"file://{gallery}"}])
    machine.run("models", "install", "--disable-predownload-scan", "vox8@voxcpm2")
    installed = yaml.safe_load((machine.models / "voxcpm2.yaml").read_text())
    assert (installed["backend"], installed["parameters"]["model"]) == ("voxcpm", "openbmb/VoxCPM2")


def test_the_documented_set_up_speaks_when_typed_in_a_clone(tmp_path, transcriber):
    """A launcher stands in for what `make package` builds."""
    machine, clone = Machine(tmp_path / "Local AI"), tmp_path / "my clone"
    write_launcher(clone / "dist/cuda12-voxcpm")
    (clone / "examples").symlink_to(ROOT / "examples")
    (clone / "local-ai").symlink_to(BINARY)
    _, *steps = (ROOT / "docs/localai.md").read_text().split("```sh\n")[1].partition("```")[0].splitlines()
    typed = "\n".join(steps).replace("/path/to", shlex.quote(str(machine.folder)))
    environment = machine.environment | {"PATH": f"{clone}:{os.environ['PATH']}"}
    subprocess.run(["bash", "-ec", typed], cwd=clone, env=environment, check=True)
    with machine.serving() as client:
        assert transcriber.word_error_rate(TEXT, *heard(say(client, model="voxcpm-demo"))) <= 0.2


class DemoHub(BaseHTTPRequestHandler):
    """Answers for any repository with the demo model's files."""

    def do_GET(self):
        files = {path.name: path.read_bytes() for path in DEMO_FOLDER.iterdir() if path.is_file()}
        if "/revision/" in self.path:
            body = json.dumps({"sha": "a" * 40}).encode()
        elif "/tree/" in self.path:
            body = json.dumps([self.entry(name, data) for name, data in files.items()]).encode()
        else:
            body = files[self.path.rpartition("/")[2]]
        self.send_response(200)
        self.end_headers()
        self.wfile.write(body)

    @staticmethod
    def entry(name, data):
        return {"type": "file", "path": name, "size": len(data), "lfs": {"oid": hashlib.sha256(data).hexdigest()}}


def test_the_voxcpm2_example_speaks_from_what_localai_downloads(tmp_path, transcriber):
    machine = Machine(tmp_path)
    machine.install_command()
    shutil.copy(ROOT / "examples/voxcpm2.yaml", machine.models)
    with ThreadingHTTPServer(("127.0.0.1", 0), DemoHub) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        machine.environment["HF_ENDPOINT"] = f"http://127.0.0.1:{hub.server_port}"
        with machine.serving() as client:
            hub.shutdown()
            assert transcriber.word_error_rate(TEXT, *heard(say(client, model="voxcpm2"))) <= 0.2
