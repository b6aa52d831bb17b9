"""The generated docs, CRDs and keyword types are current, and links lead somewhere."""

import re
from pathlib import Path

import pytest
from markdown_it import MarkdownIt

from trimtab.cli.reference import generated_files

ROOT = Path(__file__).parents[2]
PAGES = [*ROOT.glob("*.md"), *ROOT.glob("docs/*.md"), *ROOT.glob("[bt]*/**/README.md")]


def parsed(page):
    return MarkdownIt().enable("table").parse(page.read_text(encoding="utf-8"))


def links(page):
    inline = (child for token in parsed(page) for child in token.children or ())
    targets = (token.attrGet("href") or token.attrGet("src") for token in inline)
    return [target for target in targets if target and not re.match(r"\w+:", target)]


def anchors(page):
    """As GitHub makes them."""
    tokens = parsed(page)
    titles = (tokens[n + 1].content for n, each in enumerate(tokens) if each.type == "heading_open")
    return {re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles}


def test_the_generated_files_are_current():
    for name, text in generated_files().items():
        assert (ROOT / name).read_text(encoding="utf-8") == text, "run `make docs`"


@pytest.mark.parametrize("page", sorted(PAGES), ids=lambda page: str(page.relative_to(ROOT)))
def test_relative_links_resolve(page):
    broken = []
    for link in links(page):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            broken.append(link)
    assert broken == []
