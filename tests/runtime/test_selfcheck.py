from dataclasses import replace

import pytest
import torch

from vox8.models.registry import AnyLoadOptions, AnySpeechOptions, load_runner
from vox8.models.voxcpm2 import load, selfcheck
from vox8.models.voxcpm2.executor import Executor
from vox8.ops.operands import FP8, FP8_MAX
from vox8.ops.plain import Ops
from vox8.runtime.tolerance import KernelMismatch, require_close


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
        return (rows := super().flow_rows(*arguments)) * (1 + 1e-4 * torch.randn_like(rows))


class FirstSlotsConditions(Ops):
    def flow_rows(self, context, slots, *rest):
        return super().flow_rows(context, slots * 0, *rest)


class NoGuidance(Ops):
    def guided_step(self, latents, velocity, guidance, *rest):
        super().guided_step(latents, velocity, torch.ones_like(guidance), *rest)


class NoZeroStar(Ops):
    def guided_step(self, latents, velocity, guidance, sizes, cursors, last):
        guided, free = velocity.unbind(1)
        moved = free + guidance[:, None] * (guided - free)
        latents -= (sizes[cursors, :1] * moved + sizes[cursors, 1:] * last.nan_to_num()).view_as(latents)
        last.copy_(moved)
        cursors += sizes[cursors, 0] != 0


class NoisyAudio(Ops):
    def convolve(self, x, conv, past, future):
        y = super().convolve(x, conv, past, future)
        noise = torch.randn(y.shape[1:], generator=torch.Generator().manual_seed(0))
        return y + 0.2 * y.std(1, keepdim=True) * noise if conv.summed else y


def scaling(module, factor):
    class Scaled(Ops):
        def linear(self, x, linear):
            return super().linear(x, linear) * (factor if linear.modules == (module,) else 1)

    return Scaled


class RoundsTheDitsInputs(Ops):
    """As the kernels do on a GPU with FP8 arithmetic."""

    def linear(self, x, linear):
        if linear.fp8_input:
            scale = x.abs().amax(-1, keepdim=True).float().clamp_min(1e-20) / FP8_MAX
            x = ((x / scale).to(FP8).float() * scale).to(x.dtype)
        return super().linear(x, linear)


def check(runner, ops):
    model = runner.executor.model
    selfcheck.check(Executor(replace(model, ops=ops), 2, 192, 3), model, runner.prompts, 3)


@pytest.mark.parametrize(
    ("ops", "stage"),
    [
        (ScrambledHeads, "a prefill of 32 positions"),
        (WrongOnlyFarIn, "after 191 positions"),
        (WrongOnlyInABatch, "the solver at 2 streams"),
        (NotFinite, "the solver at 1 streams"),
        (Racing, "does not repeat"),
        (scaling("stop_proj", torch.nan), "the stop margin"),
        (scaling("stop_proj", 0), "the stop margin"),
        (FirstSlotsConditions, "the solver|the DiT's input"),
        (NoGuidance, "the solver|guidance"),
        (NoZeroStar, "the solver|guidance"),
        (scaling("feat_decoder.estimator.out_proj", 1.25), "the solver"),
        (scaling("feat_decoder.estimator.out_proj", 1.15), "the scale of the solver"),
        (NoisyAudio, "the vocoder at 1 streams"),
    ],
)
def test_wrong_ops_are_caught_and_the_stage_is_named(runner, ops, stage):
    with pytest.raises(KernelMismatch, match=stage):
        check(runner, ops(torch.float32))


def test_rounding_alone_passes_with_room(caplog):
    runner = load_runner("demo", AnyLoadOptions(device="cpu", slots=1, quantization="fp8"), AnySpeechOptions())
    with caplog.at_level("DEBUG", "vox8"):
        check(runner, RoundsTheDitsInputs(torch.bfloat16))
    shares = [error / tolerance for _, error, tolerance in (record.args for record in caplog.records)]
    assert 0.05 < max(shares) < 0.6


def test_an_outlier_channel_does_not_hide_the_others():
    wanted = torch.randn(3, 1024, generator=torch.Generator().manual_seed(0)).index_fill(1, torch.tensor(7), 8576)
    assert require_close("rounding", wanted.bfloat16(), wanted, 0.01) > 0
    with pytest.raises(KernelMismatch):
        require_close("zeros", wanted * (wanted == 8576), wanted, 0.3)


def test_the_fallback_has_a_float32_vocoder(monkeypatch):
    monkeypatch.setattr(load, "has_bfloat16", lambda _: True)
    monkeypatch.setattr(torch.backends.mkldnn, "is_available", lambda: False)
    options = AnyLoadOptions(device="cpu", slots=1, quantization="none")
    assert load.choose_precision(torch.device("cpu"), options).vocoder_dtype == torch.float16
    runner = load_runner("demo", options, AnySpeechOptions())
    assert runner.executor.model.vocoder.decoder.stages[0].project.weight.dtype == torch.float32
    assert runner.executor.state.vocoder_history.dtype == torch.float32
