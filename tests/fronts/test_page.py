"""The page in headless Chromium. Set VOX8_SCREENSHOTS to a folder to keep pictures of it."""

import os
import re
import shutil
import wave
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.fronts.rig import BROKEN, TRANSCRIPT, decode, eventually
from tests.pitch import median_pitch
from vox8.loading.folder import DEMO_FOLDER

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
pytestmark = pytest.mark.skipif(not CHROMIUM, reason="there is no chromium on PATH")

CLIP_PATH = DEMO_FOLDER / "voices" / "woman.wav"
FLAGS = [
    *("--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"),
    *("--use-fake-ui-for-media-stream", "--use-fake-device-for-media-stream"),
    f"--use-file-for-fake-audio-capture={CLIP_PATH}",
]
# Notes what is sent to the speakers.
LISTEN = """
window.played = [];
const start = AudioBufferSourceNode.prototype.start;
AudioBufferSourceNode.prototype.start = function (when) {
  played.push({ when, seconds: this.buffer.duration, peak: Math.max(...this.buffer.getChannelData(0)) });
  start.call(this, when);
};
"""
HAS_TALL_BARS = """() => {
  const { width, height } = waveform;
  const row = waveform.getContext("2d").getImageData(0, Math.round(height / 4), width, 1).data;
  return row.some((value) => value > 0);
}"""
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS) as browser:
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


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def speak_to_the_end(page):
    press(page, "Speak")
    expect(page.locator("#stop")).to_be_enabled()
    expect(page.locator("#stop")).to_be_disabled()
    expect(page.locator("#error")).to_be_hidden()


def download(page):
    with page.expect_download() as saved:
        press(page, "Download")
    return saved.value.path()


def photograph(page, name):
    if folder := os.environ.get("VOX8_SCREENSHOTS"):
        page.screenshot(path=Path(folder) / f"{name}.png", full_page=True)


def test_type_choose_hear_and_download(visit, demo_server, transcriber):
    page = visit(demo_server)
    assert not page.evaluate(HAS_TALL_BARS)
    page.get_by_label("Text").fill("Good morning, open the window.")
    page.locator("#voice").select_option("man")
    speak_to_the_end(page)
    photograph(page, "spoken")
    assert page.evaluate(HAS_TALL_BARS)
    expect(page.locator("#first-audio")).to_have_text(re.compile(r"\d+ ms"))
    file = download(page)
    samples, rate, _ = decode(file.read_bytes())
    with wave.open(str(file)) as header:
        assert header.getnframes() == len(samples)
    assert sum(buffer["seconds"] for buffer in page.evaluate("played")) == pytest.approx(len(samples) / rate)
    assert transcriber.word_error_rate("Good morning, open the window.", samples, rate) <= 0.2
    assert median_pitch(samples, rate) < 150


def test_it_plays_while_the_audio_is_made_and_stop_cancels(visit, server, hummer):
    page = visit(server)
    hummer.hold_after(5)
    page.get_by_label("Text").press("Control+Enter")
    eventually(lambda: page.evaluate("played.some((buffer) => buffer.peak > 0.1)"))
    assert any(hummer.left.values())
    press(page, "Stop")
    eventually(lambda: not hummer.left)
    expect(page.locator("#error")).to_be_hidden()
    assert len(decode(download(page).read_bytes())[0]) > 0


def test_record_clone_save_and_delete_behind_a_key(visit, serve, hummer):
    page = visit(serve(api_key="k"), http_credentials={"username": "", "password": "k"}, color_scheme="dark")
    page.get_by_label("Text").fill("hello")
    page.get_by_text("Clone", exact=True).click()
    expect(page.get_by_text("permission to use")).to_be_visible()
    press(page, "Record")
    page.wait_for_timeout(3000)
    press(page, "Stop recording")
    expect(page.locator("#clip-name")).to_have_text("Your recording")
    speak_to_the_end(page)
    assert (hummer.takes[-1].mode, hummer.takes[-1].clip is not None) == ("reference", True)

    page.locator("#file").set_input_files(CLIP_PATH)
    page.get_by_label("What the clip says").fill(TRANSCRIPT)
    page.get_by_label("A name for this voice").fill("Grandma Zoë")
    photograph(page, "clone-dark")
    press(page, "Save voice")
    expect(page.locator("#voice")).to_have_value("Grandma Zoë")
    speak_to_the_end(page)
    assert hummer.takes[-1].mode == "both"
    page.on("dialog", lambda dialog: dialog.accept())
    press(page, "Delete")
    expect(page.locator("#voice")).not_to_contain_text("Grandma")


def test_design_a_voice_on_a_phone_and_read_errors_as_text(visit, server, hummer):
    page = visit(server, viewport={"width": 380, "height": 740})
    page.get_by_label("Text").fill("one two three")
    page.get_by_text("Design", exact=True).click()
    press(page, "Speak")
    expect(page.get_by_role("alert")).to_have_text("Describe the speaker first")
    page.get_by_label("Describe the speaker").fill("an old sailor")
    speak_to_the_end(page)
    assert hummer.takes[-1].style == "an old sailor"
    page.get_by_label("A name for this voice").fill("<b>x</b>")
    press(page, "Save voice")
    expect(page.get_by_role("alert")).to_contain_text("<b>x</b>")
    photograph(page, "phone")
    assert page.evaluate("document.documentElement.scrollWidth") == 380

    page.get_by_label("A name for this voice").fill("sailor")
    press(page, "Save voice")
    expect(page.locator("#voice")).to_have_value("sailor")
    assert server.host.engine.voice("sailor").clip is not None  # the speaker who was heard

    hummer.hold_after(3)
    with page.expect_response("**/speech"):
        press(page, "Speak")
    hummer.resume(BROKEN)
    expect(page.get_by_role("alert")).to_have_text("The audio broke off early")
