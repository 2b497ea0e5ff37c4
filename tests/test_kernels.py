"""The kernels with no GPU: run in Triton's interpreter, and compiled for each generation of card."""

import json
import os
import subprocess
import sys

import pytest

from benchmarks.full_size import write_random_model

# The most that one program may use, from NVIDIA's table of compute capabilities.
SHARED_MEMORY = {86: 99 * 1024, 89: 99 * 1024, 90: 227 * 1024, 120: 99 * 1024}


def run_python(*arguments, **environment):
    done = subprocess.run(
        [sys.executable, "-m", *arguments], capture_output=True, text=True, env=os.environ | environment
    )
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout


def test_each_kernel_matches_its_plain_op_in_the_interpreter():
    """In a process of its own, because Triton chooses between compiling and interpreting as it is imported."""
    assert " passed" in run_python("pytest", "-q", "tests/kernels", TRITON_INTERPRET="1")


def test_a_placed_launch_differs_from_tritons_own_only_in_its_shared_memory():
    usual, placed, again, attributes = json.loads(run_python("tests.launch_recorder"))
    assert again == placed
    assert usual["metadata"][2] < placed["metadata"][2] == 57 * 1024
    placed["metadata"][2] = usual["metadata"][2]
    assert placed == usual
    assert attributes == [[77, 8, SHARED_MEMORY[90]], [77, 9, 100]]


@pytest.fixture(scope="module")
def full_width_model(tmp_path_factory):
    return write_random_model(tmp_path_factory.mktemp("model"), layers=2)


@pytest.mark.parametrize("capability", SHARED_MEMORY)
def test_each_kernel_compiles_and_fits(full_width_model, capability):
    printed = run_python("tests.kernel_compiler", full_width_model, str(capability), "32")
    kernels, shared, widened = map(int, printed.split())
    assert not widened
    assert kernels > 50
    assert shared <= SHARED_MEMORY[capability]
