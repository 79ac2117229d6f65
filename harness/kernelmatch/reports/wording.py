"""Words and figures that the terminal, the page and the charts share."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from kernelmatch.results.records import Flag, RunRecord

WIDTH = 100
"""Of the terminal's tables and verdicts."""
LINE_WIDTH = WIDTH - 2
"""Of a verdict's indented lines."""
CACHE_NOTE = (
    "A GPU's time without transfer is the device's work alone, from a cold cache. NumPy, Numba "
    "on the CPU and OpenCV move nothing, so their time is the whole call, with warm caches."
)
STAGE_NOTE = "Each stage alone, without transfer, and its share of their sum"


class FlagNote(NamedTuple):
    mark: str
    name: str
    advice: str

    @property
    def text(self) -> str:
        return f"{self.name}: {self.advice}"


FLAGS: dict[Flag, FlagNote] = {
    "noisy": FlagNote(
        "~", "noisy", "the median was still uncertain. Close other programs and run again."
    ),
    "includes_host_time": FlagNote(
        "+",
        "includes host time",
        "the call waits for the device part-way, or the device's clock could not time it, so this "
        "is more than the device's work. Compare the resident scope, or take any wait out.",
    ),
    "throttled": FlagNote(
        "!", "throttled", "the GPU slowed down for power or heat. Let it cool and run again."
    ),
    "shared_gpu": FlagNote(
        "&", "shared GPU", "another process was using the card. Stop it, or choose with --device."
    ),
    "beyond_ceiling": FlagNote(
        "^",
        "beyond the ceiling",
        "far faster than a plain copy. On a CPU, the data may fit in the cache. Otherwise check "
        "the operation's bytes_moved, and that all work is on the default stream or device.queue.",
    ),
}


def flag_note(flag: Flag) -> FlagNote:
    return FLAGS.get(flag, FlagNote("?", flag, "a later kernelmatch flagged it."))


def flag_marks(flags: Sequence[Flag]) -> str:
    return "".join(flag_note(flag).mark for flag in flags)


def format_ratio(ratio: float) -> str:
    """A ratio such as 0.48x, 2.9x or 1,250x, with no more figures than noise allows."""
    if ratio >= 9.95:
        return f"{float(f'{ratio:.3g}'):,.0f}x"
    return f"{ratio:.1f}x" if ratio >= 0.995 else f"{ratio:#.2g}x"


def as_fast_as(ratio: float) -> str:
    return (
        f"{format_ratio(ratio)} as fast as"
        if ratio > 1
        else f"{format_ratio(1 / ratio)} as slow as"
    )


def first_that_fits(*wordings: str, room: int = LINE_WIDTH) -> str:
    """Or else the last."""
    return next((text for text in wordings if len(text) <= room), wordings[-1])


def format_percent(share: float) -> str:
    return f"{share:.0%}" if share >= 0.0095 else f"{share:.1%}" if share >= 0.0005 else "<0.1%"


def shorten(text: str, most: int) -> str:
    """Cut from the middle, since names that start alike usually differ at the end."""
    if len(text) <= most:
        return text
    tail = (most - 3) // 2
    return f"{text[: most - 3 - tail]}...{text[len(text) - tail :]}"


def format_run_date(run: RunRecord) -> str:
    return run.created[:16].replace("T", " ")
