"""Books in the demo model's words, heard by Whisper."""

import os
import random
import subprocess
import sys
import time
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

from benchmarks.work import sentences
from tests.book.epubs import epub
from tests.book.rig import RATE, chapters_of, markdown, samples_of
from vox8.book.narrator import may_batch
from vox8.engine.engine import Engine
from vox8.models.registry import load_runner

MORNING = "Good morning.", "The quick brown fox jumps."
EVENING = ("Open the kitchen window.",)
KILLS = int(os.environ.get("VOX8_BOOK_KILLS", 1))


@pytest.fixture(scope="module", autouse=True)
def _one_load():
    """The commands run one after another, so their engines can share the loaded model."""
    runners = []

    def load(*arguments):
        runners[:] = runners or [load_runner(*arguments)]
        return runners[0]

    with mock.patch("vox8.engine.engine.load_runner", load):
        yield


@pytest.fixture
def whisper(monkeypatch, transcriber):
    monkeypatch.setattr("vox8.eval.transcriber.Transcriber", lambda *_: transcriber)
    return transcriber


def plant(monkeypatch, texts):
    """The next requests for each text have the model say these others."""
    submit, asked = Engine.submit, []

    def planted(engine, request):
        asked.append(request.text)
        others = texts.get(request.text)
        return submit(engine, replace(request, text=others.pop(0)) if others else request)

    monkeypatch.setattr(Engine, "submit", planted)
    return asked


def test_an_epub_comes_out_with_its_chapters_and_words_though_takes_were_bad(vox8, whisper, monkeypatch, tmp_path):
    pages = {"0.xhtml": "<h1>{}</h1><p>{}</p>".format(*MORNING), "1.xhtml": f"<p>{EVENING[0]}</p>"}
    book = epub(tmp_path / "a.epub", pages, [("0.xhtml", "Morning"), ("1.xhtml", "Evening")])
    asked = plant(monkeypatch, {MORNING[1]: ["Brown fox jumps."], EVENING[0]: ["Open the garden window."]})
    vox8("book", book, "-o", "a.m4b")
    asked.clear()
    assert "to check" not in vox8("book", book, "-o", "a.m4b", "--verify").err
    assert set(asked) == {MORNING[1], EVENING[0]}
    samples, chapters = samples_of("a.m4b"), chapters_of("a.m4b")
    assert [title for title, _, _ in chapters] == ["Morning", "Evening"]
    for (_, start, end), texts in zip(chapters, [MORNING, EVENING], strict=True):
        assert whisper.word_error_rate(" ".join(texts), samples[round(start * RATE) : round(end * RATE)], RATE) == 0


def test_say_keeps_the_best_of_bad_takes_and_lists_what_still_differs(vox8, whisper, monkeypatch):
    asked = plant(monkeypatch, {"Open the kitchen window.": ["Window.", "Open the window.", "Yellow coffee music."]})
    err = vox8("say", "[pause:1s] Open the kitchen window.", "-o", "a.wav", "--verify", "--seed", 1, "-q").err
    assert (len(asked), err) == (3, 'vox8: 00:00:01.000 "kitchen" is missing\n')
    assert whisper.word_error_rate("Open the window.", samples_of("a.wav"), RATE) == 0


def test_a_cpu_speaks_passages_together_only_in_integer_arithmetic(engine):
    assert may_batch(engine.info.device, engine.info.path) == ("float32" not in engine.info.path)
    assert not may_batch("cpu", "float32 weights, PyTorch with oneDNN")


def test_a_run_that_is_killed_ends_with_the_same_audio(vox8):
    """`VOX8_BOOK_KILLS=10` kills it more often. Each book has its own voices, and so pins its speaker anew."""
    draw, lines = random.Random(KILLS), sentences(2 * (KILLS**2 // 2 + 1), 3)
    book = markdown(("One", *lines[::2]), ("Two", *lines[1::2]))
    command = "book", book, "--voice", "default", "--inference-timesteps", "2"  # The words do not matter.
    killed = "-o", "killed.m4b", "--voices-dir", "other"

    def start():
        flags = f"--model demo --device cpu --threads {torch.get_num_threads()} -q".split()
        return subprocess.Popen([sys.executable, "-m", "vox8", *command, *killed, *flags])

    def progress():
        return len(list(Path("killed.work").glob("*/*")))

    for kill in range(KILLS):
        with start() as run:
            files = progress() + draw.randint(1, 5)
            while run.poll() is None and progress() < files:
                time.sleep(0.002)
            time.sleep(draw.choice([0, draw.uniform(0, 0.1)]))
            run.kill()
        assert kill or not Path("killed.m4b").exists()
    vox8(*command, *killed)
    vox8(*command, "-o", "whole.m4b")
    assert np.abs(samples_of("whole.m4b")).max() > 0.1
    assert Path("killed.m4b").read_bytes() == Path("whole.m4b").read_bytes()
