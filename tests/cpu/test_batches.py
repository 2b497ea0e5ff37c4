"""The runner's equalities, on 8-bit weights, where a difference in one last bit would grow into another take."""

import pytest

from tests.fp8.models import runner_of
from tests.runtime.driving import demo_clip
from tests.runtime.test_runner import (  # noqa: F401
    test_a_cached_voice_skips_its_clip_and_gives_the_same_audio,
    test_a_prompt_read_over_several_steps_gives_the_same_audio,
    test_batched_equals_alone_whatever_the_neighbours_ask_for,
    test_padding_rows_change_nothing,
    test_vocoding_patch_by_patch_equals_all_at_once,
)


@pytest.fixture(scope="module")
def runner():
    runner = runner_of("demo", slots=4, quantization="auto")
    assert runner.info.path.startswith("8-bit weights")
    return runner


@pytest.fixture(scope="module")
def clip(runner):
    return runner.encode_clip(demo_clip("woman"))
