import contextlib
import itertools

import numpy as np
import pytest
import soundfile
import soxr
import torch

import vox8
from benchmarks.word_starts import word_starts
from benchmarks.work import sentences
from tests.fronts.options_page import PAGE
from tests.fronts.rig import Hummer, eventually, humming_engine
from tests.fronts.test_docs import python_examples
from vox8 import Aligner, Timestamps
from vox8.loading.folder import DEMO_FOLDER
from vox8.loading.hub import download_snapshot
from vox8.timestamps import aligner as aligner_module
from vox8.timestamps.align import align, monotonic_path
from vox8.timestamps.clip import DEFAULT_ALIGNER, Clip
from vox8.timestamps.whisper import FILES, RATE, Whisper


@pytest.fixture(scope="module")
def folder():
    return download_snapshot(DEFAULT_ALIGNER, FILES)


@pytest.fixture(scope="module")
def whisper(folder):
    return Whisper(folder, "cpu")


@pytest.fixture(scope="module")
def aligner(folder):
    with Aligner(folder, "cpu") as aligner:
        yield aligner


@pytest.fixture(scope="module")
def hums():
    with humming_engine(Hummer()) as engine:
        yield engine


def timed(speech, aligner, **more):
    times = Timestamps(speech, aligner, **more)
    return speech.samples(), times.wait()


def words_of(segments):
    return [word for segment in segments for word in segment.words]


def demo_clip(name):
    samples, rate = soundfile.read(DEMO_FOLDER / "voices" / f"{name}.wav", dtype="float32")
    return Clip(samples, rate, (DEMO_FOLDER / "voices" / f"{name}.txt").read_text().split(), "en")


def test_word_starts_match_the_silences(engine, aligner):
    texts, errors = sentences(6, 6, seed=19), []
    speeches = [engine.say(text, voice=("man", "woman")[seed % 2], seed=seed) for seed, text in enumerate(texts)]
    for speech in speeches:
        samples, segments = timed(speech, aligner)
        assert not any(segment.estimated for segment in segments)
        starts, words = word_starts(samples, speech.sample_rate), words_of(segments)
        if len(starts) == len(words):  # Else a word has a silence inside it, or two words have none between them.
            errors += [abs(word.start - start) for word, start in zip(words, starts, strict=True)]
    assert len(errors) >= 18
    assert np.median(errors) <= 0.08 and np.percentile(errors, 95) <= 0.2


def test_times_refer_to_the_written_text_under_every_option(engine, aligner):
    text = "Hello  20 VX. [pause 1s] Good morning."
    options = {"voice": "woman", "seed": 1, "normalize": True, "language": "en", "pronunciations": "VX=river"}
    samples, _ = timed(engine.say(text, **options), None)
    _, segments = timed(engine.say(text, speed=2, sample_rate=8000, fade_out=3, **options), aligner)
    words = words_of(segments)
    assert [(word.text, word.text_start) for word in words] == [
        (word, text.index(word)) for word in ("Hello", "20", "VX.", "Good", "morning.")
    ]
    assert not any(segment.estimated for segment in segments)
    # The pause lasts as asked, whatever the tempo.
    expected = word_starts(samples, 48000) / 2 + [0, 0, 0, 0.5, 0.5]
    assert [word.start for word in words] == pytest.approx(expected, abs=0.06)


def test_it_equals_transformers(whisper, folder):
    from transformers import WhisperFeatureExtractor, WhisperForConditionalGeneration

    clip = demo_clip("woman")
    audio = soxr.resample(clip.samples, clip.sample_rate, RATE)
    audio = np.pad(audio, (0, -len(audio) % 320 + 8000))
    reference = WhisperForConditionalGeneration.from_pretrained(folder, attn_implementation="eager")
    frames = reference.config.max_source_positions = len(audio) // 320
    encoder = reference.model.encoder
    encoder.embed_positions = torch.nn.Embedding.from_pretrained(encoder.embed_positions.weight[:frames])
    features = WhisperFeatureExtractor()(audio, sampling_rate=RATE, padding="do_not_pad", return_tensors="pt")
    tokens = whisper.tokenizer.encode(" ".join(clip.words)).ids
    with torch.no_grad():
        theirs = reference(**features, decoder_input_ids=torch.tensor([tokens]), output_attentions=True)
    heads = reference.generation_config.alignment_heads
    attention = torch.stack([theirs.cross_attentions[layer][0, head] for layer, head in heads]).mean(0)
    likelihood = theirs.logits[0, :-1].log_softmax(-1)[range(len(tokens) - 1), tokens[1:]]
    encoded = whisper.encode([audio])
    np.testing.assert_allclose(whisper.attention(encoded, [tokens])[0], attention, atol=1e-3)
    np.testing.assert_allclose(whisper.log_probabilities(encoded, [tokens])[0], likelihood, atol=1e-2)


def test_a_batch_gives_each_clip_its_own_answer(whisper):
    man, woman = demo_clip("man"), demo_clip("woman")
    wrong = man._replace(words=["Nobody", "said", "anything", "like", "<|endoftext|>", "that."])
    too_long = man._replace(samples=np.tile(man.samples, 30))
    together = align(whisper, [man, too_long, wrong, woman])
    assert together[1:3] == [None, None]
    for spans, clip in zip(together[::3], (man, woman), strict=True):
        np.testing.assert_allclose(spans, align(whisper, [clip])[0], atol=0.021)


def test_the_path_is_the_best_of_all():
    for seed in range(20):
        scores = np.random.default_rng(seed).normal(size=(4, 8))
        paths = ([0, *starts] for starts in itertools.combinations(range(1, 8), 3))
        ends = lambda path: enumerate(itertools.pairwise([*path, 8]))  # noqa: E731
        best = max(paths, key=lambda path, s=scores: sum(s[row, a:b].sum() for row, (a, b) in ends(path)))
        assert monotonic_path(scores) == best


def test_audio_without_the_words_gives_estimates(hums, aligner):
    _, [segment] = timed(hums.say("Purple kitchens seldom whistle."), aligner)
    assert segment.estimated
    assert (segment.words[0].start, segment.words[-1].end) == pytest.approx((segment.start, segment.end), abs=1e-3)
    assert aligner.device == "cpu"


def test_an_aligner_that_cannot_load_gives_estimates_and_says_why(hums, tmp_path, caplog):
    with Aligner(tmp_path) as aligner:
        for _ in range(2):
            assert timed(hums.say("Hello world."), aligner)[1][0].estimated
    assert caplog.text.count("config.json") == 1


def test_patience_and_the_backlog_bound_the_wait(hums, monkeypatch):
    monkeypatch.setattr(aligner_module, "_PROGRAM", "import sys; sys.stdin.read()")  # It never loads.
    with Aligner() as aligner:
        assert timed(hums.say("Hello world."), aligner, patience=0.01)[1][0].estimated
        monkeypatch.setattr(aligner_module, "MAX_BACKLOG_SECONDS", 3.5)  # The hummer's segment is still there.
        late, soon, later = (aligner.submit([np.zeros(10, "f")], 10, ["a"], "", due) for due in (1e17, 0, 1e18))
        assert later.result(0) is None and not (late.done() or soon.done())
    assert soon.result(0) is None


def test_a_dead_process_is_replaced(engine, aligner, monkeypatch):
    monkeypatch.setattr(aligner_module, "RETRY_SECONDS", 0)
    aligner.start()
    eventually(lambda: aligner.device, 120)
    aligner._process.kill()
    assert timed(engine.say("Hello world.", voice="woman"), aligner)[1][0].estimated
    eventually(lambda: aligner.device is None)
    assert not timed(engine.say("Hello world.", voice="woman"), aligner)[1][0].estimated


def test_the_manual_s_example(engine, aligner, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(vox8, "Engine", lambda _: contextlib.nullcontext(engine))
    monkeypatch.setattr(vox8, "Aligner", lambda: contextlib.nullcontext(aligner))
    [example] = [each for each in python_examples(PAGE.with_name("agents.md")) if "import vox8" in each]
    exec(example, {})
    assert "text='world.'" in capsys.readouterr().out
