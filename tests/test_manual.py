"""The manual's links, and the modules that it names, exist."""

import re

import pytest
from harness import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "specs").glob("*.md"))]


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text("utf-8"))
    return {"", *(re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings)}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_leads_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8"))
    targets = [(page.parent / name if name else page, anchor) for name, anchor in links]
    assert [each for each in targets if not (each[0].exists() and each[1] in anchors(each[0]))] == []


def test_every_module_that_the_architecture_names_exists():
    named = re.findall(r"`([\w/]+\.py)`", (ROOT / "specs/architecture.md").read_text("utf-8"))
    paths = [path.as_posix() for folder in ("ralph", "tests") for path in (ROOT / folder).rglob("*.py")]
    assert named
    assert [name for name in named if not any(path.endswith(f"/{name}") for path in paths)] == []
