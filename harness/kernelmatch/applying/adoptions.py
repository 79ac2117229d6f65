"""Making a plain function into an operation for `apply`, and keeping that while it is valid."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kernelmatch.applying.code_key import code_key
from kernelmatch.core.arrays import Array
from kernelmatch.core.definitions import Definition, Implementation, Operation
from kernelmatch.core.libraries import BASELINE
from kernelmatch.core.plain_functions import PlainFunction
from kernelmatch.core.tolerance import Tolerance
from kernelmatch.core.workdir import in_plugins_folder
from kernelmatch.functions.arguments import Arguments
from kernelmatch.functions.finding import Function
from kernelmatch.functions.ports import ports_of, with_reach
from kernelmatch.functions.routes import definitions_for
from kernelmatch.functions.study import FunctionStudy
from kernelmatch.functions.trying import study_function, study_one_call
from kernelmatch.verification.shape_inference import cached_layout

_MOST_KEPT, _LONGEST_KEPT = 16, 256

Shapes = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Requirements:
    """What an adoption must offer, besides the function itself."""

    has_routes: bool
    """Whether another library than NumPy may be chosen."""
    device: str | None
    tolerance: Tolerance | None


@dataclass(frozen=True, eq=False)
class Adoption:
    """A function as an operation with its implementations, for arrays of some dtypes and ranks."""

    study: FunctionStudy
    operation: Operation
    implementations: Sequence[Implementation]
    shapes: Shapes
    """Those of the examples from which it was made."""

    @property
    def definitions(self) -> list[Definition]:
        return [self.operation, *self.implementations]

    def may_serve(self, shapes: Shapes) -> bool:
        """Whether it is worth trying on other shapes. Their first result is still checked."""
        return not self.study.known_layout and cached_layout(self.operation).fits(shapes)


class Adoptions:
    """The adoptions of one function as it is now, with one set of parameters."""

    def __init__(
        self, plain: PlainFunction, function: Function, arguments: Arguments, required: Requirements
    ) -> None:
        self._plain, self._function, self._required = plain, function, required
        code = code_key(plain.name, function, arguments.parameters)
        self._key = plain, code or object(), required, arguments.positional, (*arguments.arrays,)

    def for_arrays(
        self, arguments: Arguments, is_exact: bool, with_values: Callable[[], Arguments]
    ) -> Adoption:
        """Only the shapes and dtypes of `arguments` count; `with_values` is asked for examples.

        Unless it `is_exact`, one that was made for other shapes may serve, which saves compiling.
        """
        arrays = arguments.arrays.values()
        kind = self._key, tuple((array.dtype.newbyteorder("="), array.ndim) for array in arrays)
        shapes = tuple(array.shape for array in arrays)
        alike = (adoption for (key, _), adoption in _kept.items() if key == kind and not is_exact)
        found = _kept.get((kind, shapes)) or next((a for a in alike if a.may_serve(shapes)), None)
        if found is None:
            examples = with_values().as_examples()
            found = _kept[kind, shapes] = _adopt(
                self._plain, self._function, examples, self._required
            )
            for oldest in [*_kept][:-_MOST_KEPT]:
                del _kept[oldest]
        return found


_kept: dict[tuple[object, Shapes], Adoption] = {}
"""Compiled kernels are found by the objects that an adoption makes."""


@in_plugins_folder()
def adopt_for_numpy(
    plain: PlainFunction, function: Function, arguments: Arguments
) -> tuple[Adoption, list[Array]]:
    """From one call, whose results it also returns. Nothing is compiled, so nothing is kept."""
    study, results = study_one_call(plain.name, function, arguments)
    shapes = tuple(array.shape for array in arguments.arrays.values())
    # Caches hold on to operations, and must not keep the caller's arrays alive.
    study = replace(study, arguments=arguments.without_values())
    operation, routes = _split(definitions_for(study, function, {}, None))
    return Adoption(study, operation, _in_numpy(routes), shapes), results


@in_plugins_folder()
def _adopt(
    plain: PlainFunction, function: Function, examples: Arguments, required: Requirements
) -> Adoption:
    shapes = tuple(array.shape for array in examples.arrays.values())
    study, _ = study_function(plain.name, function, examples, required.tolerance)
    # A stage is traced even for NumPy, since only that shows whether its chain can go in bands.
    ports = ports_of(study, function, plain.name)
    study = with_reach(_with_own_examples(study), function, ports)
    operation, routes = _split(definitions_for(study, function, ports.refused, required.device))
    if required.has_routes:
        return Adoption(study, operation, [*ports.implementations, *routes], shapes)
    # The function is compared with itself, so the costly tolerance would add nothing.
    return Adoption(study, replace(operation, is_measured=False), _in_numpy(routes), shapes)


def _split(definitions: Sequence[Definition]) -> tuple[Operation, list[Implementation]]:
    operation, *others = definitions
    assert isinstance(operation, Operation)
    return operation, [other for other in others if isinstance(other, Implementation)]


def _in_numpy(routes: Sequence[Implementation]) -> list[Implementation]:
    return [route for route in routes if route.backend == BASELINE]


def _with_own_examples(study: FunctionStudy) -> FunctionStudy:
    """Copies, of a part if probes need no more, so the caller's arrays are not held or watched."""
    arrays, ties = [*study.arguments.arrays.values()], study.ties
    if arrays and not study.known_layout:
        size = tuple(min(length, _LONGEST_KEPT) for length in ties.size)
        rng = np.random.default_rng(0) if study.values == "moved" else None
        arrays, ties = ties.resized(arrays, size, rng), replace(ties, size=size)
    return replace(
        study, arguments=study.arguments.with_arrays([*map(np.array, arrays)]), ties=ties
    )
