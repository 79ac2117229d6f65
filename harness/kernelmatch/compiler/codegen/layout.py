"""Indents generated source, and keeps it within the width of a page."""

import json
import re
import textwrap
from collections.abc import Iterable, Sequence

WIDTH = 100
Lines = list[str]
_BREAKS_BEFORE = (" ? ", " : ", " if ", " else ", " or ", " and ", " || ", " && ", " + ", " - ")
_STRING = re.compile(r'"(?:\\.|[^"\\])*"')
_STRINGS = re.compile(rf"{_STRING.pattern}(?: {_STRING.pattern})*")
_LONGEST_BARE_TARGETS = 60


def indented(lines: Iterable[str]) -> Lines:
    return [f"    {line}" if line else "" for line in lines]


def dedented(text: str) -> Lines:
    return textwrap.dedent(text).strip().splitlines()


def paragraphs(*groups: Lines, gap: int = 1) -> Lines:
    return [line for group in groups if group for line in (*[""] * gap, *group)][gap:]


def as_tuple(items: Iterable[str]) -> str:
    items = [*items]
    return f"({items[0]},)" if len(items) == 1 else f"({', '.join(items)})"


def assignment(targets: Sequence[str], values: Sequence[str]) -> str:
    """Assign all at once. Long targets are in brackets, within which a line can break."""
    left = ", ".join(targets)
    left = as_tuple(targets) if targets[1:] and len(left) > _LONGEST_BARE_TARGETS else left
    return f"{left} = {', '.join(values)}"


def quoted(text: str) -> str:
    """Return a string literal, in pieces if it is long, so that a line can break between them."""
    pieces = re.findall(r".{1,50}(?:, |\Z)|.{1,50} |.{1,50}", text, re.DOTALL) or [""]
    return " ".join(json.dumps(piece, ensure_ascii=False) for piece in pieces)


def without_prefix(line: str, prefix: str) -> str:
    """Drop a module's name, such as "km.", wherever it stands outside a string."""
    return re.sub(rf"({_STRING.pattern})|(?<![\w.]){re.escape(prefix)}", r"\1", line)


def fitted(lines: Iterable[str]) -> Lines:
    """Fold Python, in which a triple-quoted string of several lines is C."""
    result, is_c = [], False
    for line in lines:
        margin = " " * (len(line) - len(line.lstrip()))
        is_c ^= line.endswith('"""') and line.count('"""') == 1
        commented = re.fullmatch(r"(.*\S)  ((?:#|//) line \d+)", line)
        if commented and len(line) > WIDTH:
            result.append(margin + commented[2])
            line = commented[1]
        if len(line) <= WIDTH or line.lstrip().startswith(("#", "//")):
            result.append(line)
        elif is_c:
            result += _folded(line, margin + " " * 4, 0, 0)
        else:
            result += _folded_python(line, margin)
    return [_STRINGS.sub(_joined_literals, line) for line in result]


def _joined_literals(literals: re.Match[str]) -> str:
    """Join the pieces of a string again where no break came between them."""
    return '"' + "".join(piece[1:-1] for piece in _STRING.findall(literals[0])) + '"'


def _folded_python(line: str, margin: str) -> Lines:
    statement = re.fullmatch(r"( *(?:return|if|while|[\w\[\]., *+()/%-]+? =) )(.*?)(:?)", line)
    inner_margin = margin + " " * 4
    if statement and (len(statement[1]) > 40 or any(not d for _, d in _breaks(statement[2], 0))):
        head = _folded(f"{statement[1]}(", inner_margin, 0, 1)
        return [
            *head,
            *_folded(inner_margin + statement[2], inner_margin, 1, 1),
            f"{margin}){statement[3]}",
        ]
    return _folded(line, margin + " " * (8 if line.endswith(":") else 4), 0, 1)


def _breaks(line: str, depth: int) -> list[tuple[int, int]]:
    """Return the places outside strings where a line can break, with their depth in brackets."""
    found, blanked = [], _STRING.sub(lambda match: "x" * len(match[0]), line)
    for place, character in enumerate(blanked):
        depth += (character in "([{") - (character in ")]}")
        if (character == " " and line[:place].strip()) or character == "(":
            found.append((place + (character == "("), depth))
    return found


def _folded(line: str, margin: str, depth: int, least_depth: int) -> Lines:
    """Break the line where it is least deeply nested, if that does not leave a stub."""

    def merit(choice: tuple[int, int]) -> tuple[bool, bool, int, int]:
        place, nesting = choice
        is_natural = line[place - 1] == "," or line.startswith(_BREAKS_BEFORE, place)
        return place > WIDTH // 2, is_natural, -nesting, place

    lines = []
    while len(line) > WIDTH:
        usable = [(p, d) for p, d in _breaks(line, depth) if d >= least_depth and p > len(margin)]
        if not usable:
            break
        place, depth = max([own for own in usable if own[0] <= WIDTH] or usable[:1], key=merit)
        lines.append(line[:place])
        line = margin + line[place:].lstrip()
    return [*lines, line]
