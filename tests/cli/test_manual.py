"""The manual's links lead somewhere, the tests that it names exist, and it has every drop."""

import re

import pytest

from lab.support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
RFCS = (ROOT / "docs/rfcs.md").read_text()


def prose(page):
    return re.sub(r"```.*?```", "", page.read_text(), flags=re.S)


def links(page):
    """Each is a file, and a heading's anchor or nothing."""
    return [((page.parent / (file or page.name)).resolve(), anchor)
            for file, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", prose(page))]


def anchors(page):
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-")
            for heading in re.findall(r"^#+ (.*)", prose(page), re.M)}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_to_its_file_and_heading(page):
    assert [(file, anchor) for file, anchor in links(page)
            if not file.exists() or anchor and anchor not in anchors(file)] == []


def test_the_readme_leads_to_every_page():
    assert set(PAGES[1:]) - {file for file, _ in links(PAGES[0])} == set()


def test_every_test_that_is_named_for_a_requirement_exists():
    named = set(re.findall(r"`(test_\w+)`", RFCS))
    defined = {name for path in (ROOT / "tests/replay").glob("test_*.py")
               for name in re.findall(r"^def (test_\w+)", path.read_text(), re.MULTILINE)}
    assert named and named - defined == set()


def test_every_requirement_has_a_test_or_a_reason():
    verdicts = re.findall(r"^\| .* \| (.*) \|$", RFCS, re.MULTILINE)
    assert verdicts and [verdict for verdict in verdicts if not verdict.startswith(
        ("`test_", "Not met", "Does not apply", "Test, or why not"))] == []


def test_the_manual_lists_exactly_the_drop_reasons():
    [table] = ROOT.glob("include/weir/*/drop.h")
    reasons = re.findall(r'X\(\w+, "([\w-]+)"', table.read_text())
    section = (ROOT / "docs/troubleshooting.md").read_text().split("## Drop reasons")[1]
    assert reasons and sorted(re.findall(r"`([\w-]+)`", section)) == sorted(reasons)
