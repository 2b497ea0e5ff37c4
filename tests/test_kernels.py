"""The kernels with no GPU: run in Triton's interpreter, and compiled for each generation of card."""

import json
import os
import subprocess
import sys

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
    printed = run_python("pytest", "-q", "-p", "tests.quick_interpreter", "tests/kernels", TRITON_INTERPRET="1")
    assert " passed" in printed


def test_a_placed_launch_differs_from_tritons_own_only_in_its_shared_memory():
    usual, placed, again, attributes = json.loads(run_python("tests.launch_recorder"))
    assert again == placed
    assert usual["metadata"][2] < placed["metadata"][2] == 57 * 1024
    placed["metadata"][2] = usual["metadata"][2]
    assert placed == usual
    assert attributes == [[77, 8, SHARED_MEMORY[90]], [77, 9, 100]]


def test_each_kernel_compiles_and_fits(tmp_path):
    """One process serves every card, as reading the model takes longer than compiling from Triton's cache."""
    model = write_random_model(tmp_path, layers=2)
    # Without huge pages, a quarter of the time goes to page faults.
    printed = run_python("tests.kernel_compiler", model, "32", *map(str, SHARED_MEMORY), THP_MEM_ALLOC_ENABLE="1")
    for (capability, most_shared), line in zip(SHARED_MEMORY.items(), printed.splitlines(), strict=True):
        kernels, shared, widened = map(int, line.split())
        assert not widened, capability
        assert kernels > 50, capability
        assert shared <= most_shared, capability
