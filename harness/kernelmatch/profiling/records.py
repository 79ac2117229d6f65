"""What the script's process hands to the command, as plain data."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

PROFILE_FILE = "profile.pickle"
MIN_SHARE = 0.1
"""A function, or some lines, must take this share of the script's time to be worth advice."""

Activity = Literal["computing", "files", "plotting", "importing", "compiling", "waiting"]


class SourceLine(NamedTuple):
    """A line of the user's code."""

    file: str
    number: int


class SampledPlace(NamedTuple):
    """Where the script was at a sample."""

    active: tuple[int, ...]
    """The functions that were running, by their `index`, outermost first."""
    line: SourceLine
    """The line of the innermost of those, or of top-level code."""
    activity: Activity
    is_innermost: bool = True
    """Whether that line had called no other Python code, so that it was in a compiled call."""


@dataclass(eq=False)
class ProfiledFunction:
    """One of the user's functions. Its times include whatever it calls."""

    index: int
    name: str
    definition: SourceLine
    calls: int = 0
    seconds: float = 0.0
    own_seconds: float = 0.0
    """Its time outside the other functions that are timed."""
    seconds_within: dict[int, float] = field(default_factory=dict)
    """How much of its time was spent under each other function, by that one's index."""
    called_from: SourceLine | None = None
    is_brief: bool = False
    """Whether its calls were too many and too short to count. Its time then comes from samples."""
    side_effect: str = ""
    """The first that it had, such as "wrote a file"."""
    obstacle: str = ""
    """Why else it cannot be compared, as a clause."""
    needs_splitting: bool = False
    """Whether the obstacle is its form, so that its lines would port in another function."""
    kept_call: str = ""
    """The file that holds the function and the arguments of one call."""
    kept_call_seconds: float = 0.0
    similar_seconds: float = 0.0
    """The time of the calls whose arrays were about as large as those that were kept."""


@dataclass
class ScriptProfile:
    """One run of a script, without the time that copying arguments took."""

    seconds: float
    functions: list[ProfiledFunction]
    samples: Counter[SampledPlace]
    """The time at each place, in microseconds."""
    lines_with_effects: set[SourceLine]
    user_files: set[str]
