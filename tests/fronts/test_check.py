import dataclasses
import shutil

import numpy as np
import pytest
import torch
from safetensors.torch import load_file, save_file

from tests.fronts.rig import Hummer
from vox8.cli import main
from vox8.loading.folder import DEMO_FOLDER
from vox8.models.interface import StepOutput


@pytest.fixture(autouse=True)
def _shared_listener(monkeypatch, transcriber):
    monkeypatch.setattr("vox8.eval.transcriber.Transcriber", lambda _: transcriber)


def test_the_demo_passes_and_the_report_names_the_stack(capsys):
    assert main(["check", "--model", "demo", "--device", "cpu"]) == 0
    report = capsys.readouterr().out
    for fact in (torch.__version__, "transformers", "device    cpu", "8-bit", "alone", "cloned", "batched", "PASS"):
        assert fact in report


def test_scrambled_weights_fail(tmp_path, capsys):
    model = shutil.copytree(DEMO_FOLDER, tmp_path / "model")
    weights, generator = load_file(model / "model.safetensors"), torch.Generator().manual_seed(0)
    for name, weight in weights.items():
        if name.endswith("o_proj.weight"):  # The attention heads land in the wrong places.
            weights[name] = weight[:, torch.randperm(weight.shape[1], generator=generator)].contiguous()
    save_file(weights, model / "model.safetensors")
    assert main(["check", "--model", str(model), "--device", "cpu", "--max-steps", "20"]) == 1
    assert "FAIL" in capsys.readouterr().out


def test_noise_fails_and_a_fallback_is_explained(monkeypatch, capsys):
    class Hisser(Hummer):
        def step(self, slots):
            outputs = super().step(slots)()
            return lambda: [StepOutput(noise.uniform(-0.3, 0.3, len(hum)).astype("f"), end) for hum, end in outputs]

    noise, runner = np.random.default_rng(0), Hisser()
    runner.info = dataclasses.replace(runner.info, fallback_reason="the kernels disagree")
    monkeypatch.setattr("vox8.engine.engine.load_runner", lambda *_: runner)
    assert main(["check", "--model", "demo"]) == 1
    report = capsys.readouterr().out
    assert "fallback  the kernels disagree" in report
    assert "WRONG" in report
    assert "FAIL" in report


def test_bench_prints_a_block_for_a_report(monkeypatch, capsys):
    monkeypatch.setattr("vox8.cli.bench._CROWD_SECONDS", 0.05)
    monkeypatch.setattr("vox8.engine.engine.load_runner", lambda *_: Hummer())
    assert main(["bench", "--model", "demo"]) == 0
    lines = dict(line.split(maxsplit=1) for line in capsys.readouterr().out.splitlines())
    assert {"torch", "path", "first", "speed", "listeners", "memory"} <= lines.keys()
    assert lines["path"] == "humming"


def test_tune_says_that_it_needs_a_gpu(capsys):
    assert main(["tune", "--model", "demo", "--device", "cpu"]) == 2
    assert "no NVIDIA GPU" in capsys.readouterr().err
