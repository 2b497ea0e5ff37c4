"""`vox8 book`, with a runner that hums."""

import errno
import json
import shutil
import subprocess
import tracemalloc
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import pytest

from tests.book.epubs import epub, picture
from tests.book.rig import RATE, WORD_SECONDS, Reader, chapters_of, markdown, samples_of, sounds_in
from tests.fronts.rig import humming_engine, serving
from vox8.audio.loudness import PEAK_DB, loudness_of, normalized
from vox8.book import outputs, work
from vox8.book.cues import read_cues
from vox8.loading.folder import DEMO_FOLDER

pytestmark = pytest.mark.usefixtures("reader")

DAWN = "Dawn", "The river ran.", "It sang softly."
DUSK = "Dusk", "The fox slept.", "* * *", "So did we."
TEXTS = ["Dawn.", "The river ran.", "It sang softly.", "Dusk.", "The fox slept.", "So did we."]


def cues_of(path):
    return read_cues(Path(path).read_text(encoding="utf-8"), path)


def pictures_in(file):
    return [bytes(packet) for stream in file.streams.video for packet in file.demux(stream) if packet.size]


def test_an_m4b_has_its_tags_cover_and_chapters_where_the_audio_has_them(vox8, tmp_path, monkeypatch):
    monkeypatch.setattr(outputs, "_PART_SECONDS", 0.5)
    pages = {"a.xhtml": "<p>One two.</p><p>Three.</p><p>Four five six.</p>", "b.xhtml": "<p>Seven.</p>"}
    book = epub(tmp_path / "a.epub", pages, [("a.xhtml", "Früh; =#\\"), ("b.xhtml", "夜")], title="A & B")
    vox8("book", book, "-o", "a.m4b", "--subtitles", "vtt")
    with av.open("a.m4b") as file:
        assert {"title": "A & B", "artist": "Zoë Author", "media_type": "2"}.items() <= file.metadata.items()
        assert pictures_in(file) == [picture()]
    samples, cues = samples_of("a.m4b"), cues_of("a.vtt")
    assert [cue.text for cue in cues] == ["One two.", "Three.", "Four five six.", "Seven."]
    assert sounds_in(samples) == pytest.approx(np.array([cue[1:] for cue in cues]), abs=0.025)
    second, end = pytest.approx(cues[3].start - 0.3, abs=0.002), pytest.approx(len(samples) / RATE, abs=0.002)
    assert chapters_of("a.m4b") == [("Früh; =#\\", 0, second), ("夜", second, end)]

    # Parts that are joined hold the samples of one that is not cut, so a join neither clicks nor shifts.
    assert len(list(Path("a.work/encoded").iterdir())) == 4
    monkeypatch.setattr(outputs, "_PART_SECONDS", 1000)
    vox8("book", book, "-o", "a.m4b")
    assert len(list(Path("a.work/encoded").iterdir())) == 2
    assert np.abs(samples_of("a.m4b") - samples).max() < 0.02


@pytest.mark.skipif(not shutil.which("ffprobe"), reason="ffprobe is not installed")
def test_ffprobe_finds_more_chapters_than_the_short_list_holds(vox8):
    vox8("book", markdown(*[("Again", "Yes.")] * 260), "-o", "a.m4b", "--sample-rate", 8000)
    probe = subprocess.run(["ffprobe", "-v", "error", "-show_chapters", "-of", "json", "a.m4b"], capture_output=True)
    assert ([each["tags"]["title"] for each in json.loads(probe.stdout)["chapters"]], probe.stderr) == (
        ["Again"] * 260,
        b"",
    )


@pytest.mark.parametrize(("kind", "cover"), [("mp3", "mjpeg"), ("opus", "png"), ("flac", "png")])
def test_a_folder_holds_tagged_chapters(vox8, kind, cover):
    Path("cover").write_bytes(picture(cover))
    book = markdown(DAWN, ("../Dusk: <1>?", "The fox slept."), DUSK)
    flags = "--title", "Garden", "--author", "Zoë", "--cover", "cover", "--subtitles", "srt", "--chapters", "2-"
    vox8("book", book, "-o", "out", "--format", kind, *flags)
    names = [f"{name}.{suffix}" for name in ("02 Dusk 1", "03 Dusk") for suffix in (kind, "srt")]
    assert sorted(path.name for path in Path("out").iterdir()) == names
    with av.open(f"out/03 Dusk.{kind}") as file:
        tags = {name.lower(): value for name, value in (file.metadata or file.streams.audio[0].metadata).items()}
        assert {"title": "Dusk", "album": "Garden", "artist": "Zoë", "track": "3/3"}.items() <= tags.items()
        assert pictures_in(file) == [picture(cover)]
    times = np.array([cue[1:] for cue in cues_of("out/03 Dusk.srt")])
    assert sounds_in(samples_of(f"out/03 Dusk.{kind}")) == pytest.approx(times, abs=0.03)
    assert times[1:, 0] - times[:-1, 1] == pytest.approx([0.9, 1.5], abs=0.002)  # after a heading, and a scene break


def test_a_chapter_that_is_renamed_leaves_no_old_file_and_others_are_left_alone(vox8):
    vox8("book", markdown(DAWN, DUSK), "-o", "out", "--subtitles", "srt")
    Path("out/01 Mine.mp3").touch()
    vox8("book", markdown(("Noon", "Hot."), DUSK), "-o", "out", "--chapters", 1)
    assert {path.name for path in Path("out").iterdir()} == {"01 Mine.mp3", "01 Noon.mp3", "02 Dusk.mp3", "02 Dusk.srt"}


def test_every_passage_has_the_loudness_that_is_asked_for(vox8):
    def levels(*flags):
        vox8("book", markdown(DAWN), "-o", "a.m4b", *flags)
        samples = samples_of("a.m4b")
        return [loudness_of(samples[round(a * RATE) : round(b * RATE)], RATE) for a, b in sounds_in(samples)]

    assert levels() == pytest.approx([-18] * 3, abs=0.3)
    assert levels("--loudness", "-25") == pytest.approx([-25] * 3, abs=0.3)
    assert np.ptp(levels("--loudness", "off")) > 20


def test_the_limiter_holds_peaks_without_a_loss_of_loudness_or_a_delay():
    speech = samples_of(DEMO_FOLDER / "voices" / "man.wav")
    louder = normalized(speech, 16_000, -14)
    assert np.abs(speech).max() * 10 ** ((-14 - loudness_of(speech, 16_000)) / 20) > 10 ** (PEAK_DB / 20)
    assert np.abs(louder).max() <= 10 ** (PEAK_DB / 20) + 1e-4
    assert loudness_of(louder, 16_000) == pytest.approx(-14, abs=0.3)
    assert np.correlate(np.pad(louder, 200), speech).argmax() == 200


def test_bit_rate_speed_and_sample_rate_act_and_respeak_nothing(vox8, reader):
    vox8("book", markdown(DAWN), "-o", "a", "--speed", 1)
    reader.said()
    vox8("book", "book.md", "-o", "a", "--bit-rate", "96k", "--speed", 1.5, "--sample-rate", 32000)
    assert reader.said() == []
    with av.open("a/01 Dawn.mp3") as file:
        assert (file.streams.audio[0].bit_rate, file.streams.audio[0].rate) == (96_000, 32_000)
    lengths = np.diff(sounds_in(samples_of("a/01 Dawn.mp3"), 32_000))[:, 0]
    assert lengths == pytest.approx(np.array([1, 3, 3]) * WORD_SECONDS / 1.5, abs=0.04)


def test_list_needs_no_model_and_writes_nothing(vox8, monkeypatch):
    monkeypatch.setattr("vox8.engine.engine.load_runner", None)
    lines = vox8("book", markdown(DAWN, ("Long \x1b[2J", "The river ran on and on. " * 100)), "--list").out.splitlines()
    assert lines[:2] == ["book", "   1  00:00:04  Dawn"]
    assert lines[2].startswith("   2  00:02:") and lines[2].isprintable()
    assert [path.name for path in Path().iterdir()] == ["book.md"]


def test_only_what_changed_is_spoken_again(vox8, reader):
    def said(*flags, chapters=(DAWN, DUSK)):
        vox8("book", markdown(*chapters), "-o", "a.m4b", *flags)
        return reader.said()

    assert said() == TEXTS
    first = Path("a.m4b").read_bytes()
    assert said() == []
    assert said(chapters=(DUSK, ("Dawn", "New words.", *DAWN[1:]))) == ["New words."]
    assert said("--pronunciations", "fox=red fox") == ["The red fox slept."]
    Path("voices").mkdir(exist_ok=True)
    Path("voices/pronunciations.txt").write_text("river=wide river")
    assert said() == ["The wide river ran."]
    Path("voices/pronunciations.txt").unlink()
    for change in (("--voice", "man"), ("--seed", 1), ("--cfg-value", 3), ("--instructions", "slow")):
        assert said(*change) == TEXTS
    assert said() == []
    assert Path("a.m4b").read_bytes() == first


def test_voice_tags_and_pauses_act_and_a_parenthesis_is_read(vox8, reader):
    book = markdown(("Dawn", "(an old man, slow) One.", "[voice:man] Two. [pause:3s]", "Three."), ("Dusk",))
    vox8("book", book, "-o", "a.m4b", "--subtitles", "srt")
    assert [(take.options.voice, take.style) for take in reader.takes] == [
        (voice, "") for voice in ("woman", "woman", "man", "man", "woman")
    ]
    assert reader.said() == ["Dawn.", "an old man, slow, One.", "Two.", "Three.", "Dusk."]
    assert cues_of("a.srt")[3].start - cues_of("a.srt")[2].end == pytest.approx(3, abs=0.002)


def test_a_clip_that_is_replaced_under_its_name_is_another_voice(vox8, reader):
    for name in ("man", "woman"):
        shutil.copy(DEMO_FOLDER / "voices" / f"{name}.wav", "me.wav")
        vox8("book", markdown(DAWN), "-o", "a.m4b", "--voice", "me.wav")
        assert reader.said() == TEXTS[:3]


def test_redo_retakes_a_passage_by_its_time_or_its_words(vox8, reader):
    vox8("book", markdown(DAWN, DUSK), "-o", "a.m4b", "--subtitles", "srt")
    seeds = {reader.takes[4].seed}
    reader.said()
    for wanted in (f"0:{cues_of('a.srt')[4].start + 1:05.2f}", "FOX, slept"):
        vox8("book", "book.md", "-o", "a.m4b", "--redo", wanted)
        seeds.add(reader.takes[0].seed)
        assert reader.said() == ["The fox slept."]
    assert len(seeds) == 3
    assert len(list(Path("a.work/speech").glob("*.wav"))) == len(TEXTS)
    vox8("book", "book.md", "-o", "a")
    assert reader.said() == []
    vox8("book", "book.md", "-o", "a", "--redo", "2@0:00", "--redo", "ran. It sang")
    assert reader.said() == TEXTS[1:4]
    for wanted, message in (("0:01", "name the chapter too"), ("2@9:00", "not within"), ("ox", "neither words")):
        assert message in vox8("book", "book.md", "-o", "a", "--redo", wanted, status=2).err


def test_a_passage_that_cannot_be_spoken_is_listed_and_the_rest_is_made(vox8):
    err = vox8("book", markdown(("Dawn", "It is unsayable.", "The end.")), "-o", "a.m4b", status=1).err
    assert "00:00:01.680 left out, because the model produced only silence" in err
    assert len(sounds_in(samples_of("a.m4b"))) == 2


def test_the_time_that_is_listed_for_a_passage_that_was_left_out_redoes_that_one(vox8, reader):
    flags = "-o", "a.m4b", "--retry-badcase-max-times", 1
    err = vox8("book", markdown(("Dawn", "It is unsayable. [pause:0s] The end.")), *flags, status=1).err
    reader.said()
    vox8("book", "book.md", *flags, "--redo", err.split()[0], status=1)
    assert reader.said() == ["It is unsayable."]


def test_after_a_full_disk_or_lost_files_the_same_command_gives_the_same_book(vox8, reader, monkeypatch):
    vox8("book", markdown(DAWN, DUSK), "-o", "whole.m4b")
    rename, room = Path.replace, iter(())

    def replace_if_there_is_room(*paths):
        if not next(room, False):
            raise OSError(errno.ENOSPC, "No space left on device")
        return rename(*paths)

    with monkeypatch.context() as patch:
        patch.setattr(Path, "replace", replace_if_there_is_room)
        for files in (0, 2, 5, 4, 3, 2):
            room = iter([True] * files)
            assert "make room" in vox8("book", "book.md", "-o", "a.m4b", status=1).err
    assert not Path("a.m4b").exists()
    takes = sorted(Path("a.work/speech").glob("*.wav"))
    assert len(takes) == len(TEXTS)
    takes[0].write_bytes(takes[0].read_bytes()[:-100])
    takes[1].unlink()
    sorted(Path("a.work/speech").glob("*.json"))[2].write_text("")
    reader.said()
    vox8("book", "book.md", "-o", "a.m4b")
    assert len(reader.said()) == 3
    assert Path("a.m4b").read_bytes() == Path("whole.m4b").read_bytes()


def test_keys_of_version_1_still_find_their_work(vox8):
    vox8("book", markdown(("Dawn",)), "-o", "a.m4b")
    (record,) = Path("a.work/speech").glob("*.json")
    assert (record.name, record.read_text()) == (
        "6ef625ca54de3cd8f8be00b54a8b9492.json",
        '{"takes":1,"samples":23040,"sample_rate":48000}',
    )


def test_a_work_folder_must_be_ours_of_our_version_and_free(vox8):
    Path("mine").mkdir()
    Path("mine/letter.txt").touch()
    assert "not a work folder" in vox8("book", markdown(DAWN), "-o", "a.m4b", "--work", "mine", status=2).err
    with work.WorkFolder.opened(Path("a.work")):
        assert "another run" in vox8("book", "book.md", "-o", "a.m4b", status=2).err
    Path("a.work/vox8-work.json").write_text('{"version": 2}')
    assert "newer vox8" in vox8("book", "book.md", "-o", "a.m4b", status=2).err


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("", "name the output"),
        ("-o a.mp3", "name an .m4b file, or a folder"),
        ("-o book.md --format m4b", "named twice"),
        ("-o no/a.m4b", "there is no folder"),
        ("-o a --bit-rate 65", "it takes 32, 40"),
        ("-o a --format flac --bit-rate 64", "lossless"),
        ("-o a --format opus --sample-rate 44100", "cannot hold"),
        ("-o a.m4b --chapters 3", "1-2"),
        ("-o a.m4b --chapters 1,,2", "write it as"),
        ("-o a.m4b --cover book.md", "not a JPEG or PNG"),
        ("-o a.m4b --voice random", "another speaker"),
        ("-o a.m4b --voice nobody", "nobody"),
        ("-o a.m4b --listener x", "for --verify"),
        ("-o a.m4b --redo 0:01", "has made none"),
    ],
)
def test_mistakes_are_refused_before_the_model_loads(vox8, monkeypatch, flags, message):
    monkeypatch.setattr("vox8.engine.engine.load_runner", None)
    assert message in vox8("book", markdown(DAWN, DUSK), *flags.split(), status=2).err


def test_a_server_speaks_at_batch_priority_and_is_waited_for_when_full(vox8, monkeypatch, tmp_path):
    from vox8.cli import server_source

    runner, chapters = Reader(slots=1), (DAWN, DUSK, ("Night", "It is unsayable."))
    runner.info = replace(runner.info, device="a GPU")
    monkeypatch.setattr(server_source, "_RETRY_SECONDS", 0.01)
    with serving(lambda: humming_engine(runner, voices_dir=tmp_path / "voices", max_queue=1)) as server:
        assert "left out" in vox8("book", markdown(*chapters), "-o", "remote.m4b", "--url", server.url, status=1).err
    assert {take.options.priority for take in runner.takes} == {"batch"}
    vox8("book", "book.md", "-o", "local.m4b", status=1)
    assert Path("remote.m4b").read_bytes() == Path("local.m4b").read_bytes()


def test_memory_does_not_grow_with_the_audio(vox8):
    def peak(paragraphs):
        book = markdown(("Dawn", *(f"The river ran {number} miles." for number in range(paragraphs))))
        tracemalloc.start()
        try:
            vox8("book", book, "-o", f"{paragraphs}.m4b", "--sample-rate", 8000, "--loudness", "off")
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    peak(1)  # for the imports
    assert peak(100) < peak(10) + 10e6  # The longer has 46 MB of samples.
