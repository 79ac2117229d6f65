"""Sizes, as users write them and as run files hold them."""

import math
import re
from collections.abc import Sequence

from kernelmatch.core.errors import KernelmatchError

Size = tuple[int, ...]


def parse_size(size: str | int | Sequence[int]) -> Size:
    text = "x".join(map(str, size)) if isinstance(size, tuple | list) else str(size)
    parts = [each.strip() for each in re.split(r"[xX\N{MULTIPLICATION SIGN}]", text)]
    if not all(re.fullmatch(r"\d{1,18}", each) and int(each) for each in parts):
        raise KernelmatchError(
            f"{size!r} is not a size; write height x width, as in 1080x1920, or as many whole "
            "lengths as the operation has axes"
        )
    return tuple(map(int, parts))


def describe_axes(axes: Sequence[str]) -> str:
    return " x ".join(axes or ("height", "width"))


def count_elements(size: str) -> int:
    """Of a recorded size, whatever its form: the product of its numbers."""
    return math.prod(max(1, int(each)) for each in re.findall(r"\d{1,18}", size))
