"""Sizes, as users write them and as run files hold them."""

import math
import re

from kernelmatch.base.errors import KernelmatchError

Size = tuple[int, int]


def read_size(size: str | Size) -> Size:
    text = "x".join(map(str, size)) if isinstance(size, tuple | list) else str(size)
    found = re.fullmatch(r"\s*(\d{1,18})\s*[xX\N{MULTIPLICATION SIGN}]\s*(\d{1,18})\s*", text)
    if not found or 0 in (int(found[1]), int(found[2])):
        raise KernelmatchError(f"{size!r} is not a size; write height x width, as in 1080x1920")
    return int(found[1]), int(found[2])


def elements_in(size: str) -> int:
    """Of a recorded size, whatever its form: the product of its numbers."""
    return math.prod(max(1, int(each)) for each in re.findall(r"\d{1,18}", size))
