"""Against the vectors, and against transformers' own classes."""

import numpy as np
import pytest
import torch

from tests.zonos2.rig import CASES, EXPECTED, forced, sampler_vectors, speak, take_of
from vox8.models.zonos2.frames import WINDOWS, Frames
from vox8.ops import sampling

GREEDY_RUNS = [(case, run) for case in CASES for run in ("greedy", "greedy_penalised")]


@pytest.mark.parametrize("case", CASES)
def test_prompts_experts_and_logits(runner, case):
    assert runner.prepare(take_of(case)).rows.tolist() == CASES[case]["prompt_rows"]
    logits, routes = forced(runner.executor.model, case)
    assert (logits - EXPECTED[f"{case}.logits"]).abs().max() < 1e-4
    assert [route.tolist() for route in routes] == [
        EXPECTED[f"{case}.layer{layer}.route_expert"].tolist() for layer in range(2, 6)
    ]


def test_greedy_runs_in_one_batch_draw_the_codes_and_stream_the_whole_decoding(runner, dac, monkeypatch):
    drawn, add = {}, Frames.add
    monkeypatch.setattr(Frames, "add", lambda self, row: (drawn.setdefault(self, []).append(row), add(self, row)))
    runs = [CASES[case][run] for case, run in GREEDY_RUNS]
    takes = [
        take_of(case, temperature=0, max_steps=4, repetition_penalty=CASES[case][run]["repetition_penalty"])
        for case, run in GREEDY_RUNS
    ]
    chunks, ends = speak(runner, takes)
    assert ends == ["done"] * 6
    for run, pieces in zip(runs, chunks, strict=True):
        count, rows = run["eos_frame"] or 55, run["delayed_codes"]  # 4 steps of 160 ms are 55 frames.
        assert rows[: count + 8] in drawn.values()
        codes = torch.tensor([[rows[frame + book][book] for frame in range(count)] for book in range(9)])
        whole = dac.decode(audio_codes=codes.clamp(max=1023)[None]).audio_values.flatten().numpy()
        assert len(pieces) > 1 or count < 30
        assert whole.std() > 0.02
        np.testing.assert_allclose(np.concatenate(pieces), whole, atol=1e-5)


@pytest.mark.parametrize("stopped", [True, False])
def test_windows_cover_a_take_of_any_length_with_context_on_both_sides(stopped):
    for count in range(260):
        frames, kept = Frames(999 if stopped else count + 8), []
        for step in range(999):
            row = [step - book for book in range(9)]  # Every code is its frame's number.
            if stopped and step - count == count % 9:
                row[count % 9] = 1024
            frames.add(row)
            for window in frames.windows():
                assert (window.frames == window.frames[0, 0] + np.arange(len(window.frames))[:, None]).all()
                assert len(window.frames) in WINDOWS or count < WINDOWS[0]
                assert window.kept.start >= 10 or window.frames[0, 0] == 0
                assert len(window.frames) - window.kept.stop >= 10 or window.frames[-1, 0] == count - 1
                kept += window.frames[window.kept, 0].tolist()
            if frames.finished:
                break
        assert kept == list(range(count))


def test_each_row_has_its_own_distribution():
    sampler, draws, wanted = sampler_vectors()
    got = sampling.distribution(sampler, draws)
    assert torch.equal(got > 0, wanted > 0)
    torch.testing.assert_close(got, wanted, atol=1e-6, rtol=1e-5)


def test_draws_follow_the_distribution():
    sampler, draws, wanted = sampler_vectors(200)
    sampler.chances[:, 60] = (torch.arange(600) // 3 / 200)[:, None]
    sampling.sample_codes(sampler, draws)
    seen = torch.zeros_like(wanted).scatter_add_(2, draws.codes.view(200, 3, 9).permute(1, 2, 0), torch.ones(3, 9, 200))
    assert not seen[wanted == 0].any()
    assert (seen / 200 - wanted).abs().max() < 1.01 / 200


def test_a_clip_is_encoded_as_librosa_and_transformers_encode_it(runner, ecapa):
    librosa = pytest.importorskip("librosa", reason="librosa is the reference for the mel spectrogram")
    samples = np.random.default_rng(0).uniform(-0.5, 0.5, 12_345).astype(np.float32)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(samples, 384, "reflect"), 1024)[::256]
    magnitudes = np.abs(np.fft.rfft(windows * np.hanning(1025)[:-1]))
    mel = np.log(np.maximum(magnitudes @ librosa.filters.mel(sr=24000, n_fft=1024, n_mels=128, fmax=12000).T, 1e-5))
    assert len(mel) == len(samples) // 256
    np.testing.assert_allclose(runner.encoder.spectrogram(torch.tensor(samples)), mel, atol=1e-3)
    (got,) = runner.encode_clip(samples).values()
    np.testing.assert_allclose(got, ecapa(torch.tensor(mel).float()[None])[0], atol=1e-5)
