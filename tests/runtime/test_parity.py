"""Against `voxcpm` 2.0.3 in float32. `VOX8_PARITY_MODEL` names another folder, such as a full-size one."""

import os
from pathlib import Path
from types import SimpleNamespace

import pytest
import soundfile
import torch

from benchmarks.upstream import follow, load_upstream
from tests.compare import relative_error
from tests.runtime.driving import TRANSCRIPT, demo_clip, speak
from vox8.loading.folder import DEMO_FOLDER
from vox8.models.interface import SegmentRequest
from vox8.models.registry import AnyLoadOptions, AnySpeechOptions, load_runner
from vox8.models.voxcpm2.schedule import solver_moves

FOLDER = Path(os.environ.get("VOX8_PARITY_MODEL", DEMO_FOLDER))
PATCHES = 40 if FOLDER == DEMO_FOLDER else 3


@pytest.fixture(scope="module")
def upstream():
    return load_upstream(FOLDER, "float32", "cpu")


@pytest.fixture(scope="module")
def ours(upstream):
    return load_runner(FOLDER, AnyLoadOptions(device="cpu", slots=1, quantization="none"), AnySpeechOptions())


def read_at_its_own_rate(path, sr, mono):
    """What `librosa.load` gives for such a file. After an install, its first call compiles for 20 s."""
    samples, rate = soundfile.read(path, dtype="float32")
    assert (rate, samples.ndim) == (sr, 1)
    return samples, rate


@pytest.mark.parametrize(
    ("mode", "steps", "guidance"),
    [(None, 10, 2.0), ("reference", 10, 2.0), ("continuation", 10, 2.0), ("both", 10, 2.0), (None, 49, 1.5)],
)
def test_patches_audio_and_stop_match(ours, upstream, tmp_path, monkeypatch, mode, steps, guidance):
    monkeypatch.setattr("voxcpm.model.voxcpm2.librosa", SimpleNamespace(load=read_at_its_own_rate))
    samples, path = demo_clip("man"), str(tmp_path / "clip.wav")
    soundfile.write(path, samples, 16000, "FLOAT")
    options = AnySpeechOptions(inference_timesteps=steps, cfg_value=guidance, max_steps=PATCHES if steps == 10 else 2)
    take = SegmentRequest(
        "Hello world.", 7, options, "", mode and ours.encode_clip(samples), mode or "reference", TRANSCRIPT
    )
    request = {"target_text": take.text, "inference_timesteps": steps, "cfg_value": guidance}
    if mode in ("reference", "both"):
        request["reference_wav_path"] = path
    if mode in ("continuation", "both"):
        request |= {"prompt_wav_path": path, "prompt_text": TRANSCRIPT}

    [(audio, _)], traced = speak(ours, [take]), ours.trace(take)
    patches, wanted_audio = follow(upstream, traced.patches, take.seed, **request)
    errors = [relative_error(*pair) for pair in zip(traced.patches, patches, strict=True)]
    print(f"patches {max(errors):.1e}, audio {relative_error(audio, wanted_audio):.1e}")
    assert max(errors) < 1e-4
    assert relative_error(audio, wanted_audio) < 1e-4
    assert traced.stops[-1] or len(patches) == options.max_steps


@pytest.mark.parametrize(
    "text",
    [
        "The quick brown fox, 25 of them!",
        "你好世界",
        "世界 你好。再见",
        "Hi 😀👩‍🚀",
        "(a man)Hello 世界, {ni3} ça va?",
        " x  y",
    ],
)
def test_token_ids_match(ours, upstream, text):
    assert ours.prompts.token_ids(text) == upstream.text_tokenizer(text)


@pytest.mark.parametrize("steps", [4, 10, 30])
def test_the_bfloat16_schedule_keeps_upstreams_rounding(upstream, monkeypatch, steps):
    times = []
    monkeypatch.setattr(upstream.feat_decoder.estimator, "forward", lambda x, mu, t, *_: times.append(t[0]) or x)
    upstream.feat_decoder(torch.zeros(1, 8).bfloat16(), steps, 4, torch.zeros(1, 64, 4).bfloat16())
    assert [time for time, _ in solver_moves(steps, torch.bfloat16)] == times
