"""Plain functions that stand for operations, before and after they are adopted."""

import itertools
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from kernelmatch.core.failure import FAULT_STATUSES, Failure
from kernelmatch.core.ids import STAGE_SEPARATOR, ImplementationId
from kernelmatch.core.sizes import Size

_MOST_DETAIL_LINES = 8


@dataclass(frozen=True)
class PlainFunction:
    """In a file, or else carried by cloudpickle."""

    name: str
    path: str = ""
    pickled: bytes = b""
    earlier_stages: tuple[str, ...] = ()
    """In a chain, the names of the stages before it."""
    later_stages: tuple[str, ...] = ()
    name_in_file: str = ""
    """Where that is not its operation's."""

    @property
    def is_stage(self) -> bool:
        return bool(self.earlier_stages or self.later_stages)

    @property
    def chain_name(self) -> str:
        """The name of what is run: its own, if it stands alone."""
        return STAGE_SEPARATOR.join([*self.earlier_stages, self.name, *self.later_stages])


Stages = Sequence[str | PlainFunction]
"""A chain's stages, or one thing that stands alone."""


def parse_function(word: str) -> PlainFunction | None:
    """What a word such as mine.py:ndvi names."""
    found = re.fullmatch(r"(.+\.py):([^:/\\]*)", word)
    return PlainFunction(found[2], found[1]) if found else None


def parse_stages(word: str, folder: str | os.PathLike[str] = "") -> list[str | PlainFunction]:
    """As in calibrate+stack_mean+mine.py:f. Names with no function between them stay one word.

    A + belongs to a path if there is such a file in the folder.
    """
    if not (found := re.fullmatch(r"(.+\.py):([^:/\\+]*)(?:\+(.*))?", word)):
        return [word]
    path, name, rest = found.groups()
    starts = [0, *(each.end() for each in re.finditer(r"(?<!\+)\+(?!\+)", path))]
    exists = (n for n in starts if os.path.isfile(os.path.join(folder, path[n:])))  # noqa: PTH113, PTH118
    start = next(exists, starts[-1])
    before = parse_stages(path[: start - 1], folder) if start else []
    return [*before, PlainFunction(name, path[start:]), *([] if rest is None else [rest])]


def name_stages(rows: Sequence[Stages]) -> tuple[tuple[str, ...], tuple[PlainFunction, ...]]:
    """The names of the operations and chains, and the functions in order.

    Each place gives a function other examples, so a stage whose name is taken gets a number.
    """
    taken = {n for row in rows for e in row if isinstance(e, str) for n in e.split(STAGE_SEPARATOR)}
    taken |= {row[0].name for row in rows if len(row) == 1 and not isinstance(row[0], str)}

    def new_name(function: PlainFunction) -> str:
        names = (function.name + f"_{n}" * (n > 1) for n in itertools.count(1))
        taken.add(name := next(each for each in names if each not in taken))
        return name

    operations: list[str] = []
    functions: list[PlainFunction] = []
    for row in dict.fromkeys(map(tuple, rows)):
        if len(row) == 1 and not isinstance(row[0], str):
            functions.append(row[0])
            continue
        names = tuple(each if isinstance(each, str) else new_name(each) for each in row)
        operations.append(STAGE_SEPARATOR.join(names))
        functions += [
            PlainFunction(names[n], e.path, e.pickled, names[:n], names[n + 1 :], e.name)
            for n, e in enumerate(row)
            if not isinstance(e, str)
        ]
    return tuple(operations), tuple(functions)


@dataclass(frozen=True)
class ExampleFiles:
    """A function's examples, as `apply` would be given them."""

    inputs: tuple[str, ...]
    named_inputs: Mapping[str, Any] = field(default_factory=dict)
    nodata: float | None = None


@dataclass(frozen=True)
class WrappedFunction:
    """A function that has become a plug-in, or a chain that holds such functions."""

    name: str
    plugin: str
    location: str
    """Where the user wrote it, as "ndvi (mine.py line 3)"."""
    automatic: Mapping[ImplementationId, str]
    """The implementations that nobody wrote, each with why it was refused, or else empty."""
    example_size: Size | None
    """None where the examples are random."""
    is_resizable: bool
    has_probes: bool
    consumed_settings: tuple[str, ...]
    """The settings that are spent, such as its inputs and the arguments that follow the size."""
    notes: tuple[str, ...]
    files: ExampleFiles | None = None
    """Where it stands alone, and has a job."""

    def known_refusal(self, name: ImplementationId) -> Failure | None:
        why = self.automatic.get(name)
        return Failure("unsupported", why) if why else None

    def excuse_if_automatic(self, name: ImplementationId, failure: Failure) -> Failure:
        """The user cannot mend an automatic route, so its fault does not fail the run.

        A wrong result keeps its status. A route that cannot run at all is only unavailable.
        """
        if name not in self.automatic or failure.status not in FAULT_STATUSES:
            return failure
        is_wrong = failure.kind == "wrong"
        what = f"gets {self.location} wrong" if is_wrong else f"cannot run {self.location}"
        return replace(
            failure,
            kind="wrong" if is_wrong else "unsupported",
            cause=f"it {what}: {failure.cause}",
            detail="\n".join(failure.detail.splitlines()[:_MOST_DETAIL_LINES]),
            automatic=True,
        )
