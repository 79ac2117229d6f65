"""Numbers as people read them."""

import math


def format_three_digits(value: float) -> str:
    if value == 0 or not math.isfinite(value):
        return f"{value:g}"
    rounded = float(f"{value:.3g}")
    return f"{rounded:,.{max(0, 2 - math.floor(math.log10(abs(rounded))))}f}"


def format_seconds(seconds: float) -> str:
    for unit, scale in (("s", 1.0), ("ms", 1e-3)):
        if seconds >= 0.9995 * scale:
            return f"{format_three_digits(seconds / scale)} {unit}"
    return f"{format_three_digits(seconds * 1e6)} µs"


def format_bytes(count: float) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= 0.9995 * scale:
            return f"{format_three_digits(count / scale)} {unit}"
    return f"{count:.0f} bytes"


def format_size(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))
