from dataclasses import replace

import pytest
import torch

from vox8.models.voxcpm2 import selfcheck
from vox8.models.voxcpm2.steps import Steps
from vox8.nn.tuning import Disagreement
from vox8.ops.plain import Ops


class ScrambledHeads(Ops):
    def cached_attention(self, qkv, *rest):
        return super().cached_attention(qkv.flip(-1), *rest)


class WrongOnlyFarIn(Ops):
    def cached_attention(self, qkv, heads, cache, rows):
        attended = super().cached_attention(qkv, heads, cache, rows)
        return attended.flip(-1) if rows.one_per_sequence and rows.positions.max() > 128 else attended


class WrongOnlyInABatch(Ops):
    def guided_step(self, latents, velocity, *rest):
        super().guided_step(latents, velocity * len(latents), *rest)


class NotFinite(Ops):
    def flow_rows(self, *arguments):
        return super().flow_rows(*arguments) * torch.nan


class Racing(Ops):
    def flow_rows(self, *arguments):
        return (rows := super().flow_rows(*arguments)) + 1e-4 * torch.randn_like(rows)


def check(runner, ops):
    model = runner.steps.model
    tuned, plain = Steps(replace(model, ops=ops), 2, selfcheck.CONTEXT, 3), Steps(model, 1, selfcheck.CONTEXT, 3)
    selfcheck.check(tuned, plain, runner.prompts, 3)


@pytest.mark.parametrize(
    ("ops", "stage"),
    [
        (ScrambledHeads, "reading 32 positions"),
        (WrongOnlyFarIn, "the LMs after 191 positions"),
        (WrongOnlyInABatch, "the solver at 2 streams"),
        (NotFinite, "the solver at 1 streams"),
        (Racing, "does not repeat"),
    ],
)
def test_wrong_ops_are_caught_and_the_stage_is_named(runner, ops, stage):
    with pytest.raises(Disagreement, match=stage):
        check(runner, ops(torch.float32))


def test_rounding_alone_passes(runner):
    assert check(runner, Ops(torch.bfloat16)) is None
