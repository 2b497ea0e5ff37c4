"""Artifacts of format version 1, which every later release must open. Never write these files again.

They hold `models.write_tiny`'s random weights. patches.npz is `forced_patches` of each, from the release that wrote it.
"""

from pathlib import Path

import numpy as np
import pytest

from tests.compare import relative_error
from tests.fp8.models import forced_patches, runner_of
from vox8.engine.engine import Engine
from vox8.models.voxcpm2.validate import validate

KEPT = Path(__file__).with_name("format-1")


# A static scale turns another CPU's last bit into a whole E4M3 step now and then.
@pytest.mark.parametrize(("scheme", "tolerance"), [("channel", 1e-4), ("static", 2e-3)])
def test_it_validates_and_computes_what_it_did(scheme, tolerance):
    policy = validate(KEPT / scheme).policy
    assert (policy.format_version, policy.scheme) == (1, scheme)
    assert relative_error(forced_patches(runner_of(KEPT / scheme)), np.load(KEPT / "patches.npz")[scheme]) < tolerance
    with Engine(KEPT / scheme, device="cpu") as engine:
        samples = engine.say("Hello.", voice="random", seed=1, max_steps=2).samples()
    assert len(samples) == 2 * 7680
    assert np.abs(samples).max() > 0
