"""Making a plain function into an operation for `apply`, and keeping that while it is valid."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from kernelmatch.applying.code_key import code_key
from kernelmatch.core.arrays import Array
from kernelmatch.core.definitions import Definition, Implementation, Operation
from kernelmatch.core.libraries import BASELINE_BACKEND
from kernelmatch.core.plain_functions import PlainFunction
from kernelmatch.core.plugin_cwd import in_plugin_cwd
from kernelmatch.core.stated_tolerance import StatedTolerance
from kernelmatch.functions.analysis import analyse_function, analyse_one_call
from kernelmatch.functions.arguments import BoundArguments
from kernelmatch.functions.definitions import function_definitions
from kernelmatch.functions.function_info import FunctionInfo
from kernelmatch.functions.loading import Function
from kernelmatch.functions.ports import generate_ports, with_by_rows_if_true
from kernelmatch.verification.shape_inference import shape_rule_of

_MOST_KEPT, _LONGEST_KEPT = 16, 256

Shapes = tuple[tuple[int, ...], ...]


@dataclass(frozen=True)
class Requirements:
    """What an adoption must offer, besides the function itself."""

    has_routes: bool
    """Whether another library than NumPy may be chosen."""
    device: str | None
    tolerance: StatedTolerance | None


@dataclass(frozen=True, eq=False)
class Specialisation:
    """A function as an operation with its implementations, for arrays of some dtypes and ranks."""

    info: FunctionInfo
    operation: Operation
    implementations: Sequence[Implementation]
    shapes: Shapes
    """Those of the examples from which it was made."""

    @property
    def definitions(self) -> list[Definition]:
        return [self.operation, *self.implementations]

    def may_serve(self, shapes: Shapes) -> bool:
        """Whether it is worth trying on other shapes. Their first result is still checked."""
        return not self.info.known_layout and shape_rule_of(self.operation).accepts_shapes(shapes)


class SpecialisationCache:
    """The adoptions of one function as it is now, with one set of parameters."""

    def __init__(
        self,
        plain: PlainFunction,
        function: Function,
        arguments: BoundArguments,
        required: Requirements,
    ) -> None:
        self._plain, self._function, self._required = plain, function, required
        code = code_key(plain.name, function, arguments.parameters)
        self._key = plain, code or object(), required, arguments.positional, (*arguments.arrays,)

    def for_arrays(
        self, arguments: BoundArguments, is_exact: bool, with_values: Callable[[], BoundArguments]
    ) -> Specialisation:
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


_kept: dict[tuple[object, Shapes], Specialisation] = {}
"""Compiled kernels are found by the objects that an adoption makes."""


@in_plugin_cwd()
def adopt_for_numpy(
    plain: PlainFunction, function: Function, arguments: BoundArguments
) -> tuple[Specialisation, list[Array]]:
    """From one call, whose results it also returns. Nothing is compiled, so nothing is kept."""
    study, results = analyse_one_call(plain.name, function, arguments)
    shapes = tuple(array.shape for array in arguments.arrays.values())
    # Caches hold on to operations, and must not keep the caller's arrays alive.
    study = replace(study, arguments=arguments.without_values())
    operation, routes = _split(function_definitions(study, function, {}, None))
    return Specialisation(study, operation, _in_numpy(routes), shapes), results


@in_plugin_cwd()
def _adopt(
    plain: PlainFunction, function: Function, examples: BoundArguments, required: Requirements
) -> Specialisation:
    shapes = tuple(array.shape for array in examples.arrays.values())
    study, _ = analyse_function(plain.name, function, examples, required.tolerance)
    # A stage is traced even for NumPy, since only that shows whether its chain can go in bands.
    ports = generate_ports(study, function, plain.name)
    study = with_by_rows_if_true(_with_own_examples(study), function, ports)
    operation, routes = _split(
        function_definitions(study, function, ports.refused, required.device)
    )
    if required.has_routes:
        return Specialisation(study, operation, [*ports.implementations, *routes], shapes)
    # The function is compared with itself, so the costly tolerance would add nothing.
    return Specialisation(
        study, replace(operation, has_measured_tolerance=False), _in_numpy(routes), shapes
    )


def _split(definitions: Sequence[Definition]) -> tuple[Operation, list[Implementation]]:
    operation, *others = definitions
    assert isinstance(operation, Operation)
    return operation, [other for other in others if isinstance(other, Implementation)]


def _in_numpy(routes: Sequence[Implementation]) -> list[Implementation]:
    return [route for route in routes if route.backend == BASELINE_BACKEND]


def _with_own_examples(study: FunctionInfo) -> FunctionInfo:
    """Copies, of a part if probes need no more, so the caller's arrays are not held or watched."""
    arrays, ties = [*study.arguments.arrays.values()], study.dims
    if arrays and not study.known_layout:
        size = tuple(min(length, _LONGEST_KEPT) for length in ties.example_size)
        rng = np.random.default_rng(0) if study.probe_values == "moved" else None
        arrays, ties = ties.resized(arrays, size, rng), replace(ties, example_size=size)
    return replace(
        study, arguments=study.arguments.with_arrays([*map(np.array, arrays)]), dims=ties
    )
