from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.zonos2.rig import VECTORS, forced, model_of, speak, take_of
from vox8.errors import InvalidInput
from vox8.models.zonos2 import selfcheck
from vox8.models.zonos2.executor import Executor
from vox8.ops.moe import MoeOps
from vox8.runtime.tolerance import KernelMismatch


@pytest.fixture
def runner(runners):
    return runners["native"]


def test_a_seed_gives_one_take_whatever_shares_the_batch(runner):
    takes = [take_of("clone", 1, max_steps=1), take_of("clone", 2, max_steps=1), take_of("plain", top_k=3, max_steps=1)]
    together = [np.concatenate(chunks) for chunks in speak(runner, takes)[0]]
    alone = np.concatenate(speak(runner, takes[1:2])[0][0])
    np.testing.assert_allclose(alone, together[1], atol=1e-5)
    assert np.abs(together[0] - together[1]).max() > 0.01


def test_a_prompt_longer_than_one_batch_of_positions_is_read_in_pieces(runner, monkeypatch):
    take = take_of("clone", max_steps=1)
    whole = speak(runner, [take])[0][0]
    monkeypatch.setattr(runner.executor, "prefill_rows", 13)
    for chunks in speak(runner, [take, take])[0]:
        np.testing.assert_allclose(np.concatenate(chunks), np.concatenate(whole), atol=1e-5)


def test_a_take_that_fills_its_slot_is_a_runaway_and_a_longer_text_is_refused(runner, monkeypatch):
    take = replace(take_of("plain", temperature=0, repetition_penalty=1), text="Hi")
    prepare = runner.prepare
    monkeypatch.setattr(runner, "prepare", lambda take: prepare(take)._replace(limit=12))
    chunks, ends = speak(runner, [take])
    assert (sum(map(len, chunks[0])), ends) == (4 * 512, ["runaway"])
    assert len(prepare(take_of("plain")).rows) + prepare(take_of("plain")).limit == 512
    with pytest.raises(InvalidInput, match="a slot holds 512"):
        prepare(replace(take, text="word " * 30))


def test_logits_that_are_not_numbers_spoil_only_their_own_take(runner):
    good = take_of("clone", max_steps=1)
    bad = replace(good, clip={name: vector * np.nan for name, vector in good.clip.items()})
    for slot, take in enumerate([good, bad]):
        runner.start(slot, runner.prepare(take))
    fine, spoilt = runner.step([0, 1])()
    runner.release(0), runner.release(1)
    assert not len(fine.samples) and np.isnan(spoilt.samples).all() and len(spoilt.samples)
    assert all(np.isfinite(np.concatenate(chunks)).all() for chunks in speak(runner, [good, good])[0])


@pytest.mark.parametrize("quantization", ["auto", "none"])
def test_a_cache_of_experts_gives_the_very_same_logits_and_keeps_the_busy_ones(quantization):
    path = VECTORS / "model.safetensors"
    cached = model_of(path, quantization=quantization, expert_cache=16)
    assert torch.equal(forced(cached, "clone")[0], forced(model_of(path, quantization=quantization), "clone")[0])
    cache = cached.expert_cache
    assert cache.fetches > 16
    for turn in range(40):  # One expert a layer is busy, and the others pass through.
        for layer in range(4):
            cache.holding(layer, torch.tensor([[0, 1 + turn % 7]]))
    fetches = cache.fetches
    for layer in range(4):
        cache.holding(layer, torch.tensor([[0]]))
    assert cache.fetches == fetches


class WrongExperts(MoeOps):
    def mix(self, x, route, experts):
        return super().mix(x, route._replace(chosen=(route.chosen + (len(x) == 2)) % experts.total), experts)


class WrongRouter(MoeOps):
    def choose(self, merits, chosen):
        super().choose(merits.roll(1, 1), chosen)


class WrongSampler(MoeOps):
    def sample(self, raw, sampler, rows):
        super().sample(raw, sampler._replace(penalised_ids=0), rows)


class FirstSlotsCodes(MoeOps):
    def embed_latest(self, tables, sampler, slots, extra):
        return super().embed_latest(tables, sampler, slots * 0, extra)


class FirstSlotsCache(MoeOps):
    def cached_attention(self, qkvg, heads, cache, rows, norm=None):
        starts = rows.starts * (not rows.one_per_sequence)
        return super().cached_attention(qkvg, heads, cache, rows._replace(starts=starts), norm)


def with_logits(change):
    class Changed(MoeOps):
        def sample(self, raw, sampler, rows):
            super().sample(change(raw.view(-1, 9, 1026)), sampler, rows)

    return Changed


def test_the_check_finds_noise_in_the_audio(runner):
    codec = runner.executor.codec

    def noisy(latents):
        return (audio := codec.decoder(latents)) + 0.1 * audio.std() * torch.randn_like(audio)

    with pytest.raises(KernelMismatch, match="decoding 24 frames"):
        selfcheck.check(Executor(runner.executor.model, codec._replace(decoder=noisy), 1, 40, padded=True), codec)


@pytest.mark.parametrize(
    ("ops", "complaint"),
    [
        (WrongExperts, "a step of 2 streams"),
        (WrongRouter, "router"),
        (WrongSampler, "sampler"),
        (FirstSlotsCodes, "a step of 2 streams"),
        (FirstSlotsCache, "a step of 2 streams"),
        (with_logits(lambda raw: raw * 1.1), "the scale of a step"),
        (with_logits(lambda raw: raw.index_fill(2, torch.tensor(1024), 0)), "the stop logits"),
        (with_logits(lambda raw: raw.index_fill(2, torch.tensor(1024), torch.nan)), "sampler|a step"),
    ],
)
def test_the_check_of_a_tuned_path_finds_a_wrong_op(runner, ops, complaint):
    model, codec = runner.executor.model, runner.executor.codec
    with pytest.raises(KernelMismatch, match=complaint):
        selfcheck.check(Executor(replace(model, ops=ops(torch.float32)), codec, 3, 40, padded=True), codec)


def test_the_check_passes_a_right_path_with_more_slots_than_it_has_prompts(runner, monkeypatch):
    monkeypatch.setattr(selfcheck, "_DISTINCT_PROMPTS", 2)
    executor = Executor(runner.executor.model, runner.executor.codec, 5, 40, padded=True)
    assert max(selfcheck.check_backbone(executor, 30)) < 1e-4


def test_a_parked_segment_goes_on_in_another_slot_as_it_would_have(runner):
    take, executor = take_of("full", 3, max_steps=1), runner.executor
    audio = []
    for parks in (False, True):
        runner.start(slot := 0, runner.prepare(take))
        outputs = []
        while not (outputs and outputs[-1].end):
            if parks:
                parked = runner.park(slot)
                for view in executor.slot_views(slot, executor.context):
                    view.zero_()
                runner.resume(slot := 1 - slot, parked)
            outputs += runner.step([slot])()
        for view in executor.slot_views(slot, executor.context):
            view.zero_()
        runner.release(slot)
        audio.append(np.concatenate([output.samples for output in outputs]))
    assert len(audio[0])
    assert np.array_equal(*audio)
