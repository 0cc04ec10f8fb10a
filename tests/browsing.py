"""report.html in headless Chromium, with the network off."""

import os
import shutil
from contextlib import contextmanager
from decimal import Decimal

import pytest

BROWSERS = "chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "microsoft-edge"
QUIET = "--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"
PHONE = {"viewport": {"width": 360, "height": 740}, "is_mobile": True, "has_touch": True}


@contextmanager
def launched():
    found = os.environ.get("NPE2STORM_BROWSER") or next(filter(None, map(shutil.which, BROWSERS)), None)
    if not found:
        pytest.skip("there is no browser; install Chromium, or name its program in NPE2STORM_BROWSER")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=found, args=QUIET)
        yield browser
        browser.close()


@contextmanager
def opened(browser, file, **device):
    """The page must raise no error, and ask for nothing beyond itself."""
    context, faults = browser.new_context(offline=True, **device), []
    page = context.new_page()
    page.on("pageerror", faults.append)
    page.on("dialog", faults.append)
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on(
        "request",
        lambda asked: asked.url.startswith((file.as_uri(), "data:", "blob:")) or faults.append(asked),
    )
    page.goto(file.as_uri())
    try:
        yield page
    finally:
        context.close()
        assert not faults


class Reader:
    """Uses the explorer in a page or a frame."""

    def __init__(self, page):
        self.page = page
        page.wait_for_selector("body.drawn")

    def shown(self):
        facts = self.page.locator("#readout dd").evaluate_all("all => all.map(e => [e.id, e.textContent])")
        return {key.removeprefix("shown-"): text for key, text in facts}

    def type(self, *state):
        for index, value in enumerate(state):
            if isinstance(value, str):
                self.page.select_option(f"#state-{index}", label=value)
            else:
                self.page.fill(f"#state-{index}", str(value))
        return self.shown()

    def choose(self, **labels):
        for key, label in labels.items():
            self.page.select_option(f"#{key.replace('_', '-')}", label=label)

    def plot(self, index):
        self.page.wait_for_selector("#maps[aria-busy=false]")
        return self.page.locator("#maps .plot").nth(index)

    def painted(self, index):
        """The numbers that a map was given, by row."""
        return self.plot(index).evaluate("plot => plot.data[0].z")

    def key(self, index):
        self.plot(index)
        return self.page.locator("#maps .key").nth(index).locator("li").all_text_contents()

    def pixel(self, index, across, up):
        """At these shares of a map's width and height."""
        self.plot(index).evaluate("plot => plot.scrollIntoView({block: 'start'})")
        box = self.plot(index).locator(".nsewdrag").bounding_box()
        return box["x"] + across * box["width"], box["y"] + (1 - up) * box["height"]


def is_rounded_outwards(text, lower, upper, by=1e-3):
    """Whether the text starts with these bounds, made no narrower and little wider."""
    low, high = map(Decimal, text[1 : text.index("]")].split(", "))
    return all(-1e-12 <= gap <= by for gap in (Decimal(lower) - low, high - Decimal(upper)))
