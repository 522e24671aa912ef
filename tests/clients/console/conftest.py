"""Headless Chromium."""

import shutil
from collections.abc import Iterator

import pytest
from playwright.sync_api import Browser, Page, expect, sync_playwright

from conftest import Brokers
from harness.brokers.ringmill import Ringmill
from harness.wait import TIMEOUT_S


@pytest.fixture(scope="package")
def browser() -> Iterator[Browser]:
    expect.set_options(timeout=TIMEOUT_S * 1000)
    flags = ["--disable-background-networking", "--disable-gpu"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


@pytest.fixture
def page(browser: Browser) -> Iterator[Page]:
    with browser.new_page(timezone_id="UTC", viewport={"width": 1280, "height": 900}) as page:
        faults: list[Exception] = []
        page.on("pageerror", lambda fault: faults.append(fault))
        yield page
        assert not faults
        assert page.locator("img").count() == 0


@pytest.fixture
def broker(brokers: Brokers) -> Ringmill:
    return brokers.start()
