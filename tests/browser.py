"""Headless Chromium, for the tests of pages."""

import contextlib
import shutil

import pytest
from playwright.sync_api import sync_playwright

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
needs_chromium = pytest.mark.skipif(not CHROMIUM, reason="there is no chromium on PATH")

QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]
# Each window would start renderers for its address bar and a spare one, which is two thirds of its cost.
UNUSED_FEATURES = ["WebUIOmniboxPopup", "WebUIOmniboxAimPopup", "SpareRendererForSitePerProcess"]
DISABLE = "--disable-features="


@contextlib.contextmanager
def chromium(*flags):
    with sync_playwright() as playwright:
        # Chromium heeds only the last such switch, so ours has to repeat Playwright's.
        with playwright.chromium.launch(executable_path=CHROMIUM, args=[*QUIET, "--enable-automation"]) as probe:
            words = probe.new_browser_cdp_session().send("Browser.getBrowserCommandLine")["arguments"]
        features = [word.removeprefix(DISABLE) for word in words if word.startswith(DISABLE)] + UNUSED_FEATURES
        args = [*QUIET, DISABLE + ",".join(features), *flags]
        with playwright.chromium.launch(executable_path=CHROMIUM, args=args) as browser:
            yield browser
