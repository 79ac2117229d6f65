"""What the README and the pages under docs/ point to exists."""

import re
from urllib.parse import unquote, urlsplit

import pytest
from manual import PAGES, ROOT, code_blocks, tokens


def inline_parts(page):
    return [part for token in tokens(page.read_text("utf-8")) for part in token.children or ()]


def anchors(page):
    """As GitHub makes them from headings."""
    found = tokens(page.read_text("utf-8"))
    titles = [
        found[n + 1].children for n, token in enumerate(found) if token.type == "heading_open"
    ]
    texts = ("".join(part.content for part in title).lower() for title in titles)
    return {re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in texts}


def leads_somewhere(page, link):
    target = page.parent / unquote(link.path) if link.path else page
    return target.exists() and (not link.fragment or unquote(link.fragment) in anchors(target))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    addresses = (part.attrs.get("href") or part.attrs.get("src") for part in inline_parts(page))
    links = [link for link in map(urlsplit, filter(None, addresses)) if not link.scheme]
    assert [link.geturl() for link in links if not leads_somewhere(page, link)] == []


def test_the_make_targets_that_are_named_exist():
    code = [source for page in PAGES for _, source in code_blocks(page.read_text("utf-8"))]
    code += [p.content for page in PAGES for p in inline_parts(page) if p.type == "code_inline"]
    named = set(re.findall(r"^make ([\w-]+)", "\n".join(code), re.MULTILINE))
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text("utf-8"), re.MULTILINE)
    assert {"run", "test"} <= named <= set(targets)
