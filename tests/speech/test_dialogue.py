"""Several voices in one text, styles, pronunciation lists, the timeline and the waits of live text."""

import asyncio

import numpy as np
import pytest

from tests.pitch import median_pitch
from tests.speech.fake import RATE, spoken_clip
from vox8.errors import InvalidInput
from vox8.request import Request, Word
from vox8.text.segmenter import Pause
from vox8.voices import UnknownVoice
from vox8.voices.dry_run import dry_run

LINE = "The old house stood on a hill."


@pytest.fixture
def engine(humming):
    engine = humming()
    engine.voices.add("anna", spoken_clip(hertz=250), settings={"cfg_value": 1.5, "pronunciations": "house=hauss"})
    engine.voices.add("ben", spoken_clip(hertz=125), transcript="This is what the clip says")
    return engine


def pitches(speech):
    samples = speech.samples()
    return [round(median_pitch(samples[int(at * RATE) : int(end * RATE)], RATE)) for _, at, end in speech.segments]


@pytest.mark.parametrize("live", [False, True])
def test_a_tag_switches_the_voice_with_its_settings_and_style(engine, live):
    text = f"{LINE} [voice:Anna](sad){LINE}[Voice = ben] {LINE} [voice:]{LINE}"
    request = Request("" if live else text, {}, spoken_clip(hertz=200))
    speech = engine.submit_live(request) if live else engine.submit(request)
    if live:
        for character in text:
            speech.write(character)
        speech.end()
    assert pitches(speech) == [200, 250, 125, 200]
    assert [segment.text for segment in speech.segments] == [LINE] * 4 and speech.style == "sad"
    assert [segment.voice for segment in speech.timeline] == ["", "anna", "ben", ""]
    takes = [(take.style, take.options.cfg_value, take.mode, "hauss" in take.text) for take in engine.runner.takes]
    assert takes[1:3] == [("sad", 1.5, "reference", True), ("", 2, "both", False)]


def test_voices_with_no_clip_hold_across_their_turns(engine):
    turns = ["random](sad)", "alloy]", "random](happy)", "alloy](slow)", "default]"]
    heard = pitches(engine.say("".join(f"[voice:{turn}{LINE} {LINE}" for turn in turns), seed=7))
    assert heard[:2] == heard[2:4] and len(set(heard)) == 3
    assert [take.style for take in engine.runner.takes if LINE in take.text] == ["sad", "", "happy", "slow", ""]


def test_a_tag_names_a_path_only_where_the_request_may(engine, tmp_path):
    (tmp_path / "clip_a_.wav").write_bytes(spoken_clip(hertz=160))
    text = f"{LINE} [voice:{tmp_path}/clip_a_.wav] {LINE}"
    assert engine.may_block(Request(text)) and pitches(engine.say(text))[1] == 160
    takes = len(engine.runner.takes)
    with pytest.raises(UnknownVoice):
        engine.submit(Request(text))
    assert len(engine.runner.takes) == takes
    with engine.submit_live(Request("")) as live, pytest.raises(UnknownVoice):
        live.write(text)
        list(live)
    with pytest.raises(InvalidInput, match="more than 32 voices"):
        engine.say("".join(f"[voice:v{number}]Hi." for number in range(33)))
    assert engine.scheduler.stats().requests == 0


@pytest.mark.parametrize("options", [{}, {"instructions": "an old man"}, {"voice": "alloy"}])
def test_a_delivery_or_an_aside_never_changes_who_speaks(engine, options):
    openings = ("", "(laughs) ", "(cheerful)", "(in a sad voice) ", "(Reuters) - ", "(温柔地)")
    assert len({pitches(engine.say(opening + LINE, **options))[0] for opening in openings}) == 1


def test_a_description_of_a_speaker_does(engine):
    plain, slow = pitches(engine.say(LINE)), pitches(engine.say(LINE, instructions="slow and calm"))
    assert plain == slow != pitches(engine.say(f"(An old man, slow) {LINE}"))


def test_pronunciations_add_up_from_the_library_the_load_the_voice_and_the_request(engine, humming, caplog):
    lines = "# Ours\nold = olde\nhouse=hows\nbroken\nhill={HH IH1 L}\nstood=a\non=a\n"
    (engine.voices.folder / "pronunciations.txt").write_text(lines, encoding="utf-8")
    engine = humming(pronunciations="stood=stuud; on=b")
    speech = engine.say(LINE, voice="anna", pronunciations={"on a": "onna"})
    speech.samples()
    assert speech.timeline[0].spoken == "The olde hauss stuud onna {HH IH1 L}." and speech.segments[0].text == LINE
    assert speech.timeline[0].words[-2:] == (Word("on a", 20, 24, "onna"), Word("hill.", 25, 30, "hill."))
    assert "line 4" in caplog.text and "broken" not in caplog.text


@pytest.mark.parametrize("given", ["word", "a={", "{", {"a": 1}, {"": "a"}, 5, "a=b;" * 1001], ids=range(7))
def test_a_bad_pronunciation_list_is_refused(engine, given):
    with pytest.raises(InvalidInput, match="option pronunciations"):
        engine.say(LINE, pronunciations=given)


def test_the_dry_run_gives_what_the_model_gets(engine):
    text = f"(calm)# Title\n\n{LINE} [pause:1s] [voice:anna] **{LINE}** {LINE * 3}"
    engine.say(text, voice="ben", instructions="slow", segment_seconds=5).samples()
    items = dry_run(text, "demo", voice="ben", instructions="slow", voices_dir=engine.voices.folder)
    segments = [item for item in items if not isinstance(item, Pause)]
    assert [(each.spoken, each.style) for each in segments] == [(t.text, t.style) for t in engine.runner.takes]
    assert Pause(1) in items and (segments[0].voice, segments[-1].voice) == ("ben", "anna")


def test_the_dry_run_notices_a_changed_voice(engine):
    for respelling in ("hauss", "hows"):
        engine.voices.add("cleo", spoken_clip(), settings={"pronunciations": f"house={respelling}"}, replace=True)
        assert (
            dry_run("A house.", "demo", voice="cleo", voices_dir=engine.voices.folder)[0].spoken == f"A {respelling}."
        )


@pytest.mark.parametrize("asynchronous", [False, True])
def test_a_live_sentence_is_spoken_after_a_short_wait(engine, asynchronous):
    async def first():
        return await asyncio.wait_for(anext(aiter(live)), 20)

    with engine.submit_live(Request("Hello world.", {"voice": "ben"})) as live:
        assert np.any(asyncio.run(first()) if asynchronous else next(iter(live)))


def test_a_text_of_nothing_lets_the_event_loop_run(engine):
    async def main():
        reading, turns = asyncio.ensure_future(read()), 0
        while not reading.done():
            await asyncio.sleep(0)
            turns += 1
        return turns, await reading

    async def read():
        return np.concatenate([chunk async for chunk in engine.say(". " * 20_000)])

    turns, audio = asyncio.run(main())
    assert turns > 20 and not audio.any()
