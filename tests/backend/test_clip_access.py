"""Which files a caller may name as a voice."""

import shutil
import uuid

import pytest
from grpc import StatusCode

from tests.backend.fake import hummed
from tests.backend.process import FAKE, Backend
from tests.backend.test_contract import failure
from vox8.engine.engine import Engine
from vox8.errors import InvalidInput
from vox8.loading.folder import DEMO_FOLDER
from vox8.request import Request
from vox8.system.allowed_paths import AllowedPaths

ID = str(uuid.UUID(int=7))
STAGED = "staging/ephemeral/inputs/0f3a9c1d"
PROFILES = [f"data/voice-profiles/.leases/{ID}/{ID}.wav", f"{STAGED}/{ID}.wav"]
ADMITTED = [
    *PROFILES,
    f"{STAGED}/anna.wav",
    "models/clips/anna.wav",
    "library/more/anna.wav",
    "extra/anna.wav",
    "second/deep/anna.wav",
    "private/default.wav",
    "private/in-yaml.wav",
]
REFUSED = [
    "private/anna.wav",
    "private/another-models.wav",
    "models-old/anna.wav",
    f"data/voice-profiles/{ID}/reference.wav",
    "generated/audio/tts.wav",
    "models/generated/audio/tts_2.wav",
    "models/generated/audio/tts_2_16000hz.wav",
    "models/generated/audio/transform-input.wav",
    "models/staging/localai-output-123.tmp",
    f"{STAGED}/tts_3.wav",
]


def put_clip(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return shutil.copy(DEMO_FOLDER / "voices/man.wav", path)


@pytest.fixture(scope="module")
def backend(tmp_path_factory):
    root = tmp_path_factory.mktemp("machine")
    for name in (*ADMITTED, *REFUSED):
        put_clip(root / name)
    (root / "linked-models").symlink_to(root / "models")
    (root / "models/out.wav").symlink_to(root / "private/anna.wav")
    (root / "models/outside").symlink_to(root / "private")
    (root / "models/loop").symlink_to("loop")
    (root / "models/broken.yaml").write_text("[")
    for model, clip in (("hum", "in-yaml"), ("other", "another-models")):
        config = f"parameters: {{model: {model}}}\ntts: {{voice: {root}/private/{clip}.wav}}"
        (root / f"models/{model}.yaml").write_text(config)
    options = [f"clip_dirs:../extra:{root}/second", f"voices_dir:{root}/library", f"voice:{root}/private/default.wav"]
    with Backend(FAKE, root) as started:
        yield started.load("hum", *options, ModelPath=str(root / "linked-models"))


def refusal(backend, voice):
    code, details = failure(backend.stream, "Say 7.", voice=str(voice))
    assert code == StatusCode.INVALID_ARGUMENT
    assert "not a clip in an allowed folder" in details
    return details.replace(str(voice), "VOICE")


@pytest.mark.parametrize("name", ADMITTED)
def test_an_admitted_clip_speaks(backend, name):
    for voice in (str(backend.folder / name), f"../{name}"):
        assert hummed(backend.stream("Say 7.", voice=voice)[0]) == 7


@pytest.mark.parametrize("name", [*REFUSED, "models/out.wav", "models/outside/anna.wav", "models/loop/../out.wav"])
def test_any_other_file_is_refused_as_a_missing_one_is(backend, name):
    missing = refusal(backend, "/nonexistent/anna.wav")
    assert refusal(backend, backend.folder / name) == refusal(backend, f"../{name}") == missing


def test_params_and_whole_requests_are_checked_too(backend):
    params = {"voice": str(backend.folder / "private/anna.wav")}
    assert "allowed folder" in failure(backend.whole, "Say 7.", params=params)[1]


@pytest.mark.parametrize("detour", ["private", "absent"])
def test_a_detour_does_not_tell_whether_a_folder_exists(backend, detour):
    assert hummed(backend.stream("Say 7.", voice=f"../{detour}/../models/clips/anna.wav")[0]) == 7


def test_staged_clips_can_be_limited_to_voice_profiles(backend, start):
    strict = start().load("hum", "staged_clips:false")
    refusal(strict, backend.folder / STAGED / "anna.wav")
    for name in PROFILES:
        assert hummed(strict.stream("Say 7.", voice=str(backend.folder / name))[0]) == 7


def test_with_no_models_folder_only_the_models_own_is_admitted(start, tmp_path):
    own, beside = put_clip(tmp_path / "model/anna.wav"), put_clip(tmp_path / "anna.wav")
    backend = start().load(own.parent, ModelFile=str(own.parent))
    assert hummed(backend.stream("Say 7.", voice=str(own))[0]) == 7
    refusal(backend, beside)


def test_a_transcript_that_links_outside_is_not_read(tmp_path):
    clip, private = put_clip(tmp_path / "clips/anna.wav"), tmp_path / "private.txt"
    private.write_bytes(b"\xff")  # Reading it fails, which shows that it was read.
    clip.with_suffix(".txt").symlink_to(private)

    def speak(*roots):
        return engine.submit(Request("Hello.", {"voice": clip, "max_steps": 2}, allow_paths=AllowedPaths(roots)))

    with Engine("demo", device="cpu", optimize=False, voices_dir=tmp_path / "voices") as engine:
        assert len(speak(clip.parent).samples())
        with pytest.raises(InvalidInput, match="not UTF-8"):
            speak(clip.parent, private)
