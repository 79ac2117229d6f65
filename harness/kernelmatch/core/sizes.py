"""Sizes such as 1080x1920, as users write them and as run files hold them."""

import math
import re
from collections.abc import Sequence

from kernelmatch.core.errors import KernelmatchError

Size = tuple[int, ...]


def parse_size(size: str | int | Sequence[int]) -> Size:
    text = "x".join(map(str, size)) if isinstance(size, tuple | list) else str(size)
    lengths = [part.strip() for part in re.split(r"[xX\N{MULTIPLICATION SIGN}]", text)]
    if not all(re.fullmatch(r"\d{1,18}", length) and int(length) > 0 for length in lengths):
        raise KernelmatchError(
            f"{size!r} is not a size; write height x width, as in 1080x1920, or as many whole "
            "lengths as the operation has axes"
        )
    return tuple(map(int, lengths))


def describe_axes(axes: Sequence[str]) -> str:
    return " x ".join(axes or ("height", "width"))


def count_elements(size: str) -> int:
    """Return the product of the numbers in a size's text. A later release may word it otherwise."""
    return math.prod(max(1, int(digits)) for digits in re.findall(r"\d{1,18}", size))
