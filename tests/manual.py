"""The README and the pages under docs/, read as a Markdown viewer reads them."""

import shlex
from pathlib import Path

from markdown_it import MarkdownIt  # Installed with rich.

ROOT = Path(__file__).parents[1]
README = ROOT / "README.md"
PAGES = [README, ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]


def tokens(text):
    return MarkdownIt().enable("table").parse(text)


def code_blocks(text):
    """Each block's language and source. An indented block has no language."""
    return [(t.info, t.content) for t in tokens(text) if t.type in ("fence", "code_block")]


def commands(source):
    """The words of each command in a shell block."""
    lines = source.replace("\\\n", " ").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]
