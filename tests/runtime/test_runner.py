from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.runtime.driving import TRANSCRIPT, speak
from vox8.errors import InvalidInput
from vox8.models.interface import SegmentRequest
from vox8.models.registry import AnySpeechOptions
from vox8.runtime.snapshot import SnapshotPool

PCM16_STEP = 2**-15
SHORT = AnySpeechOptions(max_steps=5)


def test_batched_equals_alone_whatever_the_neighbours_ask_for(runner, clip):
    takes = [
        SegmentRequest("Hello world.", 1),
        SegmentRequest("Thank you.", 2, AnySpeechOptions(cfg_value=1.5, inference_timesteps=4), clip=clip),
        SegmentRequest(
            "Good evening.", 3, AnySpeechOptions(temperature=0.7), clip=clip, mode="both", transcript=TRANSCRIPT
        ),
        SegmentRequest("Coffee.", 4, AnySpeechOptions(inference_timesteps=12, max_steps=3), style="a man"),
    ]
    for take, (together, end) in zip(takes, speak(runner, takes, arrivals=[0, 2, 2, 5]), strict=True):
        [(alone, _)] = speak(runner, [take])  # in a slot that another take has used
        assert end == "done"
        np.testing.assert_allclose(together, alone, atol=PCM16_STEP, rtol=0)


def test_a_prompt_read_over_several_steps_gives_the_same_audio(runner, clip, monkeypatch):
    take = SegmentRequest("Hello.", 1, SHORT, clip=clip, mode="both", transcript=TRANSCRIPT)
    [(at_once, _)] = speak(runner, [take])
    monkeypatch.setattr(runner.executor, "prefill_rows", 16)
    np.testing.assert_allclose(speak(runner, [take])[0][0], at_once, atol=PCM16_STEP, rtol=0)


def test_a_long_prompt_does_not_hold_up_a_speaking_slot(runner, clip, monkeypatch):
    monkeypatch.setattr(runner.executor, "prefill_rows", 16)
    runner.start(0, runner.prepare(SegmentRequest("Hello world.", 1)))
    runner.start(1, runner.prepare(SegmentRequest("Hello world.", 1, clip=clip, mode="both", transcript=TRANSCRIPT)))
    speaking, reading = runner.step([0, 1])()
    assert (len(speaking.samples), len(reading.samples)) == (7680, 0)
    runner.release(0)
    runner.release(1)


@pytest.mark.parametrize("on_host", [False, True])
def test_a_parked_segment_goes_on_in_another_slot_as_it_would_have(runner, clip, monkeypatch, on_host):
    monkeypatch.setattr(runner.executor, "prefill_rows", 16)  # so that it is parked in its prefill too
    monkeypatch.setattr(runner, "_snapshots", SnapshotPool(0 if on_host else 1 << 30))
    take = SegmentRequest("Hello.", 1, SHORT, clip=clip, mode="both", transcript=TRANSCRIPT)
    runner.start(slot := 0, runner.prepare(take))
    outputs = []
    while not (outputs and outputs[-1].end):
        parked = runner.park(slot)
        for tensor in runner.executor.state:
            tensor.fill_(7)
        runner.resume(slot := 1 - slot, parked)
        outputs += runner.step([slot])()
    runner.release(slot)
    assert np.array_equal(np.concatenate([output.samples for output in outputs]), speak(runner, [take])[0][0])


@pytest.mark.parametrize("mode", ["reference", "continuation", "both"])
def test_a_cached_voice_skips_its_clip_and_gives_the_same_audio(runner, clip, monkeypatch, mode):
    clip = {name: array.copy() for name, array in clip.items()}  # a voice that the cache has not seen
    take = SegmentRequest("Hello.", 1, SHORT, clip=clip, mode=mode, transcript=TRANSCRIPT)
    [(cold, _)] = speak(runner, [take])
    speak(runner, [SegmentRequest("Thank you.", 2, SHORT)])
    for graph in (runner.executor.embed, runner.executor.warm_up):
        monkeypatch.setattr(graph, "function", pytest.fail)
    assert np.array_equal(speak(runner, [take], first_slot=1)[0][0], cold)


@pytest.mark.parametrize("solver", ["euler", "multistep"])
def test_extra_solver_steps_cost_a_neighbour_nothing_and_give_the_same_audio(runner, monkeypatch, solver):
    heavy = SegmentRequest("Hello.", 1, AnySpeechOptions(max_steps=2, inference_timesteps=30, solver=solver))
    [(alone, _)] = speak(runner, [heavy])
    moves, decode_step = [], runner.executor.decode_step
    monkeypatch.setattr(runner.executor, "decode_step", lambda rows, n: moves.append(n) or decode_step(rows, n))
    neighbour = SegmentRequest("Good morning, thank you.", 2, AnySpeechOptions(max_steps=8))
    np.testing.assert_allclose(speak(runner, [heavy, neighbour])[0][0], alone, atol=PCM16_STEP, rtol=0)
    assert moves == [9] * 8


def test_the_multistep_solver_beats_euler_on_a_smooth_flow_with_fewer_steps(runner):
    """On dx/dt = x, whose solution is known."""

    def error(solver, steps):
        schedule, ops = runner.executor.model.schedule, runner.executor.model.ops
        run, latents, last = schedule.runs[solver, steps], torch.ones(1, 1, 8), torch.zeros(1, 8)
        cursors = torch.tensor([run.start])
        for _ in run:
            ops.guided_step(latents, latents.repeat(1, 2, 1), torch.ones(1), schedule.sizes, cursors, last)
        return abs(float(latents.mean() - (-schedule.sizes[run.start : run.stop].sum()).exp()))

    assert error("multistep", 8) < error("euler", 10) / 3


def test_the_solver_option_acts(runner):
    takes = [SegmentRequest("Hello.", 1, SHORT.updated({"solver": solver})) for solver in ("euler", "multistep")]
    (euler, _), (multistep, _) = speak(runner, takes)
    assert not np.allclose(euler[:7680], multistep[:7680], atol=PCM16_STEP)


def test_padding_rows_change_nothing(runner, clip, monkeypatch):
    takes = [SegmentRequest("Hello.", 1, SHORT, clip=clip), SegmentRequest("Thank you.", 2, SHORT)]
    exact = speak(runner, takes, first_slot=2)
    for sized in (runner.executor.decode_graph, runner.executor.prefill_graph, runner.executor.embed):
        monkeypatch.setattr(sized, "bucket_for", lambda rows: rows + 2)
    for (padded, _), (wanted, _) in zip(speak(runner, takes, first_slot=2), exact, strict=True):
        np.testing.assert_allclose(padded, wanted, atol=PCM16_STEP, rtol=0)


def test_vocoding_patch_by_patch_equals_all_at_once(runner, clip):
    model = runner.executor.model
    latents, history = torch.from_numpy(clip["reference"][:6]).view(1, -1, 64), model.vocoder.decoder.new_history(1)
    whole, _ = model.vocoder.decode(model.ops, latents, history)
    for patch, wanted in zip(latents.chunk(6, 1), whole.chunk(6, 1), strict=True):
        samples, history = model.vocoder.decode(model.ops, patch, history)
        np.testing.assert_allclose(samples, wanted, atol=PCM16_STEP, rtol=0)


@pytest.mark.parametrize("change", [{"cfg_value": 3}, {"temperature": 0.5}, {"inference_timesteps": 5}, {}])
def test_the_seed_repeats_a_take_and_each_option_changes_it(runner, change):
    take = SegmentRequest("Hello.", 5, SHORT)
    [(first, _)], [(second, _)] = speak(runner, [take]), speak(runner, [replace(take, options=SHORT.updated(change))])
    assert np.array_equal(first, second) == (not change)


def test_a_take_that_never_stops_is_a_runaway_unless_the_caller_cut_it(runner):
    weights = runner.executor.model.weights.stop_direction
    kept = weights.clone()
    weights.zero_()
    try:
        options = AnySpeechOptions(retry_badcase_ratio_threshold=1, inference_timesteps=2)
        takes = [SegmentRequest("Hello", 1, options.updated({"max_steps": limit})) for limit in (None, 200, 3)]
        outcomes = [(len(audio) // 7680, end) for audio, end in speak(runner, takes)]
    finally:
        weights.copy_(kept)
    assert outcomes == [(11, "runaway"), (11, "runaway"), (3, "done")]


@pytest.mark.parametrize(
    ("take", "message"),
    [
        (SegmentRequest("hello " * 1300, 0), "of 1536 positions"),
        (SegmentRequest("a\ud800", 0), "not valid Unicode"),
        (SegmentRequest("Hello.", 0, clip={"speaker": np.zeros(192, np.float32)}), "not encoded by a VoxCPM2 model"),
    ],
)
def test_bad_takes_are_refused_before_they_get_a_slot(runner, take, message):
    with pytest.raises(InvalidInput, match=message):
        runner.prepare(take)
