"""Generated files are current, and the manual's links lead somewhere."""

import re

import pytest
from blocks import CHECKOUT, PAGES
from references import REFERENCES


@pytest.mark.parametrize("path", REFERENCES)
def test_a_generated_file_is_current(path):
    assert (CHECKOUT / path).read_text("utf-8") == REFERENCES[path](), "Run: make references"


def prose(page):
    return re.sub(r"(?s)```.*?```", "", page.read_text("utf-8"))


def anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", prose(page))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_lead_somewhere():
    broken = []
    for page in PAGES:
        for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", re.sub(r"`[^`\n]*`", "", prose(page))):
            path, _, anchor = link.partition("#")
            target = page.parent / path if path else page
            if not target.exists() or (anchor and anchor not in anchors(target)):
                broken.append(f"{page.relative_to(CHECKOUT)}: {link}")
    assert not broken, "\n".join(broken)


def test_the_readme_leads_to_every_page():
    readme = (CHECKOUT / "README.md").read_text("utf-8")
    pages = [page.relative_to(CHECKOUT).as_posix() for page in CHECKOUT.glob("docs/**/*.md")]
    assert [page for page in pages if f"({page}" not in readme] == []
