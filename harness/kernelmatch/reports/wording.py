"""This module has the phrases and number formats that every kind of output shares."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from kernelmatch.results.records import Flag, HostStepRecord, RunRecord

# The terminal's tables and verdicts fit in WIDTH, and a verdict's lines are indented by two.
WIDTH = 100
LINE_WIDTH = WIDTH - 2

CACHE_NOTE = (
    "A GPU's time without transfer is the device's work alone, from a cold cache. NumPy, Numba "
    "on the CPU and OpenCV move nothing, so their time is the whole call, with warm caches."
)
RIVALS_NOTE = "The median time of a call, after its speed-up over the function itself."
STAGE_NOTE = "Each stage alone, without transfer, and its share of their sum"


class TopicLine(NamedTuple):
    """A topic line is one finding, with the label that is shown beside it."""

    topic: str
    text: str


class FlagNote(NamedTuple):
    """A flag note explains the mark in front of a doubtful time, and says what to do."""

    mark: str
    name: str
    advice: str

    @property
    def text(self) -> str:
        return f"{self.name}: {self.advice}"


FLAG_NOTES: dict[Flag, FlagNote] = {
    "noisy": FlagNote(
        "~", "noisy", "the median was still uncertain. Close other programs and run again."
    ),
    "includes_host_time": FlagNote(
        "+",
        "includes host time",
        "the call has a host step, waits for the device part-way or launches more than can be "
        "queued, or the device's clock could not time it, so this is more than the device's work. "
        "Compare the resident scope, or take any wait out.",
    ),
    "one_sample": FlagNote(
        "*", "one sample", "a call is slow, so only the one that was verified was timed."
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
    """Return the flag's note. A run file from a later release may hold a flag that is unknown."""
    return FLAG_NOTES.get(flag, FlagNote("?", flag, "a later kernelmatch flagged it."))


def flag_marks(flags: Sequence[Flag]) -> str:
    return "".join(flag_note(flag).mark for flag in flags)


def format_ratio(ratio: float) -> str:
    """Return text such as 0.48x, 2.9x or 1,250x, with no more digits than noise allows."""
    if ratio >= 9.95:
        rounded = float(f"{ratio:.3g}")
        return f"{rounded:,.0f}x"
    return f"{ratio:.1f}x" if ratio >= 0.995 else f"{ratio:#.2g}x"


def as_fast_as(speedup: float) -> str:
    """Return "2.0x as fast as" for a speed-up of 2, and "2.0x as slow as" for 0.5."""
    if speedup > 1:
        return f"{format_ratio(speedup)} as fast as"
    return f"{format_ratio(1 / speedup)} as slow as"


def format_percent(share: float) -> str:
    if share >= 0.0095:
        return f"{share:.0%}"
    return f"{share:.1%}" if share >= 0.0005 else "<0.1%"


def describe_host_step(step: HostStepRecord) -> str:
    """Return text such as "np.sort, mine.py line 3, runs on the host: 40% of this port's time"."""
    text = f"{step.name}{',' if ',' in step.name else ''} runs on the host"
    if step.share is None:
        return text
    return f"{text}: {format_percent(step.share)} of this port's time"


def format_run_date(run: RunRecord) -> str:
    return run.created[:16].replace("T", " ")


def as_sentence(clause: str) -> str:
    """Add a capital letter and a full stop."""
    return f"{clause[0].upper()}{clause[1:]}."


def first_that_fits(*wordings: str, max_width: int = LINE_WIDTH) -> str:
    """Return the first wording that is short enough, or the last if none is."""
    return next((text for text in wordings if len(text) <= max_width), wordings[-1])


def shorten(text: str, max_length: int) -> str:
    """Cut text from the middle, since names that start alike usually differ at the end."""
    if len(text) <= max_length:
        return text
    tail_length = (max_length - 3) // 2
    head_length = max_length - 3 - tail_length
    return f"{text[:head_length]}...{text[len(text) - tail_length :]}"
