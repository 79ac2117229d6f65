"""The consoles on which commands print their tables."""

import sys

from rich.console import Console

_PIPED_WIDTH = 100


def console() -> Console:
    """Return a console with markup turned off, so that users' text is never read as markup."""
    width = None if sys.stdout.isatty() else _PIPED_WIDTH
    return Console(width=width, markup=False, highlight=False, emoji=False)
