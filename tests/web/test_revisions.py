"""Revisions and traffic shares on the page, in a real Chromium."""

import pytest
from playwright.async_api import expect

from tests.support.release_stories import aborted, canary
from tests.web.test_page import CHAT, HOSTILE, overflows

pytestmark = pytest.mark.asyncio(loop_scope="module")


async def test_a_canary_shows_its_shares_and_leads_to_its_diff(page, serve):
    await page.goto(await serve(canary()) + CHAT)
    old, new = [
        await page.get_by_label(f"{each} to revision").locator("rect").bounding_box() for each in ("75%", "25%")
    ]
    assert old["x"] == new["x"] and old["height"] == pytest.approx(3 * new["height"], rel=0.1)
    await expect(page.locator("#revisions tbody tr").first).to_contain_text("5 of 100 requests failed")
    await page.locator(".row.revisions").get_by_label("2 serving").click()
    await expect(page.locator("#panel .diff")).to_contain_text("image: ray:2")


async def test_a_rollback_shows_rays_error_as_text_and_the_record_as_no_edit(page, serve):
    await page.goto(await serve(aborted(HOSTILE, import_path="<b>chat:v2")) + CHAT)
    row = page.locator("#revisions tbody tr").first
    for words in ("rolled back to 1", "by argocd", "<b>chat:v2", "It was aborted.", "<script>alert(2)</script>"):
        await expect(row).to_contain_text(words)
    await page.locator("#entries").get_by_text("the rollback of revision 2 is complete").click()
    await expect(page.locator("#panel")).to_contain_text("own record of the revisions changed")
    await expect(page.locator("#panel .diff")).to_have_count(0)
    await page.set_viewport_size({"width": 390, "height": 800})
    assert not await overflows(page)
