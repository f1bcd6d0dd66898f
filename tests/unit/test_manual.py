"""The manual's links lead somewhere, and its generated page is current."""

import re
import runpy

import pytest

from tests.support.programs import CHECKOUT

PAGES = sorted([*CHECKOUT.glob("*.md"), *CHECKOUT.glob("docs/*.md"), *CHECKOUT.glob("examples/**/*.md")])


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.+)$", page.read_text())
    return {re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings}


def links(page):
    return [each for each in re.findall(r"\]\(([^)\s]+)\)", page.read_text()) if "://" not in each]


def leads_somewhere(page, link):
    path, _, anchor = link.partition("#")
    target = page.parent / path if path else page
    return target.exists() and (not anchor or anchor in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(CHECKOUT)))
def test_every_link_leads_somewhere(page):
    assert [link for link in links(page) if not leads_somewhere(page, link)] == []


def test_the_index_lists_every_page():
    assert {each.name for each in CHECKOUT.glob("docs/*.md")} - set(links(CHECKOUT / "docs/README.md")) == {"README.md"}


def test_the_command_reference_is_current():
    generated = runpy.run_path(str(CHECKOUT / "dev/reference.py"))["page"]()
    assert (CHECKOUT / "docs/commands.md").read_text() == generated, "run `make generate`"
