"""Descriptions of a user's plain NumPy functions, before and after they are wrapped as plug-ins."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.failure import FAULT_STATUSES, Failure
from kernelmatch.core.ids import STAGE_SEPARATOR, ImplementationId
from kernelmatch.core.libraries import BASELINE_BACKEND
from kernelmatch.core.parameter_values import describe_value
from kernelmatch.core.sizes import Size

_MAX_DETAIL_LINES = 8


@dataclass(frozen=True)
class PlainFunction:
    """A reference to a user's function, which is either in the file at `path` or `pickled`."""

    name: str
    """The name of the operation that it becomes."""
    path: str = ""
    pickled: bytes = b""
    earlier_stages: tuple[str, ...] = ()
    later_stages: tuple[str, ...] = ()
    name_in_file: str = ""
    """For a stage of a chain or a method, the function's own name, which may differ from `name`."""
    is_newer: bool = False
    """Whether it is today's maker of examples, which the gate's old side uses as it has none."""

    @property
    def own_name(self) -> str:
        return self.name_in_file or self.name

    @property
    def is_stage(self) -> bool:
        return bool(self.earlier_stages or self.later_stages)

    @property
    def chain_name(self) -> str:
        """The name of its chain, or its own name if it stands alone."""
        return STAGE_SEPARATOR.join([*self.earlier_stages, self.name, *self.later_stages])


@dataclass(frozen=True)
class Rival:
    """Another version of a plain function, which is compared with it."""

    function: PlainFunction
    backend: str = BASELINE_BACKEND
    """The library whose arrays it takes."""


ALL_RIVALS = "rivals"
"""As the name of an implementation, it selects a function and its rivals."""

Stages = Sequence[str | PlainFunction]
"""The stages of a chain, or a single operation or function."""


def parse_function(word: str) -> PlainFunction | None:
    """Return the function that a word such as mine.py:ndvi names, or None for any other word."""
    match = re.fullmatch(r"(.+\.py):([^:/\\]*)", word)
    return _function_in_file(match[1], match[2]) if match else None


def parse_rival(word: str) -> Rival:
    """Read a word such as mine.py:jitted, or cupy=mine.py:on_gpu."""
    backend, equals, rest = word.partition("=")
    has_backend = equals and re.fullmatch(r"[\w-]+", backend)
    if has_backend and not os.path.lexists(word.rpartition(":")[0]):
        return Rival(parse_rival_function(rest), backend)
    return Rival(parse_rival_function(word))


def parse_rival_function(word: str) -> PlainFunction:
    if (function := parse_function(word)) is None:
        raise KernelmatchError(
            f"the rival {word!r} names no function; write it as mine.py:faster, or with its "
            "library as --rival cupy=mine.py:on_gpu"
        )
    return function


def _function_in_file(path: str, name: str) -> PlainFunction:
    """A method, as in Sim.step, becomes an operation with the method's own name."""
    owner, _, method = name.rpartition(".")
    return PlainFunction(method, path, name_in_file=name) if owner else PlainFunction(name, path)


def parse_stages(word: str, folder: str | os.PathLike[str] = "") -> list[str | PlainFunction]:
    """Split a word such as calibrate+stack_mean+mine.py:f at its functions.

    Neighbouring names of operations stay joined. A + belongs to a function's path if `folder` has
    a file of that name.
    """
    # This finds the last function. The text before its name may still hold earlier stages.
    match = re.fullmatch(r"(.+\.py):([^:/\\+]*)(?:\+(.*))?", word)
    if not match:
        return [word]
    prefix, name, later_names = match.groups()
    start = _find_path_start(prefix, folder)
    stages = parse_stages(prefix[: start - 1], folder) if start else []
    stages.append(_function_in_file(prefix[start:], name))
    if later_names is not None:
        stages.append(later_names)
    return stages


def _find_path_start(text: str, folder: str | os.PathLike[str]) -> int:
    """Return where the longest existing path at the end of the text starts, or the shortest."""
    starts = [0, *(plus.end() for plus in re.finditer(r"(?<!\+)\+(?!\+)", text))]
    for start in starts:
        # Unlike Path.is_file, this never raises, even for a name that is too long.
        if os.path.isfile(os.path.join(folder, text[start:])):  # noqa: PTH113, PTH118
            return start
    return starts[-1]


def name_stages(chains: Sequence[Stages]) -> tuple[tuple[str, ...], tuple[PlainFunction, ...]]:
    """Return the names of the operations and chains to run, and every function to wrap.

    A function gets different examples at each position in a chain, so each use of it becomes an
    operation of its own. If its name is taken, it gets a number, as in smooth_2.
    """
    taken: set[str] = set()
    for stages in chains:
        for stage in stages:
            if isinstance(stage, str):
                taken.update(stage.split(STAGE_SEPARATOR))
            elif len(stages) == 1:
                taken.add(stage.name)

    operations: list[str] = []
    functions: list[PlainFunction] = []
    for stages in dict.fromkeys(map(tuple, chains)):
        if len(stages) == 1 and isinstance(stages[0], PlainFunction):
            functions.append(stages[0])
            continue
        names = tuple(
            stage if isinstance(stage, str) else claim_name(stage.name, taken) for stage in stages
        )
        operations.append(STAGE_SEPARATOR.join(names))
        functions += [
            replace(
                stage,
                name=names[index],
                earlier_stages=names[:index],
                later_stages=names[index + 1 :],
                name_in_file=stage.own_name,
            )
            for index, stage in enumerate(stages)
            if isinstance(stage, PlainFunction)
        ]
    return tuple(operations), tuple(functions)


def claim_name(preferred: str, taken: set[str]) -> str:
    """Return the name, with a number if it is taken, and add it to those."""
    name, number = preferred, 1
    while name in taken:
        number += 1
        name = f"{preferred}_{number}"
    taken.add(name)
    return name


@dataclass(frozen=True)
class ExampleFiles:
    """The files that serve as inputs, in the form in which `apply` takes them."""

    inputs: tuple[str, ...]
    named_inputs: Mapping[str, Any] = field(default_factory=dict)
    nodata: float | None = None


@dataclass(frozen=True)
class WrappedFunction:
    """What the command knows of a function, or a chain with functions, once it is a plug-in."""

    name: str
    plugin: str
    """The path of the generated plug-in."""
    location: str
    """Where the user wrote the function, such as "ndvi (mine.py line 3)"."""
    automatic: Mapping[ImplementationId, str]
    """The generated implementations, each with the reason why it was refused, or else ""."""
    example_size: Size | None
    """The size of the user's examples, or None if the examples are random."""
    is_resizable: bool
    has_probes: bool
    consumed_settings: tuple[str, ...]
    """The settings that are not parameters, such as inputs and arguments that follow the size."""
    notes: tuple[str, ...]
    files: ExampleFiles | None = None
    """The files for its `job` scope, if it stands alone and its examples are files."""
    sweep_size: Size | None = None
    """The size up to which a sweep goes, if it is not the operation's reference size."""
    variant_sizes: Sequence[tuple[Mapping[str, str], Size]] = ()
    """For each combination of its maker's options, as text, the size of the examples."""
    rivals: tuple[ImplementationId, ...] = ()
    is_cast: bool = False
    """Whether its fixed examples were cast to another dtype, which `apply` would not do."""

    def example_size_for(self, settings: Mapping[str, Any]) -> Size | None:
        for options, size in self.variant_sizes:
            if all(describe_value(settings[name]) == text for name, text in options.items()):
                return size
        return self.example_size

    def known_refusal(self, name: ImplementationId) -> Failure | None:
        """Return why an implementation cannot be generated, if that is known without trying it."""
        reason = self.automatic.get(name)
        return Failure("unsupported", reason) if reason else None

    def excuse_if_automatic(self, name: ImplementationId, failure: Failure) -> Failure:
        """Keep a fault in generated code from failing the run, since the user cannot mend it.

        A wrong result keeps its status. Code that cannot run at all becomes unavailable.
        """
        if name not in self.automatic or failure.status not in FAULT_STATUSES:
            return failure
        is_wrong = failure.kind == "wrong"
        summary = f"gets {self.location} wrong" if is_wrong else f"cannot run {self.location}"
        return replace(
            failure,
            kind="wrong" if is_wrong else "unsupported",
            cause=f"it {summary}: {failure.cause}",
            detail="\n".join(failure.detail.splitlines()[:_MAX_DETAIL_LINES]),
            automatic=True,
        )


def is_text_argument(value: Any, inputs: Sequence[Any], folder: str = "") -> bool:
    """Return whether one of a function's positional inputs is a word, and no file in the folder.

    Where all are text, as on a command line, it is more likely a name that was mistyped.
    """
    if not (isinstance(value, str) and re.fullmatch(r"[\w +-]*", value)):
        return False
    is_file = bool(value) and os.path.lexists(Path(folder, value))
    return not (is_file or all(isinstance(other, str | os.PathLike) for other in inputs))


def without_text_arguments(inputs: Sequence[Any]) -> list[Any]:
    return [value for value in inputs if not is_text_argument(value, inputs)]
