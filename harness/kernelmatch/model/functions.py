"""Plain functions that stand for operations, before and after they are adopted."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace

from kernelmatch.model.failure import FAULTS, Failure
from kernelmatch.model.identity import ImplementationId
from kernelmatch.model.sizes import Size

_MOST_DETAIL_LINES = 8


@dataclass(frozen=True)
class PlainFunction:
    """In a file, or else carried by cloudpickle."""

    name: str
    path: str = ""
    pickled: bytes = b""


def function_in(word: str) -> PlainFunction | None:
    """What a word such as mine.py:ndvi names."""
    found = re.fullmatch(r"(.+\.py):([^:/\\]*)", word)
    return PlainFunction(found[2], found[1]) if found else None


@dataclass(frozen=True)
class Adopted:
    """A function that has become a plug-in."""

    name: str
    plugin: str
    place: str
    """Where the user wrote it, as "ndvi (mine.py line 3)"."""
    automatic: Mapping[ImplementationId, str]
    """The implementations that nobody wrote, each with why it was refused, or else empty."""
    example_size: Size | None
    """None where the examples are random."""
    is_resizable: bool
    is_probed: bool
    not_parameters: tuple[str, ...]
    """Its inputs, and the arguments that follow the size."""
    notes: tuple[str, ...]

    def refusal(self, name: ImplementationId) -> Failure | None:
        why = self.automatic.get(name)
        return Failure("unsupported", why) if why else None

    def excused(self, name: ImplementationId, failure: Failure) -> Failure:
        """The user cannot mend an automatic route, so its fault only leaves it out."""
        if name not in self.automatic or failure.status not in FAULTS:
            return failure
        what = f"gets {self.place} wrong" if failure.kind == "wrong" else f"cannot run {self.place}"
        detail = "\n".join(failure.detail.splitlines()[:_MOST_DETAIL_LINES])
        return replace(
            failure, kind="unsupported", cause=f"it {what}: {failure.cause}", detail=detail
        )
