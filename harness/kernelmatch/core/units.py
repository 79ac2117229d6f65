"""Formats times, byte counts and sizes for people to read."""

import math

_ROUNDS_TO_ONE = 0.9995  # With three digits, this much of a unit is shown as 1.00.


def format_three_digits(value: float) -> str:
    """Return three significant digits without an exponent, such as 0.0123 or 12,300."""
    if value == 0 or not math.isfinite(value):
        return f"{value:g}"
    rounded = float(f"{value:.3g}")
    decimals = max(0, 2 - math.floor(math.log10(abs(rounded))))
    return f"{rounded:,.{decimals}f}"


def format_seconds(seconds: float) -> str:
    for unit, scale in (("s", 1.0), ("ms", 1e-3)):
        if seconds >= _ROUNDS_TO_ONE * scale:
            return f"{format_three_digits(seconds / scale)} {unit}"
    return f"{format_three_digits(seconds * 1e6)} µs"


def format_bytes(count: float) -> str:
    for unit, scale in (("TB", 1e12), ("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if count >= _ROUNDS_TO_ONE * scale:
            return f"{format_three_digits(count / scale)} {unit}"
    return f"{count:.0f} bytes"


def format_size(shape: tuple[int, ...]) -> str:
    return "x".join(map(str, shape))
