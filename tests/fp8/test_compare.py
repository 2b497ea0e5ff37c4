import re
from dataclasses import replace
from io import BytesIO
from pathlib import Path
from types import SimpleNamespace

import av
import numpy as np
import pytest
import torch
from playwright.sync_api import expect

from tests.browser import chromium, needs_chromium
from tests.fp8.models import runner_of, write_adapter
from vox8.cli import main
from vox8.errors import LoadError
from vox8.eval.candidate import Candidate, CandidateRun, Generated, Utterance
from vox8.eval.comparison import Comparison, Heard, Row, conclude, hear
from vox8.eval.page import render, spectrogram
from vox8.eval.speaker_model import SpeakerModel
from vox8.models.interface import SegmentRequest

MARKUP = '</script><img src=x onerror="window.ran=1"> & {{ 7 * 7 }}'


def tone(hertz, seconds=0.5):
    return (np.sin(2 * np.pi * hertz * np.arange(int(48000 * seconds)) / 48000) / 2).astype(np.float32)


def write_speaker_model(folder, kind="WavLMForXVector"):
    import transformers

    torch.manual_seed(0)
    widths = {"hidden_size": 16, "intermediate_size": 16, "conv_dim": [8] * 7, "tdnn_dim": [16] * 5}
    config = transformers.WavLMConfig(num_hidden_layers=1, num_attention_heads=2, initializer_range=0.5, **widths)
    getattr(transformers, kind)(config).save_pretrained(folder)
    transformers.Wav2Vec2FeatureExtractor().save_pretrained(folder)
    return str(folder)


def test_the_command_tells_a_sound_model_from_a_scrambled_one(tmp_path, capsys):
    torch.manual_seed(0)
    module = "feat_decoder.estimator.out_proj"
    halves = {f"{module}.lora_A": torch.randn(4, 256), f"{module}.lora_B": torch.randn(64, 4) / 8}
    (tmp_path / "lines.txt").write_text("Good morning world.\n")
    words = [
        *("compare", "demo", "demo", "--b-option", f"lora={write_adapter(tmp_path / 'noise', halves)}"),
        *("--text", tmp_path / "lines.txt", "--seeds", 2, "--max-steps", 14, "--device", "cpu"),
        *("--speaker-model", write_speaker_model(tmp_path / "speaker"), "-o", tmp_path / "page.html"),
    ]
    assert main([str(word) for word in words]) == 0
    conclusion, *printed = capsys.readouterr().out.splitlines()
    table = {line[:32].strip(): line[32:] for line in printed}
    assert conclusion.startswith("A gets fewer words wrong")
    assert re.fullmatch(r"\S+% \* +\S+%", table["Word error rate"])
    assert "*" not in table["Path"] + table["Teacher-forced error of B"] + table["GPU memory, peak"]

    def figures(measure):
        return [float(figure) for figure in re.findall(r"-?[0-9.]+", table[measure])]

    sound, scrambled = figures("Word error rate")
    assert sound < 20 and scrambled > 80
    assert len(figures("by seed")) == 4
    assert figures("Teacher-forced error of B")[0] > 100
    assert figures("Speaker similarity of A and B")[0] < figures("of one side's seeds")[0] <= 1
    assert all(figure > 0 for measure in ("Speed, one stream", "Host memory, peak") for figure in figures(measure))
    page = (tmp_path / "page.html").read_text(encoding="utf-8")
    assert page.count("data:audio/flac") == page.count("data:image/png") == 4
    assert page.index(conclusion) < page.index("<table>")


@pytest.mark.parametrize(
    ("errors", "seconds", "words"),
    [
        (([1, 1], [1, 1]), (1, 1.05), "A and B get the same share of words wrong (10.0%), and their speeds are about"),
        (([5, 6], [0, 1]), (1, 2), "B gets fewer words wrong (5.0% against 55.0%), by more than the spread between"),
        (([0, 3], [2, 2]), (3, 1), "Neither gets clearly fewer words wrong (A 15.0%, B 20.0%), and B is 3.0 times as"),
        (([0], [1]), (1, 2), "one seed cannot tell that from chance, and A is 2.0 times as fast."),
        (([0], [10]), (1, 0), "Every take of B failed."),
    ],
)
def test_the_conclusion_claims_only_what_the_figures_show(errors, seconds, words):
    lines = [Utterance("ten words", seed) for seed in range(len(errors[0]))]
    takes = [[Generated(tone(200), 0, each, "" if each else "failed")] * len(lines) for each in seconds]
    runs = [CandidateRun(None, 48000, 0, 0, None, side, None) for side in takes]
    assert words in conclude(lines, runs, [[Heard("", count, 10) for count in side] for side in errors])


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--a-option", "quantization"], "not NAME=VALUE"),
        (["--b-option", "quantisation=fp8"], "did you mean quantization"),
        (["--b-option", "slots=0"], "option slots"),
        (["--b-option", "seed=1"], "cannot be set for one side"),
        (["--seeds", "0"], "0 seeds"),
        (["--language", "Klingon"], "does not know the language"),
        (["-o", "no/such/folder/page.html"], "cannot write"),
    ],
)
def test_mistakes_are_named_before_a_model_loads(flags, message, capsys, tmp_path):
    assert main(["compare", str(tmp_path), str(tmp_path), *flags]) == 2
    assert message in capsys.readouterr().err


def test_teacher_forcing_follows_the_teacher():
    runner, take = runner_of("demo"), SegmentRequest("Hello.", 1, style="a man")
    free = runner.trace(take)
    assert free.stops.tolist() == [False] * (len(free.stops) - 1) + [True]
    assert (runner.trace(take, free).patches == free.patches).all()
    misled = runner.trace(take, free._replace(patches=free.patches[::-1].copy())).patches
    assert (misled[0] == free.patches[0]).all()
    assert (misled[1] != free.patches[1]).any()


def test_a_failed_take_loses_every_word_and_chinese_counts_by_character(transcriber):
    failed = Generated(np.zeros(0, np.float32), 0, 0, "it never stopped")
    assert hear(transcriber, "Good morning world.", failed, 48000, "en") == ("(it never stopped)", 3, 3)
    near = SimpleNamespace(transcribe=lambda *_: "今天天气很冷", word_errors=transcriber.word_errors)
    assert hear(near, "今天天气很好。", Generated(tone(200), 0, 0), 48000, "zh")[1:] == (1, 6)


def test_the_speaker_model_takes_short_audio_and_must_have_a_trained_head(tmp_path):
    speakers = SpeakerModel(write_speaker_model(tmp_path / "speaker"))
    low, again, high = (speakers.embed(tone(hertz, 0.1), 48000) for hertz in (100, 100, 3000))
    assert low @ again == pytest.approx(1, abs=1e-5)
    assert low @ high < 0.999
    with pytest.raises(LoadError, match="not trained to tell speakers apart"):
        SpeakerModel(write_speaker_model(tmp_path / "headless", "WavLMModel"))
    with pytest.raises(LoadError, match="cannot load the speaker model"):
        SpeakerModel(str(tmp_path))


def test_a_tone_shows_at_its_height_in_the_spectrogram():
    with av.open(BytesIO(spectrogram(tone(6040), 48000))) as picture:
        pixels = next(picture.decode(video=0)).to_ndarray(format="rgb24")
    assert pixels.shape == (256, 51, 3)
    assert pixels[:, 25].sum(1).argmax() == 255 - int(256 * 6040 / 24000)


@needs_chromium
def test_the_listening_test_is_blind_counterbalanced_and_counted(tmp_path):
    def side(hertz, last):
        return CandidateRun(
            None, 48000, 0, 0, None, [*(Generated(tone(hertz + n), 0, 0) for n in range(8)), last], None
        )

    runs = side(200, Generated(tone(100), 0, 0)), side(400, Generated(np.zeros(0, np.float32), 0, 0, "failed"))
    sides, lines = (
        (Candidate("A: one", Path(), {}), Candidate(MARKUP, Path(), {})),
        [Utterance(MARKUP, seed) for seed in range(9)],
    )
    heard = [[Heard(MARKUP, 0, 1)] * 9] * 2
    path = tmp_path / "page.html"
    comparison = Comparison(sides, lines, runs, heard, [Row("Load", ("2", "1"), better=1)], "B loads sooner.")
    path.write_text(render(comparison), encoding="utf-8")

    with chromium("--autoplay-policy=no-user-gesture-required") as browser:
        page, fetched = browser.new_page(), []
        page.on("request", lambda request: fetched.append(request.url))
        page.goto(path.as_uri())
        of_b = page.eval_on_selector_all("figure:last-child audio", "players => players.map(player => player.src)")
        places, offered = [], set()
        for trial in range(8):
            expect(page.locator("#count")).to_have_text(f"Pair {trial + 1} of 8")
            expect(page.locator("#words")).to_have_text(MARKUP)
            expect(page.locator("figure").first).to_be_hidden()
            sources = []
            for player in ("#first", "#second"):
                expect(page.get_by_text("No difference")).to_be_disabled()
                sources.append(page.eval_on_selector(player, "async player => (await player.play(), player.src)"))
            offered.update(sources)
            places.append([source in of_b for source in sources].index(True))
            page.click(f"button[data-choice='{places[-1] if trial else 'same'}']")
        assert (sum(places), len(offered)) == (4, 16)
        outcome = "A was better in 0, B in 7, and neither in 1. You prefer B (sign test, p = 0.016)."
        expect(page.locator("#outcome")).to_have_text(outcome)
        expect(page.locator("figure img").first).to_have_js_property("naturalHeight", 256)
        assert page.evaluate("window.ran") is None
        assert [url for url in fetched if not url.startswith("data:")] == [path.as_uri()]
        expect(page.locator("td.better")).to_have_text("1 ✓")

        for count, choices, verdict in (
            (3, "000", "That is too few pairs"),
            (8, "00======", "You chose a side in too few pairs"),
            (8, "========", "That shows no preference"),
        ):
            path.write_text(render(replace(comparison, lines=lines[:count])), encoding="utf-8")
            page.reload()
            for choice in choices:
                for player in ("#first", "#second"):
                    page.eval_on_selector(player, "player => player.play()")
                page.click(f"button[data-choice='{choice.replace('=', 'same')}']")
            expect(page.locator("#outcome")).to_contain_text(verdict)
