import hashlib
import json
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file

from tests.compare import relative_error
from tests.fp8.models import DOWN_PROJ, Q_PROJ, TINY_FP8_LINEARS, copy_of, editing, forced_patches, runner_of
from vox8.cli import main
from vox8.cli.corpus import BUILT_IN_CLIPS, read_lines
from vox8.errors import InvalidInput, LoadError
from vox8.models.registry import AnyLoadOptions
from vox8.models.voxcpm2 import artifact
from vox8.models.voxcpm2.artifact import write_artifact
from vox8.models.voxcpm2.validate import validate
from vox8.ops.operands import FP8
from vox8.quant.policy import read_policy

CPU = AnyLoadOptions(device="cpu")
ROOT = Path(__file__).parents[2]


@pytest.mark.parametrize("scheme", ["channel", "static"])
def test_the_folder_is_complete_and_its_manifest_true(artifacts, tiny, scheme):
    folder = artifacts[scheme]
    manifest = json.loads((folder / "MANIFEST.json").read_bytes())
    contents = {path.name: path.read_bytes() for path in folder.iterdir() if path.name != "MANIFEST.json"}
    assert {entry["path"]: (entry["size"], entry["sha256"]) for entry in manifest["files"]} == {
        name: (len(content), hashlib.sha256(content).hexdigest()) for name, content in contents.items()
    }
    assert all(contents[name] == (tiny / name).read_bytes() for name in ("LICENSE", "NOTICE", "tokenizer.json"))
    digest = hashlib.sha256((tiny / "model.safetensors").read_bytes()).hexdigest()
    assert manifest["source"] == {"model": "tiny", "revision": f"sha256:{digest}"}
    assert len({path.stat().st_mode for path in folder.iterdir()}) == 1

    tensors = load_file(folder / "model-fp8.safetensors")
    assert sum(tensor.dtype == FP8 for tensor in tensors.values()) == TINY_FP8_LINEARS
    assert tensors[f"{Q_PROJ}.weight_scale"].shape == ((32, 1) if scheme == "channel" else (1,))
    assert (f"{Q_PROJ}.input_scale" in tensors) == (scheme == "static")


def test_the_default_scheme_stores_what_loading_would_make(artifacts, tiny):
    stored, made = (runner_of(folder, quantization="fp8") for folder in (artifacts["channel"], tiny))
    for one, other in zip(*(runner.executor.model.weights.quantizable() for runner in (stored, made)), strict=True):
        assert torch.equal(one.weight.view(torch.uint8), other.weight.view(torch.uint8))
        assert torch.equal(one.scale, other.scale)
        assert one.fp8_input == other.fp8_input
    assert stored.info.clip_encoder == made.info.clip_encoder  # Saved voices carry over.


@pytest.mark.parametrize("scheme", ["channel", "static"])
def test_a_cpu_holds_the_values_in_float32_and_computes_the_same(artifacts, scheme):
    wide, narrow = runner_of(artifacts[scheme]), runner_of(artifacts[scheme], quantization="fp8")
    assert {linear.weight.dtype for linear in wide.executor.model.weights.quantizable()} == {torch.float32}
    assert relative_error(forced_patches(wide), forced_patches(narrow)) < 1e-6


def test_a_float32_fine_tune_gives_no_larger_a_file(artifacts, tiny, tmp_path):
    source = copy_of(tiny, tmp_path)
    with editing(source / "model.safetensors") as tensors:
        tensors.update({name: tensor.float() for name, tensor in tensors.items()})
    write_artifact(source, tmp_path / "out", CPU)
    name = "model-fp8.safetensors"
    assert (tmp_path / "out" / name).read_bytes() == (artifacts["channel"] / name).read_bytes()


def test_a_hub_model_is_recorded_by_id_and_commit(tiny, tmp_path):
    snapshots = tmp_path / "models--some-one--Fine-Tune" / "snapshots"
    snapshot = copy_of(tiny, snapshots).rename(snapshots / ("c0ffee" * 6))
    source = write_artifact(snapshot, tmp_path / "out", CPU).source
    assert (source.model, source.revision) == ("some-one/Fine-Tune", "c0ffee" * 6)


def test_calibration_covers_every_voice_mode_and_reports_every_scale(artifacts):
    policy = read_policy(artifacts["static"])
    calibration, tensors = policy.calibration, load_file(artifacts["static"] / "model-fp8.safetensors")
    assert calibration.voice_modes == ["both", "continuation", "none", "reference"]
    assert (calibration.texts, calibration.held_out_texts) == (2, 1)
    scales = {module: entry for entry in calibration.saturation for module in entry.modules}
    assert sorted(scales) == sorted(policy.fp8_modules)
    assert all(tensors[f"{name}.input_scale"].item() == entry.scale for name, entry in scales.items())
    assert all(entry.rows > 0 and 0.2 < entry.peak < 1 for entry in scales.values())
    # Two patches a take. Each move of the solver passes 4 frames through the last layer, with and without guidance.
    assert scales[DOWN_PROJ].rows >= 2 * 2 * 4 * sum(steps - 1 for steps in (10, 10, 4, 10, 10, 16))


def test_saturation_on_held_out_text_is_seen_and_shown(tiny, tmp_path, capsys):
    """Only the held-out line has a "~", whose embedding lies in a channel that the first norm amplifies."""
    source, text = copy_of(tiny, tmp_path), tmp_path / "lines.txt"
    with editing(source / "model.safetensors") as tensors:
        tensors["base_lm.embed_tokens.weight"][:, 0] = 0
        tensors["base_lm.embed_tokens.weight"][ord("~") - 31, 0] = 100
        tensors["enc_to_lm_proj.weight"][0] = tensors["enc_to_lm_proj.bias"][0] = 0
        tensors["base_lm.layers.0.input_layernorm.weight"][0] = 400
    text.write_text("Seen.\nHeld ~ out.\n")
    flags = ["--scheme", "static", "--text", text, "--voice", BUILT_IN_CLIPS[0], "--patches", "1", "--device", "cpu"]
    assert run("quantize", source, tmp_path / "out", *flags) == 0
    calibration = read_policy(tmp_path / "out").calibration
    entry = next(entry for entry in calibration.saturation if Q_PROJ in entry.modules)
    assert entry.saturated_rows == calibration.takes == 6
    assert entry.peak > 100
    assert re.search(rf"{entry.saturated_rows / entry.rows:.2%} .* {Q_PROJ}", capsys.readouterr().out)


def run(*words):
    handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGHUP)}
    try:
        return main([str(word) for word in words])
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


@pytest.mark.parametrize(
    ("content", "outcome"),
    [
        ("\ufeffOne  line.\r\n\r\n---\r\n\tTwo. \r\nOne line.".encode(), ["One line.", "Two."]),
        ("Café".encode("cp1252"), "not UTF-8"),
        ("One.".encode("utf-16-le"), "not UTF-8"),
        (b"Short.\n" + b"long " * 100, "line 2 is over 400"),
        (b" \n...\n", "has no words"),
    ],
)
def test_text_files_as_people_save_them(tmp_path, content, outcome):
    (path := tmp_path / "lines.txt").write_bytes(content)
    if isinstance(outcome, list):
        assert read_lines(path) == outcome
    else:
        with pytest.raises(InvalidInput, match=outcome):
            read_lines(path)


def test_what_cannot_be_done_is_refused_and_nothing_is_touched(tiny, artifacts, tmp_path, capsys):
    (taken := tmp_path / "taken").mkdir()
    (taken / "mine.txt").write_text("One line only.")
    for words, message in [
        ([tiny, taken], "already exists"),
        ([artifacts["channel"], tmp_path / "out"], "is FP8 already"),
        ([tiny, tmp_path / "out", "--text", taken / "mine.txt"], "only --scheme static"),
        ([tiny, tmp_path / "out", "--scheme", "static", "--text", taken / "mine.txt"], "at least two"),
        ([tiny, tmp_path / "out", "--scheme", "static", "--voice", taken / "mine.txt"], "mine.txt: the clip is not"),
    ]:
        assert run("quantize", *words) == 2
        assert message in capsys.readouterr().err
    assert sorted(tmp_path.rglob("*")) == [taken, taken / "mine.txt"]


def test_a_diverged_fine_tune_is_refused_by_name(tiny, tmp_path):
    source = copy_of(tiny, tmp_path)
    with editing(source / "model.safetensors") as tensors:
        tensors[f"{DOWN_PROJ}.weight"][3, 3] = torch.nan
    with pytest.raises(LoadError, match=f"{DOWN_PROJ}.weight holds values that are not finite"):
        write_artifact(source, tmp_path / "out", CPU)


def test_a_failure_at_the_last_step_leaves_nothing_and_the_next_try_works(tiny, tmp_path, monkeypatch):
    def disk_full(*_):
        raise OSError("No space left on device")

    with monkeypatch.context() as patched, pytest.raises(OSError, match="No space"):
        patched.setattr(artifact, "write_manifest", disk_full)
        write_artifact(tiny, tmp_path / "out", CPU)
    assert not list(tmp_path.iterdir())
    (tmp_path / "out").mkdir()
    write_artifact(tiny, tmp_path / "out", CPU)
    assert validate(tmp_path / "out").fp8_linears == TINY_FP8_LINEARS


def test_it_shows_progress_and_a_kill_leaves_nothing(tmp_path):
    command = [sys.executable, "-m", "vox8", "quantize", "demo", tmp_path / "out", "--scheme", "static"]
    with subprocess.Popen(command, cwd=ROOT, stderr=subprocess.PIPE, text=True) as process:
        assert any("Calibrating" in line for line in process.stderr)
        assert [path.name[:12] for path in tmp_path.iterdir()] == [".out.partial"]
        process.terminate()
        process.communicate()
    assert process.returncode == 128 + signal.SIGTERM
    assert not list(tmp_path.iterdir())


def test_fp8_lm_rounds_all_but_the_dit_and_refuses_a_dit_that_is_rounded_already(tiny, artifacts):
    linears = list(runner_of(tiny, quantization="fp8-lm").executor.model.weights.quantizable())
    assert {linear.weight.dtype for linear in linears} == {torch.float32, torch.float8_e4m3fn}
    for linear in linears:
        assert (linear.scale is None) == linear.modules[0].startswith("feat_decoder.")
        assert not linear.fp8_input
    with pytest.raises(LoadError, match="fp8-lm cannot undo"):
        runner_of(artifacts["channel"], quantization="fp8-lm")
