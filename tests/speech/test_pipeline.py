"""Segments, retakes, joins and controls."""

import asyncio
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest

from tests.pitch import median_pitch
from tests.speech.fake import PATCH, RATE, spoken_clip, tone
from vox8.errors import Cancelled, InvalidInput, Overloaded, RetryableError
from vox8.request import Request

SENTENCE = "The quick brown fox jumps over the lazy dog, and this sentence uses the reference voice today."


def chapter(count):
    return [f"Part {'xyz'[index % 3] * (1 + index % 40)} of the long story goes on and on." for index in range(count)]


def streamed(speech):
    return np.concatenate(list(speech))


def wait_until(condition):
    deadline = time.monotonic() + 20
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.002)


@pytest.fixture(scope="module")
def clip():
    return spoken_clip(hertz=203)


def test_max_steps_on_one_sentence_is_one_take_untouched(humming):
    engine = humming()
    engine.runner.faults["fox"] = ["endless"]
    audio = np.concatenate(list(engine.say(SENTENCE, voice="random", max_steps=32, seed=0)))
    assert np.array_equal(audio, np.concatenate([tone(0.16, 100, start=index * PATCH) for index in range(32)]))
    assert [take.text for take in engine.runner.takes] == [SENTENCE] and not engine.runner.clips


@pytest.mark.parametrize("voice", ["random", ""])
@pytest.mark.parametrize("steps", [1, 32])
def test_long_text_with_max_steps_on_a_model_that_never_stops(humming, voice, steps):
    engine = humming()
    engine.runner.faults[" "] = ["endless"] * 99
    speech = engine.say(f"{SENTENCE} " * 5, voice=voice, max_steps=steps)
    speech.samples()
    assert [round((end - start) / 0.16) for _, start, end in speech.segments] == [steps] * 5
    assert not list(engine.voices.folder.rglob("*.voice"))  # A passage that was cut is nobody's voice.


def test_segments_run_side_by_side_and_come_out_in_order(humming, clip):
    engine, parts = humming(slots=32), chapter(60)
    engine.runner.step_seconds = 0.002
    speech = engine.say("\n\n".join(parts), voice=clip)
    assert len(engine.runner.takes) == 1  # Nothing else is done before the first audio.
    audio = streamed(speech)
    assert [segment.text for segment in speech.segments] == parts and speech.progress == 1
    assert speech.segments[-1].end == pytest.approx(len(audio) / RATE)
    assert engine.runner.widest >= 24 and len({take.seed for take in engine.runner.takes}) == 60
    assert np.array_equal(audio, humming(slots=1).say("\n\n".join(parts), voice=clip).samples())


def test_a_chapter_does_not_starve_a_newcomer(humming, clip):
    engine = humming()
    engine.runner.step_seconds = 0.002
    long = engine.say(" ".join(chapter(500)), voice=clip)
    with ThreadPoolExecutor(1) as pool, long:
        reading = pool.submit(long.samples)
        wait_until(lambda: engine.scheduler.stats().busy_slots >= 7)
        engine.say("Hello.", voice=clip).samples()
        assert long.progress < 0.2
    assert isinstance(reading.exception(), Cancelled)


def test_a_reader_that_finds_new_audio_at_every_look_still_gets_long_chunks(humming, clip):
    """As on a host so busy that sending a chunk takes a whole step. A chunk for each step would keep it that busy."""
    engine, allowed = humming(), threading.Semaphore(0)
    engine.scheduler.clock, step = lambda: 0.0, engine.runner.step
    engine.runner.step = lambda slots: allowed.acquire(timeout=20) and step(slots)
    pipeline, sizes = engine.say(SENTENCE, voice=clip, max_steps=30)._pipeline, []
    [job] = pipeline.request.jobs
    for patches in range(1, 31):
        allowed.release()
        wait_until(lambda patches=patches: job.made == patches * PATCH)
        while (chunk := pipeline.read()) is not None:
            sizes.append(len(chunk) // PATCH)
    assert sizes[0] == 1 and sum(sizes) >= 20 and len(sizes) < 10


def test_cancelling_drops_the_queued_segments(humming, clip):
    engine = humming()
    chunks = iter(speech := engine.say(" ".join(chapter(500)), voice=clip))
    next(chunks), next(chunks)
    speech.close()
    steps = engine.runner.steps
    with pytest.raises(Cancelled):
        next(chunks)
    wait_until(lambda: engine.scheduler.stats() == (0, 0, 0))
    assert engine.runner.steps <= steps + 2 and len(engine.runner.takes) <= 10


def test_a_full_queue_is_told_before_a_clip_is_encoded_and_a_refusal_holds_no_place(humming):
    engine = humming(slots=1, max_queue=0)
    with pytest.raises(InvalidInput, match="unknown voice"):
        engine.say(SENTENCE, voice="nobody")
    with engine.say(SENTENCE, voice="random"), pytest.raises(Overloaded):
        engine.say(SENTENCE, voice=spoken_clip())
    assert not engine.runner.clips


def test_audio_that_was_made_ahead_comes_in_few_chunks_with_the_same_samples(humming):
    engine = humming()
    with engine.submit(Request(SENTENCE, {"seed": 1}, spoken_clip(), whole=True)) as speech:
        chunks = list(speech)
    engine.runner.step_seconds = 0.002
    assert np.array_equal(np.concatenate(chunks), streamed(engine.say(SENTENCE, voice=spoken_clip(), seed=1)))
    assert {len(chunk) for chunk in chunks[:-1]} == {10 * PATCH}


def test_a_listener_who_falls_behind_catches_up_in_few_chunks_while_the_take_goes_on(humming):
    engine, turns = humming(), threading.Semaphore(2)  # A step's audio is read during the next step.
    runner = engine.runner
    runner.faults["fox"], runner.running = ["endless"], SimpleNamespace(wait=lambda: turns.acquire(timeout=20), set=int)
    chunks = iter(engine.say(SENTENCE, voice="random", max_steps=32, seed=0))
    heard = [next(chunks)]
    turns.release(20)
    wait_until(lambda: runner.steps == 22)
    heard.append(next(chunks))
    turns.release(100)
    assert [len(chunk) for chunk in heard] == [PATCH, 10 * PATCH]
    wanted = [tone(0.16, 100, start=index * PATCH) for index in range(32)]
    assert np.array_equal(np.concatenate([*heard, *chunks]), np.concatenate(wanted))


def test_memory_does_not_grow_with_the_text(humming, clip):
    def peak(count):
        tracemalloc.start()
        for _ in engine.say(f"{SENTENCE} " * count, voice=clip):
            pass
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    engine = humming(slots=2)
    engine.voice(clip)
    segment = 6.4 * RATE * 4
    assert peak(10) < 5 * segment and peak(100) < 5 * segment


def test_joins_do_not_click_and_pauses_last_as_asked(humming, clip):
    text = f"One and one. [pause:2s] Two and two is four.\n\nThree and three. {'word ' * 50}"
    for speed in (1, 2):
        speech = humming().say(text, voice=clip, speed=speed)
        audio = speech.samples()
        assert speech.segments[1].start - speech.segments[0].end == pytest.approx(2)
        assert not audio[
            int((speech.segments[0].end + 0.1) * RATE) : int((speech.segments[1].start - 0.1) * RATE)
        ].any()
        assert len(speech.segments) == 4
        assert np.abs(np.diff(audio[100:-2000])).max() < 0.012  # The tone's own steepest step is 0.008.


@pytest.mark.parametrize("fault", ["runaway", "silent", "nan"])
def test_a_bad_take_is_redone_before_it_is_sent(humming, clip, fault):
    engine, text = humming(), "\n\n".join([*chapter(2), "The last one is hard to say."])
    good = engine.say(text, voice=clip).samples()
    engine.runner.faults = {"hard": [fault] * 2, "Part x": [fault]}
    assert np.array_equal(engine.say(text, voice=clip, seed=1).samples(), good)
    assert len({take.seed for take in engine.runner.takes[3:]}) == 6
    engine.runner.faults, engine.runner.step_seconds = {"hard": [fault]}, 0.001
    assert np.array_equal(streamed(engine.say(text, voice=clip)), good)


@pytest.mark.parametrize(
    ("fault", "options", "message"),
    [
        ("runaway", {}, "did not stop speaking in 3 takes"),
        ("silent", {"retry_badcase_max_times": 2, "max_steps": 200}, "only silence in 2 takes"),
        ("nan", {"retry_badcase": False}, "non-finite audio in its only take"),
    ],
)
def test_a_take_that_stays_bad_is_an_error_and_saves_nothing(humming, clip, tmp_path, fault, options, message):
    engine = humming()
    engine.runner.faults["Hello"] = [fault] * 3
    with pytest.raises(RetryableError, match=message):
        engine.say("Hello.", voice=clip, **options).save(tmp_path / "out.wav")
    assert not list(tmp_path.glob("*.wav")) and engine.scheduler.stats().requests == 0


def test_a_stream_fails_once_its_bad_take_has_been_heard(humming, clip):
    engine = humming()
    engine.runner.faults, engine.runner.step_seconds = {"fox": ["runaway"]}, 0.01
    with pytest.raises(RetryableError, match="after its start was sent"):
        streamed(engine.say(SENTENCE, voice=clip))
    assert len(engine.runner.takes) == 1


def test_a_silent_opening_is_passed_on_at_once_and_still_redone(humming, clip):
    engine = humming()
    engine.runner.faults, engine.runner.step_seconds = {"fox": ["silent"]}, 0.01
    first, *rest = engine.say(SENTENCE, voice=clip)
    assert not first.any() and all(chunk.any() for chunk in rest) and len(engine.runner.takes) == 2


def test_a_pinned_passage_that_never_stops_is_an_error_and_is_not_stored(humming):
    engine = humming()
    engine.runner.faults["welcome"] = ["runaway"] * 3
    with pytest.raises(RetryableError):
        engine.say("Hello.").samples()
    assert not engine.runner.clips and engine.say("Hello.").samples().any()


def test_a_take_that_overruns_the_speakers_pace_by_a_third_is_redone(humming, clip):
    engine = humming()
    text = "\n\n".join([*[SENTENCE] * 3, "Hôm nay trời đẹp nên chúng tôi đi công viên, " * 3 + "rồi về nhà ăn cơm."])
    good = engine.say(text, voice=clip).samples()
    engine.runner.faults["Hôm"] = ["babble"]
    assert np.array_equal(engine.say(text, voice=clip).samples(), good)
    engine.runner.faults["Hôm"] = ["babble", "runaway"]  # A doubt alone never fails a request.
    assert len(engine.say(text, voice=clip).samples()) > len(good)


@pytest.mark.parametrize("text", ["", " \n"])
def test_an_empty_text_is_refused(humming, text):
    engine = humming()
    with pytest.raises(InvalidInput, match="empty"):
        engine.say(text)
    assert engine.scheduler.stats().requests == 0


@pytest.mark.parametrize("text", ["😊", " . . ", "...", "—", "---", "* * *", "<think>Hm.</think>"])
def test_text_with_nothing_to_say_is_a_short_silence(humming, text):
    engine = humming()
    audio = engine.say(text).samples()
    assert 0.1 < len(audio) / RATE < 1 and not audio.any() and not engine.runner.takes


@pytest.mark.parametrize("speed", [0.25, 0.5, 0.9, 2, 4])
def test_speed_changes_the_length_and_not_the_pitch(humming, clip, speed):
    engine = humming()
    plain, whole = (engine.say(SENTENCE, voice=clip, speed=each).samples() for each in (1, speed))
    engine.runner.step_seconds = 0.002
    chunks = list(engine.say(SENTENCE, voice=clip, speed=speed))
    audio = np.concatenate(chunks)
    assert len(audio) == round(len(plain) / speed) and len(chunks) > 3
    assert np.array_equal(audio, whole)
    assert median_pitch(audio, RATE) == pytest.approx(203, rel=0.03)
    assert audio[-int(0.15 * RATE / speed) :].std() > 0.1


def test_gain_fade_and_rate(humming, clip):
    engine = humming()
    plain = engine.say(SENTENCE, voice=clip).samples()
    assert np.allclose(engine.say(SENTENCE, voice=clip, gain_db=-6.0206).samples(), plain / 2, atol=1e-5)
    assert 0.99 < np.abs(engine.say(SENTENCE, voice=clip, gain_db=20).samples()).max() <= 1
    faded = streamed(engine.say(SENTENCE, voice=clip, fade_out=1))
    assert np.array_equal(faded[:-RATE], plain[:-RATE])
    assert np.allclose(faded[-RATE:], plain[-RATE:] * np.linspace(1, 0, RATE), atol=1e-6)
    speech = engine.say(SENTENCE, voice=clip, sample_rate=22050)
    audio = streamed(speech)
    assert speech.sample_rate == 22050 and len(audio) == round(len(plain) * 22050 / RATE)
    assert median_pitch(audio, 22050) == pytest.approx(203, rel=0.03)


def test_live_text_is_spoken_as_it_comes_by_one_speaker(humming):
    async def converse():
        live, chunks = engine.submit_live(Request("", {"voice": "random", "seed": 3})), []
        live.write("Sure! Here")
        async for chunk in live:
            chunks.append(chunk)
            if len(chunks) == 1:
                assert [take.text for take in engine.runner.takes if take.clip] == ["Sure!"]
                live.write(" is the **rest**")
                live.end()
        return live.segments, np.concatenate(chunks)

    engine = humming()
    segments, audio = asyncio.run(converse())
    assert [segment.text for segment in segments] == ["Sure!", "Here is the rest"]
    assert len({median_pitch(audio[int(start * RATE) : int(end * RATE)], RATE) for _, start, end in segments}) == 1


@pytest.mark.parametrize("closed", ["speech", "engine"])
def test_waiting_for_live_text_ends_when_either_side_closes(humming, closed):
    engine = humming()
    live = engine.submit_live(Request("Unfinished"))
    threading.Timer(0.05, (live if closed == "speech" else engine).close).start()
    with pytest.raises(Cancelled):
        list(live)


def test_a_stalled_model_never_blocks_the_event_loop(humming):
    async def read(speech):
        return [chunk async for chunk in speech]

    async def main():
        engine.runner.running.clear()
        speeches = [engine.say(f"{SENTENCE} " * 2, voice=voice) for voice in ("random", "", "alloy") * 4]
        asyncio.get_running_loop().call_later(0.05, engine.runner.running.set)
        return await asyncio.gather(*map(read, speeches))

    engine = humming()
    assert all(sum(map(len, chunks)) > 70 * PATCH for chunks in asyncio.run(main()))
    assert len(engine.runner.clips) == 4 + 2  # each random speaker, and each name once
