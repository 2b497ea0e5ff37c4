"""The demo model keeps its words under each scheme, in a process that has never seen the source."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.fp8.models import copy_of
from vox8.cli.corpus import BUILT_IN_CLIPS, CALIBRATION_TEXT, COMPARISON_TEXT, read_lines, read_voice
from vox8.loading.folder import DEMO_FOLDER
from vox8.models.registry import AnyLoadOptions
from vox8.models.voxcpm2.artifact import write_artifact
from vox8.quant.policy import CalibrationSet

LINES = 2 * read_lines(COMPARISON_TEXT)
LINES_A_HEARING = 3
SPEAK = """
import sys
import numpy as np
from vox8.engine.engine import Engine

folder, quantization, out, *lines = sys.argv[1:]
with Engine(folder, device="cpu", quantization=quantization, slots=len(lines)) as engine:
    voices = ["woman" if index < len(lines) / 2 else "man" for index in range(len(lines))]
    speeches = [engine.say(line, voice=voice, seed=1) for line, voice in zip(lines, voices)]
    np.savez(out, *(speech.samples() for speech in speeches))
assert "torchao" not in sys.modules
"""


def word_error_rate(folder, transcriber, scratch, quantization="none"):
    out = scratch / "takes.npz"
    subprocess.run(
        [sys.executable, "-c", SPEAK, folder, quantization, out, *LINES], cwd=Path(__file__).parents[2], check=True
    )
    takes, counts = list(np.load(out).values()), []
    for start in range(0, len(LINES), LINES_A_HEARING):
        span = slice(start, start + LINES_A_HEARING)
        heard = transcriber.transcribe(np.concatenate(takes[span]), 48000)
        counts.append(transcriber.word_errors(" ".join(LINES[span]), heard))
    errors, words = np.sum(counts, 0)
    assert words > 100  # so that a point is no less than a word
    print(f"{folder.name}: {errors} of {words} words wrong")
    return errors / words


@pytest.fixture(scope="module")
def unquantised(transcriber, tmp_path_factory):
    rate = word_error_rate(DEMO_FOLDER, transcriber, tmp_path_factory.mktemp("float32"))
    assert rate < 0.1
    return rate


@pytest.mark.parametrize("scheme", ["channel", "static"])
def test_within_a_point_of_float32(scheme, unquantised, transcriber, tmp_path):
    source = copy_of(DEMO_FOLDER, tmp_path)
    calibration_set = CalibrationSet(read_lines(CALIBRATION_TEXT)[:5], [read_voice(BUILT_IN_CLIPS[0])], max_patches=12)
    write_artifact(source, tmp_path / scheme, AnyLoadOptions(), calibration_set if scheme == "static" else None)
    shutil.rmtree(source)
    assert word_error_rate(tmp_path / scheme, transcriber, tmp_path) <= unquantised + 0.01


def test_8_bits_on_a_cpu_are_within_a_point_of_float32(unquantised, transcriber, tmp_path):
    assert word_error_rate(DEMO_FOLDER, transcriber, tmp_path, "int8") <= unquantised + 0.01
