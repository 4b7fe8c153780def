"""Every relative link in the manual leads to a file, and every anchor to a heading."""

import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

ROOT = Path(__file__).parent.parent
PAGES = sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
MARKDOWN = MarkdownIt("commonmark").enable("table")


def links_in(page):
    return re.findall(r'<\w+ [^>]*?\b(?:href|src)="([^"]*)"', MARKDOWN.render(page.read_text("utf-8")))


def anchors_in(page):
    """GitHub drops a heading's punctuation, joins its words with hyphens, and numbers a repeat."""
    headings = re.findall(r"<h\d>(.*?)</h\d>", MARKDOWN.render(page.read_text("utf-8")))
    names = [re.sub(r"<[^>]*>|&\w+;|[^\w -]", "", each).lower().replace(" ", "-") for each in headings]
    return {f"{name}-{n}" if n else name for name in names for n in range(names.count(name))}


def is_dead(link, page):
    url = urlsplit(link)
    if url.scheme or url.netloc:
        return False
    target = page.parent / unquote(url.path) if url.path else page
    if not target.exists():
        return True
    return bool(url.fragment) and target.suffix == ".md" and unquote(url.fragment) not in anchors_in(target)


def dead_links(page):
    return [link for link in links_in(page) if is_dead(link, page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_no_link_is_dead(page):
    assert dead_links(page) == []


def test_dead_links_are_found_and_live_ones_are_not(tmp_path):
    (tmp_path / "other.md").write_text("## 2. A backend's `own` cut\n\n```sh\n# comment\n```\n")
    (page := tmp_path / "page.md").write_text(
        "# Top\n\n"
        "[a](#top) [b](other.md#2-a-backends-own-cut) [c](https://example.com/x#y) `[d](code.md)`\n\n"
        '[e](gone.md) [f](#gone) [g](other.md#comment) ![h](gone.svg) <img width="9" src="gone.png">\n'
    )
    assert dead_links(page) == ["gone.md", "#gone", "other.md#comment", "gone.svg", "gone.png"]
