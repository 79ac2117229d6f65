"""Helpers that word messages, and that escape a user's text for terminals, Markdown and CSV."""

import re
from collections.abc import Iterable, Sequence
from difflib import get_close_matches

from kernelmatch.core.errors import KernelmatchError


def suggest_names(unknown: str, known: Iterable[str]) -> str:
    """Return the advice that ends a message about an unknown name."""
    names = list(dict.fromkeys(known))
    choices = f"choose from {', '.join(names)}" if names else "there are none to choose from"
    close = get_close_matches(unknown, names, n=1)
    return f"did you mean {close[0]}? ({choices})" if close else choices


def require_among(kind: str, names: Iterable[str], known: Iterable[str]) -> None:
    """Raise, with suggestions, if one of the names is not among the known ones."""
    choices = list(known)
    for name in names:
        if name not in choices:
            raise KernelmatchError(f"there is no {kind} {name!r}; {suggest_names(name, choices)}")


def pluralise(number: int, noun: str) -> str:
    """Return text such as "1 frame" or "1,200 frames"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def join_names(names: Sequence[str], max_names: int = 4) -> str:
    """Return text such as "a, b and c", or "a, b, c and 5 others" if there are too many."""
    if len(names) > max_names:
        names = [*names[: max_names - 1], f"{len(names) - max_names + 1} others"]
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"


def printable(text: str) -> str:
    """Spell out control characters, which terminals obey and XML forbids, and lone surrogates."""
    return re.sub(
        "[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]",
        lambda match: match[0].encode("unicode_escape").decode(),
        text.replace("\r\n", "\n"),
    )


def one_line(text: str) -> str:
    return " ".join(printable(text).split())


def escape_markdown(text: str) -> str:
    """Escape the text so that it cannot become HTML, emphasis, a link, a cell or a formula."""
    # An underscore inside a word, as in stack_mean, means nothing to Markdown.
    text = re.sub(r"[\\`*\[\]|$~#]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", one_line(text))
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def csv_cell(value: object) -> object:
    """Format a value for CSV. An apostrophe stops a spreadsheet from running text as a formula."""
    if isinstance(value, str):
        text = value.replace("\r", " ")
        return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
    return f"{value:.6g}" if isinstance(value, float) else value
