"""The small problems that every implementation must solve before it sees the real one."""

import numbers
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from kernelmatch.core.arrays import Array, to_native
from kernelmatch.core.definitions import InputGenerator, Inputs, Operation
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.sizes import Size
from kernelmatch.core.units import format_size
from kernelmatch.verification.compare import identical
from kernelmatch.verification.evaluate import first_accepted, generate, require_same_dtypes
from kernelmatch.verification.probe_sizes import probe_sizes
from kernelmatch.verification.problem import Problem, solve_probe
from kernelmatch.verification.shape_inference import (
    infer_shape_rule,
    shape_rule_of,
    with_dtype_options,
)
from kernelmatch.verification.uninitialised import reads_uninitialised

_OTHER_SEEDS = range(1, 9)


class UndefinedResultError(KernelmatchError):
    """A probe has no right answer, because the reference reads uninitialised memory on it."""


@dataclass(frozen=True)
class Probes:
    """Each is made when it is first asked for."""

    operation: Operation
    settings: Mapping[str, Any]
    ordinary_size: Size
    ordinary: Problem
    later_sizes: list[Size]
    """That could also serve as the ordinary one."""
    awkward_sizes: list[Size]
    refused_sizes: list[Size]

    @cached_property
    def refill(self) -> Problem | None:
        """Other values for the same buffers, with another answer; None if there are none."""
        if self.operation.known_shape_rule:  # Its one probe is of full size.
            return None
        return next((each for each in self._reseeded() if is_refill(self.ordinary, each)), None)

    @property
    def reseeded_form_differs(self) -> bool:
        """Whether the shape of a result depends on the values."""
        return any(each.signature != self.ordinary.signature for each in self._reseeded())

    def _reseeded(self) -> Iterator[Problem]:
        for seed in _OTHER_SEEDS:
            with suppress(UndefinedResultError):
                yield _sized(self.operation, self.settings, self.ordinary_size, seed)

    @cached_property
    def variations(self) -> list[Problem]:
        """The ordinary inputs with one replaced, or all reversed. They may break a rule that the
        generator keeps, so only a stale answer counts against a kernel."""
        first, second = self.ordinary, self.refill
        mixes: dict[str, tuple[Array, ...]] = {}
        if self.operation.known_shape_rule:
            return []
        if second is None:
            mixes["its inputs reversed"] = tuple(
                to_native(np.flip(array)) for array in first.arrays
            )
        elif len(first.arrays) > 1:
            for i, spec in enumerate(first.signature.inputs):
                arrays = (*first.arrays[:i], second.arrays[i], *first.arrays[i + 1 :])
                mixes[f"a new {spec.name} alone"] = arrays
        found = []
        for change, arrays in mixes.items():
            with suppress(Exception):  # The mix is no valid input.
                inputs = Inputs(arrays, first.parameters)
                found.append(_solved(self.operation, f"{first.label} with {change}", inputs))
        return [each for each in found if is_refill(first, each)]

    @cached_property
    def changed_parameters(self) -> dict[str, Problem | None]:
        """For each parameter, the ordinary inputs with a value that changes the answer."""
        return {name: next(self._with_other(name), None) for name in self.operation.defaults}

    def _with_other(self, name: str) -> Iterator[Problem]:
        first = self.ordinary
        old = [each.wanted for each in first.expectations]
        for value in _other_values(first.parameters[name]):
            with suppress(Exception):  # The reference does not take that value.
                label, inputs = (
                    f"{first.label} with {name}={value}",
                    Inputs(first.arrays, first.parameters),
                )
                problem = _solved(self.operation, label, inputs, {name: value})
                is_set = problem.parameters[name] == value and not problem.is_empty
                if is_set and (problem.signature != first.signature or not problem.accepts(old)):
                    yield problem

    @cached_property
    def _awkward(self) -> dict[Size, Problem]:
        found = {}
        for size in self.awkward_sizes:
            with suppress(Exception):  # The generator or the reference needs a larger input.
                found[size] = _sized(self.operation, self.settings, size)
        return {size: problem for size, problem in found.items() if not problem.is_empty}

    @property
    def awkward_shapes(self) -> list[Problem]:
        return [*self._awkward.values()]

    @property
    def skipped(self) -> list[str]:
        """Sizes and edge cases on which the operation itself has no answer."""
        refused = [each for each in self.awkward_sizes if each not in self._awkward]
        undefined = [label for label, problem in self._edge_cases.items() if problem is None]
        return [*map(format_size, (*self.refused_sizes, *refused)), *undefined]

    @cached_property
    def _edge_cases(self) -> dict[str, Problem | None]:
        found: dict[str, Problem | None] = {}
        for name, generator in self.operation.edge_cases.items():
            label = f"the edge case '{name}'"
            try:
                found[label] = _make(
                    self.operation, self.settings, generator, self.ordinary_size, label
                )
            except UndefinedResultError:
                found[label] = None
        return found

    @property
    def edge_cases(self) -> list[Problem]:
        return [problem for problem in self._edge_cases.values() if problem]

    def require_valid_edge_cases(self) -> None:
        dtypes = [each.dtype for each in self.ordinary.arrays]
        for problem in self.edge_cases:
            require_same_dtypes(self.operation, problem.label, problem.arrays, dtypes)
            _require_elements(self.operation, problem)

    @cached_property
    def fallback(self) -> "Probes | None":
        """Around another ordinary size, for a kernel that does not support this one."""
        with suppress(Exception):
            return _around(self.operation, self.settings, self.later_sizes, self.awkward_sizes)
        return None


def probes_for(operation: Operation, settings: Mapping[str, Any] | None = None) -> Probes:
    settings = settings or {}
    operation = with_dtype_options(operation, settings)
    parameters = {name: value for name, value in settings.items() if name in operation.defaults}
    layout = (
        infer_shape_rule(operation, settings=parameters) if parameters else shape_rule_of(operation)
    )
    return _around(operation, settings, *probe_sizes(operation, layout))


def _around(
    operation: Operation, settings: Mapping[str, Any], sizes: list[Size], awkward: list[Size]
) -> Probes:
    usual, ordinary = first_accepted(lambda size: (size, _sized(operation, settings, size)), sizes)
    _require_elements(operation, ordinary)
    place = sizes.index(usual)
    return Probes(operation, settings, usual, ordinary, sizes[place + 1 :], awkward, sizes[:place])


def _sized(operation: Operation, settings: Mapping[str, Any], size: Size, seed: int = 0) -> Problem:
    label = f"a {format_size(size)} probe" if len(size) > 1 else f"a probe of size {size[0]}"
    return _make(operation, settings, operation.inputs, size, label, seed)


def _make(
    operation: Operation,
    settings: Mapping[str, Any],
    generator: InputGenerator,
    size: Size,
    label: str,
    seed: int = 0,
) -> Problem:
    inputs = generate(operation, generator, size, seed)
    # An edge case may exist to try one parameter value, so its own values come first.
    own = {} if generator is operation.inputs else inputs.parameters
    return _solved(operation, label, inputs, {k: v for k, v in settings.items() if k not in own})


def _solved(
    operation: Operation, label: str, inputs: Inputs, settings: Mapping[str, Any] | None = None
) -> Problem:
    problem = solve_probe(operation, label, inputs, settings)
    if reads_uninitialised(operation, problem):
        raise UndefinedResultError(
            f"the result of {operation.name} depends on uninitialised memory, on {label}; "
            "fill all of any np.empty, or use np.zeros"
        )
    return problem


def _require_elements(operation: Operation, problem: Problem) -> None:
    if problem.is_empty:
        raise KernelmatchError(
            f"{operation.name} has an empty input or result on {problem.label}; "
            "give it at least one element"
        )


def _other_values(value: Any) -> list[Any]:
    """Near ones first, and smaller before larger, since a kernel's room may be limited."""
    if isinstance(value, bool | np.bool_):
        return [not value]
    if isinstance(value, numbers.Integral):
        whole = int(value)
        others: list[Any] = [whole - 2, whole - 1, whole // 2, whole + 2, whole + 1, whole + 64]
        return [type(value)(each) for each in others if each > 0 or whole < 0]  # type: ignore[call-arg]
    if isinstance(value, numbers.Real):
        real = float(value)
        return [type(value)(each) for each in (0.75 * real, real + 0.5, 4 * real)]  # type: ignore[call-arg]
    return []


def is_refill(first: Problem, second: Problem) -> bool:
    """Whether the second fits the first's buffers, and a stale answer would show."""
    pairs = zip(first.expectations, second.expectations, strict=False)
    return first.signature == second.signature and not all(
        identical(a.wanted, b.wanted) for a, b in pairs
    )
