"""A real Chromium, and pages in it that note whatever goes wrong."""

import functools
import subprocess
from contextlib import asynccontextmanager

import pytest
from playwright.async_api import async_playwright

from tests.support.programs import CHECKOUT, unavailable

CANNOT_INSTALL = 3
# Chromium would otherwise call home.
QUIET = ["--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"]


@functools.cache
def chromium():
    done = subprocess.run([CHECKOUT / "dev/browser"], capture_output=True, text=True)
    if done.returncode == CANNOT_INSTALL:
        unavailable(done.stderr.strip())
    if done.returncode:
        pytest.fail(f"dev/browser failed: {done.stderr.strip()}", pytrace=False)
    return done.stdout.strip()


@asynccontextmanager
async def running_browser():
    program = chromium()
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program, args=QUIET)
        try:
            yield browser
        finally:
            await browser.close()


@asynccontextmanager
async def watched_page(browser, **options):
    """Fails if a script raises, a dialog opens, the content policy is broken or a request goes to another origin."""
    context = await browser.new_context(**{"viewport": {"width": 1440, "height": 900}, **options})
    context.set_default_timeout(20_000)
    page, faults, requested = await context.new_page(), [], []
    context.on("request", lambda request: requested.append(request.url))
    page.on("pageerror", lambda error: faults.append(f"a script raised {error}"))
    page.on("dialog", lambda dialog: faults.append(f"a dialog said {dialog.message}") or dialog.dismiss())
    page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
    try:
        yield page
    finally:
        await context.close()
    assert not faults
    assert len({url.split("/")[2] for url in requested}) <= 1, requested
