"""The page in headless Chromium. Set VOX8_SCREENSHOTS to a folder to keep pictures of it."""

import io
import os
import re
import time
import wave
from itertools import pairwise
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.browser import chromium, needs_chromium
from tests.fronts.rig import BROKEN, CLIP, HUM, RATE, TRANSCRIPT, Hummer, decode, eventually, humming_engine, serving
from tests.pitch import median_pitch
from vox8.audio.encode import FORMATS
from vox8.loading.folder import DEMO_FOLDER
from vox8.voices import file as voice_file

pytestmark = needs_chromium

CLIP_PATH = DEMO_FOLDER / "voices" / "woman.wav"
FLAGS = [
    *("--use-fake-ui-for-media-stream", "--use-fake-device-for-media-stream"),
    f"--use-file-for-fake-audio-capture={CLIP_PATH}",
]
# Notes what is sent to the speakers, and every microphone that is opened.
LISTEN = """
window.played = [];
const start = AudioBufferSourceNode.prototype.start;
AudioBufferSourceNode.prototype.start = function (when) {
  played.push({ when, seconds: this.buffer.duration, peak: Math.max(...this.buffer.getChannelData(0)) });
  start.call(this, when);
};
window.microphones = [];
const getUserMedia = MediaDevices.prototype.getUserMedia;
MediaDevices.prototype.getUserMedia = async function (wanted) {
  await window.permission;
  const stream = await getUserMedia.call(this, wanted);
  microphones.push(...stream.getTracks());
  return stream;
};
"""
HAS_TALL_BARS = """() => {
  const { width, height } = waveform;
  const row = waveform.getContext("2d").getImageData(0, Math.round(height / 4), width, 1).data;
  return row.some((value) => value > 0);
}"""
STORED_SECONDS = """async () => (await (await import("./page/storage.js")).loadRecords()).map((take) => take.seconds)"""
LONG_TEXT = "The little dog ran to the garden and then came home. " * 14  # 154 words
expect.set_options(timeout=60_000)


class Singer(Hummer):
    """A hummer whose loudness follows the seed, so that takes can be told apart, and whose steps can be slowed."""

    def __init__(self):
        super().__init__()
        self.delay, self._gains = 0, {}

    def prepare(self, take):
        return super().prepare(take), np.random.default_rng(take.seed).uniform(0.5, 2)

    def start(self, slot, prompt):
        self.left[slot], self._gains[slot] = prompt

    def step(self, slots):
        time.sleep(self.delay)
        outputs = zip(slots, super().step(slots)(), strict=True)
        scaled = [output._replace(samples=output.samples * np.float32(self._gains[slot])) for slot, output in outputs]
        return lambda: scaled


@pytest.fixture(scope="module")
def singing_server(tmp_path_factory):
    singer, voices = Singer(), tmp_path_factory.mktemp("voices")
    with serving(lambda: humming_engine(singer, voices_dir=voices), aligner="none") as server:
        server.singer = singer
        yield server


@pytest.fixture
def singer(singing_server):
    yield (singer := singing_server.singer)
    singer.delay = 0
    singer.resume()
    eventually(lambda: not singer.left)


@pytest.fixture
def voices(singing_server):
    library = singing_server.host.engine.voices
    yield library
    for entry in library.list():
        if entry.kind == "saved":
            library.remove(entry.name)


@pytest.fixture
def page(singer, voices, visit, singing_server):
    return visit(singing_server)


@pytest.fixture(scope="module")
def browser():
    with chromium(*FLAGS) as browser:
        yield browser


@pytest.fixture
def visit(browser):
    """Opens the page, and at the end checks that it threw nothing and fetched only from its server."""
    faults, contexts = [], []

    def open_page(server, **options):
        contexts.append(browser.new_context(**{"viewport": {"width": 1120, "height": 720}} | options))
        page = contexts[-1].new_page()
        page.add_init_script(LISTEN)
        page.on("pageerror", faults.append)
        page.on("console", lambda message: "Content Security" in message.text and faults.append(message.text))
        page.on("request", lambda request: server.url in request.url or faults.append(request.url))
        page.goto(server.url)
        expect(page.locator("#voice")).to_contain_text("alloy")
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert not faults


def press(within, name):
    """The first such button, which is the player's if a take has one too."""
    within.get_by_role("button", name=name, exact=True).first.click()


def row(page, number):
    return page.get_by_role("listitem", name=f"Take {number}", exact=True)


def speak(page, text=None):
    """Waits until the take is made, which is long before it has been played."""
    if text:
        page.get_by_label("Text", exact=True).fill(text)
    number = page.get_by_role("listitem").count() + 1
    press(page, "Speak")
    expect(page.locator("#status")).to_have_text(f"Take {number} is done.")


def speak_in_part(page, singer, text=LONG_TEXT):
    singer.hold_after(30)
    page.get_by_label("Text", exact=True).fill(text)
    press(page, "Speak")
    expect(page.locator("#time")).to_contain_text("/ 0:04")


def download(page, within=None):
    """The file's name and its bytes."""
    with page.expect_download() as saved:
        (within or page).get_by_role("button", name="Download").first.click()
    return saved.value.suggested_filename, saved.value.path().read_bytes()


def open_tab(page, name):
    page.locator("#source").get_by_text(name).click()


def upload(page, name, content):
    page.locator("#file").set_input_files({"name": name, "mimeType": "audio/wav", "buffer": content})


def record(page, clicks=1):
    page.get_by_role("button", name="Record", exact=True).click(click_count=clicks)
    expect(page.locator("#record")).to_have_text("Stop recording")
    page.wait_for_timeout(2000)


def expect_microphone_off(page, opened):
    wanted = ["ended"] * opened
    eventually(lambda: page.evaluate("microphones.map((track) => track.readyState)") == wanted)
    expect(page.locator("#record")).to_have_text("Record")


def save_as(page, name):
    page.get_by_label("A name for this voice").fill(name)
    press(page, "Save voice")


def saved_clip(page, voices, name):
    expect(page.locator("#saved")).to_contain_text(f"Saved “{name}”")
    return voice_file.parse((voices.folder / f"{name}.voice").read_bytes()).audio


def answer(page, agree):
    """Answers the next question, and adds its words to the list that it returns."""
    asked = []
    page.once("dialog", lambda dialog: (asked.append(dialog.message), dialog.accept() if agree else dialog.dismiss()))
    return asked


def hum(seconds):
    return FORMATS["wav"].encode([np.resize(HUM, int(seconds * RATE))], RATE)


def photograph(page, name):
    if folder := os.environ.get("VOX8_SCREENSHOTS"):
        page.screenshot(path=Path(folder) / f"{name}.png", full_page=True)


def test_type_choose_hear_and_download(visit, demo_server, transcriber):
    page = visit(demo_server)
    assert not page.evaluate(HAS_TALL_BARS)
    page.locator("#voice").select_option("man")
    speak(page, "Good morning, open the window.")
    expect(page.locator("#stop")).to_be_disabled()
    photograph(page, "spoken")
    assert page.evaluate(HAS_TALL_BARS)
    expect(page.locator("#first-audio")).to_have_text(re.compile(r"\d+ ms"))
    _, file = download(page)
    samples, rate, _ = decode(file)
    with wave.open(io.BytesIO(file)) as header:
        assert header.getnframes() == len(samples)
    assert sum(buffer["seconds"] for buffer in page.evaluate("played")) == pytest.approx(len(samples) / rate)
    assert transcriber.word_error_rate("Good morning, open the window.", samples, rate) <= 0.2
    assert median_pitch(samples, rate) < 150


def test_it_plays_while_the_audio_is_made_and_stop_cancels(page, singer):
    singer.hold_after(30)
    page.get_by_label("Text", exact=True).press("Control+Enter")
    eventually(lambda: page.evaluate("played.some((buffer) => buffer.peak > 0.1)"))
    assert any(singer.left.values())
    press(page, "Stop")
    eventually(lambda: not singer.left)
    expect(page.get_by_role("alert")).to_have_count(0)


def test_a_designed_voice_is_saved_as_the_speaker_who_was_heard(page, voices):
    open_tab(page, "Design")
    page.get_by_label("Describe the speaker").fill("a warm storyteller")
    speak(page, "one two three")
    speak(page)
    first, second = (download(page, row(page, number))[1] for number in (1, 2))
    assert first != second
    press(row(page, 1), "Play")
    open_tab(page, "Choose")
    page.locator("#voice").select_option("man")
    speak(page)
    open_tab(page, "Design")
    page.get_by_label("Describe the speaker").fill("a cold storyteller")
    save_as(page, "teller")
    expect(page.locator("#keep").get_by_role("alert")).to_contain_text("Speak with this description first")
    assert not voices.find("teller")
    page.get_by_label("Describe the speaker").fill("a warm  storyteller ")
    expect(page.locator("#design-hint")).to_contain_text("take 1")
    press(page, "Save voice")
    assert saved_clip(page, voices, "teller") == first


def test_a_random_speaker_is_saved_from_the_history(page, voices):
    page.locator("#voice").select_option("random")
    speak(page, "one two three")
    _, heard = download(page)
    speak(page, "[voice:man] one [voice:woman] two")
    page.reload()
    for number in (2, 1):
        press(row(page, number), "Save this speaker")
        page.get_by_label("A name for this speaker").fill("lucky")
        press(page, "Save")
        if number == 2:
            expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("no one speaker")
            press(page, "Cancel")
    assert saved_clip(page, voices, "lucky") == heard
    expect(page.locator("#voice")).to_have_value("lucky")


def test_the_form_and_the_clip_outlast_a_reload_and_going_back(page, singing_server):
    open_tab(page, "Clone")
    upload(page, "anna.wav", CLIP)
    expect(page.locator("#clip-name")).to_have_text("anna.wav")
    page.get_by_label("What the clip says").fill(TRANSCRIPT)
    open_tab(page, "Choose")
    page.locator("#voice").select_option("man")
    typed = {"#text": "one two three four", "#speed": "2", "#seed": "7", "#delivery": "slow"}
    for field, value in typed.items():
        page.locator(field).fill(value)
    for leave in (page.reload, lambda: (page.goto(f"{singing_server.url}/health"), page.go_back())):
        leave()
        expect(page.locator("#voice")).to_contain_text("alloy")
        for field, value in (typed | {"#voice": "man", "#transcript": TRANSCRIPT}).items():
            expect(page.locator(field)).to_have_value(value)
        expect(page.locator("#speed-shown")).to_have_text("2×")
        expect(page.locator("#clip-name")).to_have_text("anna.wav")
    speak(page)
    expect(row(page, 1)).to_contain_text("man · slow · 2× · seed 7")


def test_a_long_text_shows_its_wait_its_progress_and_its_end(page, singer):
    singer.hold_after(0)
    page.get_by_label("Text", exact=True).fill(LONG_TEXT)
    press(page, "Speak")
    expect(page.locator("#status")).to_contain_text("waiting for the first audio")
    expect(page.get_by_role("progressbar")).to_be_visible()
    for share in (0.05, 0.11):
        singer.hold_after(30)
        eventually(lambda share=share: share < page.evaluate("progress.value") < 0.9)
    singer.resume()
    expect(page.locator("#status")).to_have_text("Take 1 is done.")
    expect(page.get_by_role("progressbar")).to_be_hidden()


def test_a_download_is_whole_or_marked_partial(page, singer):
    speak(page, "one two")
    assert "partial" not in download(page)[0]
    singer.hold_after(0)
    press(page, "Speak")
    expect(page.locator("#status")).to_contain_text("waiting")
    expect(page.locator("#download")).to_be_disabled()
    press(page, "Stop")
    expect(page.get_by_role("listitem")).to_have_count(1)
    eventually(lambda: not singer.left)

    speak_in_part(page, singer)
    for then in (lambda: None, lambda: press(page, "Stop"), page.reload):
        then()
        expect(page.locator("#download")).to_have_text("Download part")
        name, file = download(page)
        assert name.startswith("vox8-3-") and name.endswith("-partial.wav")
        assert 4 <= len(decode(file)[0]) / RATE < 5
        eventually(lambda: page.evaluate(STORED_SECONDS)[-1] >= 4)
    expect(row(page, 3)).to_contain_text("partial")


def test_a_take_that_breaks_off_or_is_left_is_kept_as_partial(page, singer):
    speak_in_part(page, singer)
    singer.resume(BROKEN)
    expect(page.get_by_role("alert")).to_contain_text("The audio broke off early")
    expect(page.locator("#status")).to_contain_text("Take 1 is partial")
    eventually(lambda: not singer.left)
    speak_in_part(page, singer)
    eventually(lambda: len(page.evaluate(STORED_SECONDS)) == 2)
    page.reload()
    expect(page.locator("#status")).to_contain_text("Take 2 is partial")
    assert download(page)[0].endswith("-partial.wav")


def test_earlier_takes_stay_and_can_be_repeated(page):
    page.locator("#voice").select_option("man")
    speak(page, "<i>one</i> two")
    seed, first = page.locator("#used-seed").inner_text(), download(page)
    page.locator("#voice").select_option("woman")
    speak(page, "three")
    eventually(lambda: len(page.evaluate(STORED_SECONDS)) == 2)
    page.reload()
    expect(row(page, 1)).to_contain_text("<i>one</i> two")
    expect(row(page, 1)).to_contain_text(f"man · seed {seed}")
    assert download(page, row(page, 1)) == first
    press(row(page, 1), "Reuse")
    speak(page)
    name, again = download(page)
    assert again == first[1] and name != first[0]

    answer(page, True)
    press(row(page, 3), "Remove")
    eventually(lambda: len(page.evaluate(STORED_SECONDS)) == 2)
    expect(page.locator("#status")).to_have_text("Take 2 is done.")
    answer(page, True)
    press(page, "Remove all")
    eventually(lambda: not page.evaluate(STORED_SECONDS))
    expect(page.locator("#download")).to_be_disabled()


def test_the_microphone_is_off_whenever_nothing_is_recorded(page, voices):
    open_tab(page, "Clone")
    record(page, clicks=2)
    press(page, "Stop recording")
    expect_microphone_off(page, 1)
    expect(page.locator("#clip-name")).to_have_text("Your recording")

    upload(page, "earlier.wav", CLIP)
    expect(page.locator("#clip-name")).to_have_text("earlier.wav")
    record(page)
    save_as(page, "me")
    assert decode(saved_clip(page, voices, "me"))[2] == "opus"
    expect_microphone_off(page, 2)

    open_tab(page, "Clone")
    record(page)
    open_tab(page, "Design")
    expect_microphone_off(page, 3)

    open_tab(page, "Clone")
    record(page)
    page.evaluate("Object.defineProperty(document, 'hidden', { value: true })")  # Headless tabs are never hidden.
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    expect_microphone_off(page, 4)

    page.evaluate("void (window.permission = new Promise((resolve) => (window.allow = resolve)))")
    press(page, "Record")
    open_tab(page, "Design")
    page.evaluate("allow()")
    expect_microphone_off(page, 5)


def test_the_same_file_can_be_chosen_again_and_the_transcript_stays(page, voices):
    def choose():
        with page.expect_file_chooser() as chooser:
            press(page, "Upload a clip")
        chooser.value.set_files(CLIP_PATH)
        expect(page.locator("#clip-name")).to_have_text("woman.wav")
        expect(page.locator("#file")).to_have_value("")  # Else a real dialog reports no change.
        expect(page.locator("#transcript")).to_have_value(TRANSCRIPT)

    open_tab(page, "Clone")
    page.get_by_label("What the clip says").fill(TRANSCRIPT)
    choose()
    record(page)
    press(page, "Stop recording")
    expect(page.locator("#clip-name")).to_have_text("Your recording")
    expect(page.locator("#transcript")).to_have_value(TRANSCRIPT)
    expect(page.locator("#clip-notes")).to_contain_text("Check that the transcript is this clip's")
    choose()
    save_as(page, "anna")
    assert saved_clip(page, voices, "anna") == CLIP


def test_a_bad_clip_is_named_at_once_and_a_cut_one_is_mentioned(page):
    open_tab(page, "Clone")
    for content, reason in ((b"", "empty"), (b"a letter", "not audio"), (hum(121), "longer than 120 s")):
        upload(page, "bad.wav", content)
        expect(page.locator("#clip-error")).to_contain_text(re.compile(f"“bad.wav” cannot be used: .*{reason}"))
    expect(page.locator("#clip")).to_be_hidden()
    page.get_by_label("What the clip says").fill(TRANSCRIPT)
    upload(page, "long.wav", hum(40))
    notes = re.compile("The clip was cut.*The transcript is not used")
    expect(page.locator("#clip-notes")).to_contain_text(notes)
    expect(page.locator("#clip-error")).to_be_hidden()
    speak(page, "one")
    expect(page.locator("#notes")).to_contain_text(notes)
    save_as(page, "long")
    expect(page.locator("#saved")).to_contain_text(notes)


def test_a_slow_server_is_buffered_and_the_page_says_why(page, singer):
    singer.delay = 0.25  # for 0.16 s of audio
    page.locator("#voice").select_option("man")
    page.get_by_label("Text", exact=True).fill("Yesterday's wonderful weather brightened everybody's afternoon.")
    press(page, "Speak")
    expect(page.locator("#status")).to_contain_text("slower than real time")
    expect(page.locator("#stop")).to_be_disabled()
    played = page.evaluate("played")
    dropouts = sum(after["when"] > before["when"] + before["seconds"] + 1e-3 for before, after in pairwise(played))
    assert dropouts <= 1  # A loaded machine may cause one.
    assert sum(buffer["seconds"] for buffer in played) == pytest.approx(len(decode(download(page)[1])[0]) / RATE)


def test_a_seed_is_checked_beside_its_field(page):
    for seed in ("abc", "-1", str(2**63)):
        page.get_by_label("Seed").fill(seed)
        expect(page.locator("#seed-error")).to_be_hidden()
        press(page, "Speak")
        expect(page.locator("#seed-error")).to_contain_text("A seed is a whole number")
    for seed in ("42 ", str(2**63 - 1)):
        page.get_by_label("Seed").fill(seed)
        speak(page, "one")
        expect(page.locator("#used-seed")).to_have_text(seed.strip())
    expect(page.get_by_role("alert")).to_have_count(0)


def test_a_refused_microphone_is_explained_until_the_next_action(page):
    page.evaluate("window.permission = { then: (_, no) => no(new DOMException('Denied', 'NotAllowedError')) }; 0")
    open_tab(page, "Clone")
    press(page, "Record")
    expect(page.locator("#clip-error")).to_contain_text("The microphone is blocked")
    expect(page.locator("#record")).to_have_text("Record")
    upload(page, "anna.wav", CLIP)
    expect(page.get_by_role("alert")).to_have_count(0)


def test_a_failed_list_of_voices_keeps_the_choice_and_can_be_tried_again(page):
    page.locator("#voice").select_option("man")
    page.route("**/voices", lambda route: route.fulfill(status=502, body="<html>Bad Gateway</html>"))
    page.reload()
    expect(page.get_by_role("alert")).to_have_text("The voices could not be listed: the server answered with error 502")
    expect(page.locator("#voice")).to_have_value("man")
    page.unroute("**/voices")
    press(page, "Try again")
    expect(page.locator("#voice")).to_contain_text("alloy")
    expect(page.locator("#voice")).to_have_value("man")
    expect(page.get_by_role("alert")).to_have_count(0)


def test_a_taken_name_is_replaced_only_if_the_user_agrees(page, voices):
    voices.add("anna", hum(1))
    for name, question in (("anna", "already a voice named “anna”"), ("Alloy", "“alloy” is a built-in voice")):
        open_tab(page, "Clone")
        upload(page, "anna.wav", CLIP)
        before, asked = voices.list(), answer(page, False)
        save_as(page, name)
        eventually(lambda asked=asked: page.get_by_role("button", name="Save voice").is_enabled() and asked)
        assert question in asked[0]
        assert voices.list() == before and (voices.folder / "anna.voice").exists()
        answer(page, True)
        press(page, "Save voice")
        assert saved_clip(page, voices, name) == CLIP


def test_a_double_click_saves_once(page, voices):
    posts = []
    page.on("request", lambda request: request.method == "POST" and "voices" in request.url and posts.append(request))
    open_tab(page, "Clone")
    upload(page, "anna.wav", CLIP)
    page.get_by_label("A name for this voice").fill("anna")
    page.get_by_role("button", name="Save voice").dblclick()
    assert saved_clip(page, voices, "anna") == CLIP
    expect(page.locator("#delete")).to_be_enabled()
    expect(page.get_by_role("alert")).to_have_count(0)
    assert len(posts) == 1


def test_pause_and_seek_by_keyboard_with_the_spoken_word_lit(page):
    page.get_by_label("Light up each word").check()
    speak(page, "(whispering) 𠮷 " + " ".join(f"w{letter}x" for letter in "abcdefghijklmnopqrstuvwxyz"))
    expect(page.locator("#notes")).to_contain_text("“whispering” was taken as a style")
    expect(page.locator("#notes")).to_contain_text("estimates")
    press(page, "Pause")
    position, lit = page.get_by_role("slider", name="Position"), []
    position.press("Home")
    for second in (2, 4, 6):
        position.press("ArrowRight")
        expect(page.locator("#time")).to_contain_text(f"0:0{second} / 0:1")
        lit.append(page.locator("mark").inner_text())
    assert all(re.fullmatch("w.x", word) for word in lit) and lit == sorted(set(lit))
    position.press("ArrowLeft")
    expect(page.locator("mark")).to_have_text(lit[1])
    position.press("Space")
    expect(page.locator("#time")).not_to_contain_text("0:04 /")
    position.press("End")
    expect(page.locator("#play")).to_have_text("Play")
    expect(page.locator("mark")).to_have_count(0)


def test_every_format_holds_the_take_that_was_heard(page, singer):
    speak(page, "one two")
    heard, asked = decode(download(page)[1])[0], len(singer.takes)
    for name in ("mp3", "opus", "aac", "flac"):
        page.get_by_label("Download format").select_option(name)
        file_name, file = download(page)
        samples, rate, codec = decode(file)
        assert (file_name.rpartition(".")[2], codec, rate) == (name, name, RATE)
        assert len(samples) == pytest.approx(len(heard), abs=3000)
        assert samples.std() == pytest.approx(heard.std(), rel=0.1)
    assert np.array_equal(samples, heard)
    assert len(singer.takes) == asked


def test_flac_holds_every_sample_value_exactly(singing_server):
    pcm = np.arange(-(2**15), 2**15, dtype="<i2")
    file = singing_server.client.post("/page/encode/flac", content=pcm.tobytes()).content
    assert np.array_equal(decode(file)[0] * 2**15, pcm)


def test_the_routes_of_the_page_refuse_bad_input(singing_server):
    post = singing_server.client.post
    answers = [post("/page/encode/mp3", content=body) for body in (b"", b"odd")]
    answers += [post("/page/encode/m4a", content=b"even"), post("/page/check-clip")]
    assert [each.status_code for each in answers] == [400] * 4


def test_it_works_without_storage_and_says_so(page):
    page.add_init_script("IDBFactory.prototype.open = Storage.prototype.setItem = () => { throw new Error(); };")
    page.reload()
    speak(page, "one")
    speak(page, "two")
    expect(page.get_by_role("alert")).to_contain_text("a reload may lose your work")
    assert len(decode(download(page, row(page, 1))[1])[0]) > 0


def test_clone_save_and_delete_behind_a_key(browser, visit, serve, hummer):
    server = serve(api_key="k")
    with browser.new_context(http_credentials={"username": "", "password": "wrong"}) as stranger:
        (page := stranger.new_page()).goto(server.url)
        expect(page.locator("body")).to_have_text(re.compile("^This vox8 server needs its API key"))

    page = visit(server, http_credentials={"username": "", "password": "k"}, color_scheme="dark")
    open_tab(page, "Clone")
    expect(page.get_by_text("permission to use")).to_be_visible()
    upload(page, "anna.wav", CLIP)
    speak(page, "hello")
    assert (hummer.takes[-1].mode, hummer.takes[-1].clip is not None) == ("reference", True)
    page.get_by_label("What the clip says").fill(TRANSCRIPT)
    photograph(page, "clone-dark")
    save_as(page, "Grandma O'Neill (Zoë)")
    expect(page.locator("#voice")).to_have_value("Grandma O'Neill (Zoë)")
    speak(page)
    assert hummer.takes[-1].mode == "both"
    answer(page, True)
    press(page, "Delete")
    expect(page.locator("#voice")).not_to_contain_text("Grandma")


def test_design_a_voice_on_a_phone_and_read_errors_as_text(page, singer):
    page.set_viewport_size({"width": 380, "height": 740})
    open_tab(page, "Design")
    press(page, "Speak")
    expect(page.get_by_role("alert")).to_have_text("Describe the speaker first")
    page.get_by_label("Describe the speaker").fill("an old sailor")
    speak(page, "one two three")
    assert singer.takes[-1].style == "an old sailor"
    save_as(page, "<b>x</b>")
    expect(page.get_by_role("alert")).to_contain_text("<b>x</b>")
    photograph(page, "phone")
    assert page.evaluate("document.documentElement.scrollWidth") == 380
