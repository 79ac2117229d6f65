"""Indenting generated source, and keeping it within the width of a page."""

import re
from collections.abc import Iterable

WIDTH = 100
Lines = list[str]
_BEFORE = (" ? ", " : ", " if ", " else ", " or ", " and ", " || ", " && ", " + ", " - ")


def indented(lines: Iterable[str]) -> Lines:
    return [f"    {line}" if line else "" for line in lines]


def paragraphs(*groups: Lines, gap: int = 1) -> Lines:
    return [line for group in groups if group for line in (*[""] * gap, *group)][gap:]


def as_tuple(items: Iterable[str]) -> str:
    items = [*items]
    return f"({', '.join(items)}{',' * (len(items) == 1)})"


def _breaks(line: str, depth: int) -> list[tuple[int, int]]:
    """The spaces outside strings, each with the depth of its brackets."""
    found, is_quoted = [], False
    for place, character in enumerate(line):
        is_quoted ^= character == '"' and line[place - 1 : place] != "\\"
        if not is_quoted:
            depth += (character in "([") - (character in ")]")
            if (character == " " and line[:place].strip()) or character == "(":
                found.append((place + (character == "("), depth))
    return found


def _folded(line: str, margin: str, depth: int, least_depth: int) -> Lines:
    """Breaks it where it is least deeply nested, if that does not leave a stub."""
    if len(line) <= WIDTH:
        return [line]
    usable = [(p, d) for p, d in _breaks(line, depth) if d >= least_depth and p > len(margin)]
    fitting = [each for each in usable if each[0] <= WIDTH] or usable[:1]
    if not fitting:
        return [line]

    def merit(choice: tuple[int, int]) -> tuple[bool, bool, int, int]:
        place, nesting = choice
        is_natural = line[place - 1] == "," or line.startswith(_BEFORE, place)
        return place > WIDTH // 2, is_natural, -nesting, place

    place, depth = max(fitting, key=merit)
    rest = margin + line[place:].lstrip()
    return [line[:place], *_folded(rest, margin, depth, least_depth)]


def fitted(lines: Iterable[str]) -> Lines:
    """Python, in which a triple-quoted string of several lines is C."""
    result, is_c = [], False
    for line in lines:
        margin = " " * (len(line) - len(line.lstrip()))
        is_c ^= line.count('"""') == 1
        statement = re.fullmatch(r"( *(?:return|if|[\w\[\]., *+()-]+? =) )(.*?)(:?)", line)
        if len(line) <= WIDTH:
            result.append(line)
        elif is_c:
            result += _folded(line, margin + " " * 4, 0, 0)
        elif statement and (
            len(statement[1]) > 40 or any(not d for _, d in _breaks(statement[2], 0))
        ):
            inner = _folded(f"{margin}    {statement[2]}", margin + " " * 4, 1, 1)
            result += [*_folded(f"{statement[1]}(", margin + " " * 4, 0, 1), *inner]
            result.append(f"{margin}){statement[3]}")
        else:
            result += _folded(line, margin + " " * (8 if line.endswith(":") else 4), 0, 1)
    return result


def quoted(text: str) -> str:
    """A string literal, in pieces if it is long, so that a line can break between them."""
    return " ".join(literals(text))


def literals(text: str) -> Lines:
    pieces = re.findall(r".{1,70}(?:, |$)|.{1,70} |.{1,70}", text)
    escaped = (each.replace("\\", "\\\\").replace('"', '\\"') for each in pieces)
    return [f'"{each}"' for each in escaped] or ['""']
