"""The small problems that every implementation must solve before it sees the real one."""

import dataclasses
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelmatch.base.arrays import Array, native
from kernelmatch.base.errors import KernelmatchError
from kernelmatch.base.units import format_size
from kernelmatch.model.definitions import Generator, Inputs, Operation
from kernelmatch.operations.compare import find_mismatch, identical
from kernelmatch.operations.evaluate import (
    first_accepted,
    generate,
    require_same_kinds,
)
from kernelmatch.operations.problem import Problem, describe_tolerance, solve

# The first that the operation accepts is its ordinary shape.
_ORDINARY = ((61, 67), (64, 96), (64, 64), (257, 263), (256, 320), (256, 256))
_SHAPES = ((7, 5), (1, 1), (1, 263), (263, 1), (2, 3), (64, 64), (3, 1031), (36, 20), (131, 509))
_OTHER_SEEDS = range(1, 9)


@dataclass(frozen=True)
class Probes:
    ordinary: Problem
    refilled: Problem | None
    """Other values for the same buffers, with another answer; None if the generator has none."""
    variations: tuple[Problem, ...]
    """The ordinary inputs with one replaced, or all reversed. They may break a rule that the
    generator keeps, so only a stale answer counts against a kernel."""
    shapes: tuple[Problem, ...]
    edge_cases: tuple[Problem, ...]
    skipped: tuple[str, ...]
    """Shapes that the operation itself does not accept."""


def probes_for(operation: Operation, settings: Mapping[str, Any] | None = None) -> Probes:
    def make(generator: Generator, shape: tuple[int, int], label: str, seed: int = 0) -> Problem:
        inputs = generate(operation, generator, shape, seed)
        # An edge case may exist to try one parameter value, so its own values come first.
        own = {} if generator is operation.inputs else inputs.parameters
        chosen = {name: value for name, value in (settings or {}).items() if name not in own}
        return solve(operation, label, inputs, chosen)

    def sized(shape: tuple[int, int], seed: int = 0) -> Problem:
        return make(operation.inputs, shape, f"a {format_size(shape)} probe", seed)

    usual, ordinary = first_accepted(lambda shape: (shape, sized(shape)), _ORDINARY)
    others = (sized(usual, seed) for seed in _OTHER_SEEDS)
    refilled = next((each for each in others if is_refill(ordinary, each)), None)
    shapes, skipped = [], [format_size(each) for each in _ORDINARY[: _ORDINARY.index(usual)]]
    for shape in _SHAPES:
        try:
            problem = sized(shape)
        except Exception:  # The generator or the reference needs a larger input.
            problem = None
        if problem and _has_no_empty_array(problem):
            shapes.append(problem)
        else:
            skipped.append(format_size(shape))
    edge_cases = [
        make(generator, usual, f"the edge case '{name}'")
        for name, generator in operation.edge_cases.items()
    ]
    for problem in (ordinary, *edge_cases):
        require_same_kinds(
            operation, problem.label, problem.arrays, [a.dtype for a in ordinary.arrays]
        )
        if not _has_no_empty_array(problem):
            raise KernelmatchError(
                f"{operation.name} has an empty input or result on {problem.label}; "
                "give it at least one element"
            )
    variations = tuple(_variations(operation, ordinary, refilled))
    return Probes(ordinary, refilled, variations, tuple(shapes), tuple(edge_cases), tuple(skipped))


def _variations(operation: Operation, first: Problem, second: Problem | None) -> Iterator[Problem]:
    mixes: dict[str, tuple[Array, ...]] = {}
    if second is None:
        mixes["its inputs reversed"] = tuple(native(np.flip(array)) for array in first.arrays)
    elif len(first.arrays) > 1:
        for i, name in enumerate(first.names):
            arrays = (*first.arrays[:i], second.arrays[i], *first.arrays[i + 1 :])
            mixes[f"a new {name} alone"] = arrays
    for change, arrays in mixes.items():
        try:
            problem = solve(
                operation, f"{first.label} with {change}", Inputs(arrays, first.parameters)
            )
        except Exception:  # The mix is no valid input.
            continue
        if is_refill(first, problem):
            yield problem


def is_refill(first: Problem, second: Problem) -> bool:
    """Whether the second fits the first's buffers, and a stale answer would show."""
    return first.form == second.form and not identical(
        first.expectation.wanted, second.expectation.wanted
    )


def refuse_vacuous_tolerance(operation: Operation, problem: Problem) -> None:
    """A test that doing nothing would pass says nothing."""
    wanted = problem.expectation.wanted
    lazy_results = {"all zeros": np.zeros_like(wanted)}
    for name, array in zip(problem.names, problem.arrays, strict=True):
        if array.shape == wanted.shape and (array.dtype.kind != "c" or wanted.dtype.kind == "c"):
            with np.errstate(all="ignore"):
                lazy_results[f"the unchanged input {name}"] = array.astype(wanted.dtype)
    for description, result in lazy_results.items():
        # NaN at a border would fail any tolerance, and hide that the numbers go unchecked.
        valid = np.isfinite(wanted) & (operation.nodata is None or wanted != operation.nodata)
        numbers: Array = np.where(valid, result, wanted)
        exact = dataclasses.replace(problem.expectation, atol=0.0, rtol=0.0, ulps=0.0)
        stated = dataclasses.replace(problem.expectation, nodata=None)
        if find_mismatch(numbers, exact) and not find_mismatch(numbers, stated):
            raise KernelmatchError(
                f"the tolerance of {operation.name} ({describe_tolerance(operation, wanted.dtype)})"
                f" is so loose that {description} would pass on {problem.label}; "
                "tighten it, or generate inputs whose results are larger"
            )


def _has_no_empty_array(problem: Problem) -> bool:
    return all(0 not in shape for shape, _ in problem.form)
