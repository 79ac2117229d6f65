"""Makes the probes: small problems that a kernel must solve before it gets the real one."""

import numbers
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from kernelmatch.core.arrays import Array, to_native
from kernelmatch.core.definitions import InputGenerator, Inputs, Operation
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.randomness.generators import is_generator
from kernelmatch.core.sizes import Size
from kernelmatch.core.units import format_size
from kernelmatch.verification.cheap_calls import evaluate_with_cost
from kernelmatch.verification.compare import identical
from kernelmatch.verification.evaluate import (
    evaluate,
    first_accepted,
    generate,
    kernel_parameters,
    require_same_dtypes,
)
from kernelmatch.verification.probe_sizes import probe_sizes
from kernelmatch.verification.problem import Problem, solve_probe
from kernelmatch.verification.shape_inference import (
    infer_shape_rule,
    shape_rule_of,
    with_dtype_options,
)
from kernelmatch.verification.step_counts import (
    label_with_steps,
    most_steps,
    shortened_parameters,
    step_counts_in,
    with_at_most,
)
from kernelmatch.verification.uninitialised import reads_uninitialised

_OTHER_SEEDS = range(1, 9)
_OTHER_STEP_LIMITS = (1, 3, 4, 7, 0)
"""Kernels swap buffers and unroll loops, so these are odd and even, and below and above four."""
_MANY_STEPS = 256
_MAX_MANY_STEPS_SECONDS = 0.015


class UndefinedResultError(KernelmatchError):
    """A probe has no right answer, because the reference reads uninitialised memory on it."""


class ParameterChange(NamedTuple):
    """Two probes that differ only in one parameter."""

    before: Problem
    after: Problem


@dataclass(frozen=True)
class Probes:
    """An operation's probes. All but the ordinary one are made when they are first asked for."""

    operation: Operation
    settings: Mapping[str, Any]
    ordinary_size: Size
    ordinary: Problem
    """The operation's usual data, at a small size."""
    fallback_sizes: list[Size]
    """Other sizes that could serve as the ordinary one."""
    awkward_sizes: list[Size]
    refused_sizes: list[Size]
    """Sizes that were tried as the ordinary one, and that the operation did not accept."""
    is_examples: bool = False
    """Whether the ordinary probe is like a plain function's examples, with all of their steps."""

    def make_all(self) -> None:
        """Make every probe now, except those of the fallbacks."""
        _ = self.refill, self.variations, self.awkward_shapes, self.edge_cases
        _ = self.changed_parameters, self.other_step_counts

    def without_definitions(self) -> dict[str, Any]:
        """Return what has been made so far, from which another process can `restore` them."""
        return {
            name: value
            for name, value in vars(self).items()
            if name != "settings" and not isinstance(value, Operation | Probes)
        }

    @classmethod
    def restore(
        cls, made: Mapping[str, Any], operation: Operation, settings: Mapping[str, Any]
    ) -> "Probes":
        given = {field.name: made[field.name] for field in fields(cls) if field.name in made}
        probes = cls(with_dtype_options(operation, settings), settings, **given)
        vars(probes).update(made)  # This is where a cached property keeps its value.
        return probes

    @cached_property
    def refill(self) -> Problem | None:
        """New values for the ordinary probe's buffers, which expose a cached result."""
        if self.operation.known_shape_rule:  # Its only probe is of full size.
            return None
        refills = (other for other in self._with_other_seeds() if is_refill(self.ordinary, other))
        return next(refills, None)

    @property
    def signature_depends_on_seed(self) -> bool:
        """Whether the shape of a result depends on the values of the inputs."""
        return any(other.signature != self.ordinary.signature for other in self._with_other_seeds())

    def _with_other_seeds(self) -> Iterator[Problem]:
        for seed in _OTHER_SEEDS:
            with suppress(UndefinedResultError):
                if self.is_examples:
                    yield _probe_like_examples(self.operation, self.settings, seed)
                else:
                    yield _probe_of_size(self.operation, self.settings, self.ordinary_size, seed)

    @cached_property
    def variations(self) -> list[Problem]:
        """The ordinary probe with one input replaced, or with all reversed if there is no refill.

        They may break a rule that the generator keeps, so only a stale answer counts as a fault.
        """
        if self.operation.known_shape_rule:
            return []
        ordinary, refill = self.ordinary, self.refill
        changes: dict[str, tuple[Array, ...]] = {}
        if refill is None:
            changes["its inputs reversed"] = tuple(to_native(np.flip(a)) for a in ordinary.arrays)
        elif len(ordinary.arrays) > 1:
            for i, spec in enumerate(ordinary.signature.inputs):
                arrays = (*ordinary.arrays[:i], refill.arrays[i], *ordinary.arrays[i + 1 :])
                changes[f"a new {spec.name} alone"] = arrays
        problems = []
        for change, arrays in changes.items():
            with suppress(Exception):  # The reference does not accept these inputs.
                label = f"{ordinary.label} with {change}"
                problems.append(_solve(self.operation, label, Inputs(arrays, ordinary.parameters)))
        return [problem for problem in problems if is_refill(ordinary, problem)]

    @cached_property
    def other_step_counts(self) -> list[Problem]:
        """The ordinary probe's inputs with other small step counts, if the operation has any."""
        problems = (self._with_steps(limit) for limit in _OTHER_STEP_LIMITS)
        by_label = {problem.label: problem for problem in problems if problem}
        return [problem for label, problem in by_label.items() if label != self.ordinary.label]

    def _with_steps(self, limit: float) -> Problem | None:
        """Return the ordinary probe with the real step counts up to `limit`, if there is one."""
        operation, ordinary = self.operation, self.ordinary
        if operation.known_shape_rule or not step_counts_in(operation, ordinary.parameters):
            return None
        inputs = generate(operation, operation.inputs, self.ordinary_size)
        parameters = kernel_parameters(operation, inputs, self.settings)
        steps = int(min(limit, most_steps(operation, parameters)))
        with suppress(Exception):  # The reference does not accept this count.
            label = _size_label(self.ordinary_size)
            problem = _solve_with_steps(
                operation, label, inputs, self.settings, with_at_most(operation, parameters, steps)
            )
            # Before its first step, a loop's variable may still have the dtype of an input.
            if _result_dtypes(problem) == _result_dtypes(ordinary) and not problem.is_empty:
                return problem
        return None

    @cached_property
    def changed_parameters(self) -> dict[str, ParameterChange | None]:
        """For each parameter, a probe before and after a change that alters the answer, if any."""
        changes = {}
        for name, default in self.operation.defaults.items():
            if is_generator(default):  # Every check replaces it, so no kernel can ignore it.
                continue
            change = self._with_parameter_changed(self.ordinary, name)
            if not change and _nearby_values(self.ordinary.parameters[name]) and self._many_steps:
                change = self._with_parameter_changed(self._many_steps, name)
            changes[name] = change
        return changes

    @cached_property
    def _many_steps(self) -> Problem | None:
        """A probe for the parameters that matter only later, such as a test for convergence."""
        operation, ordinary = self.operation, self.ordinary
        if not (steps := most_steps(operation, ordinary.parameters)):
            return None
        _, seconds = evaluate_with_cost(operation, ordinary.arrays, ordinary.parameters)
        affordable = steps * _MAX_MANY_STEPS_SECONDS / max(seconds, 1e-9)
        return self._with_steps(min(_MANY_STEPS, affordable)) if affordable > steps else None

    def _with_parameter_changed(self, ordinary: Problem, name: str) -> ParameterChange | None:
        inputs = Inputs(ordinary.arrays, ordinary.parameters)
        old_results = [expectation.wanted for expectation in ordinary.expectations]
        for value in _nearby_values(ordinary.parameters[name]):
            with suppress(Exception):  # The reference does not accept this value.
                parameters = kernel_parameters(self.operation, inputs, {name: value})
                signature, results = evaluate(self.operation, inputs.arrays, parameters)
                if signature == ordinary.signature and all(map(identical, results, old_results)):
                    continue  # This saves measuring a tolerance, which takes many calls.
                label = f"{ordinary.label} with {name}={value}"
                problem = _solve(self.operation, label, inputs, {name: value})
                if problem.parameters[name] != value or problem.is_empty:
                    continue
                if problem.signature != ordinary.signature or not problem.accepts(old_results):
                    return ParameterChange(ordinary, problem)
        return None

    @cached_property
    def _awkward_by_size(self) -> dict[Size, Problem]:
        problems = {}
        for size in self.awkward_sizes:
            with suppress(Exception):  # The generator or the reference needs a larger input.
                problems[size] = _probe_of_size(self.operation, self.settings, size)
        return {
            size: _with_bounds_for_zeros(problem, self.ordinary)
            for size, problem in problems.items()
            if not problem.is_empty
        }

    @property
    def awkward_shapes(self) -> list[Problem]:
        """The operation's usual data, at sizes such as 1x1 and 1x263."""
        return [*self._awkward_by_size.values()]

    @cached_property
    def _edge_cases_by_label(self) -> dict[str, Problem | None]:
        operation, size = self.operation, self.ordinary_size
        problems: dict[str, Problem | None] = {}
        for name, generator in operation.edge_cases.items():
            label = f"the edge case '{name}'"
            try:
                problems[label] = _generate_probe(operation, self.settings, generator, size, label)
            except UndefinedResultError:
                problems[label] = None
        return problems

    @property
    def edge_cases(self) -> list[Problem]:
        return [problem for problem in self._edge_cases_by_label.values() if problem]

    @property
    def skipped(self) -> list[str]:
        """The sizes and edge cases on which the operation itself has no answer."""
        refused = [size for size in self.awkward_sizes if size not in self._awkward_by_size]
        undefined = [label for label, problem in self._edge_cases_by_label.items() if not problem]
        return [*map(format_size, (*self.refused_sizes, *refused)), *undefined]

    def require_valid_edge_cases(self) -> None:
        """Raise if an edge case is empty, or has other dtypes than the ordinary probe."""
        dtypes = [array.dtype for array in self.ordinary.arrays]
        for problem in self.edge_cases:
            require_same_dtypes(self.operation, problem.label, problem.arrays, dtypes)
            _require_elements(self.operation, problem)

    @cached_property
    def fallback(self) -> "Probes | None":
        """The probes with the next ordinary size, for a kernel that does not support this one."""
        candidates, awkward = self.fallback_sizes, self.awkward_sizes
        if limits := self.operation.port_limits:
            if (size := limits.fitted(self.ordinary_size)) != self.ordinary_size:
                candidates = [size, *candidates]
            candidates, awkward = (
                list(dict.fromkeys(map(limits.fitted, sizes))) for sizes in (candidates, awkward)
            )
        if self.is_examples:
            return None
        with suppress(Exception):  # No size is left that the operation accepts.
            return _probes(self.operation, self.settings, candidates, awkward)
        return self.like_examples

    @cached_property
    def like_examples(self) -> "Probes | None":
        """The last fallback for a plain function: other values in the shapes of its examples."""
        if self.is_examples or not (limits := self.operation.port_limits):
            return None
        with suppress(Exception):  # The function does not accept other values there.
            ordinary = _probe_like_examples(self.operation, self.settings)
            size = limits.example_size
            return replace(self, ordinary_size=size, ordinary=ordinary, is_examples=True)
        return None


def probes_for(operation: Operation, settings: Mapping[str, Any] | None = None) -> Probes:
    settings = settings or {}
    operation = with_dtype_options(operation, settings)
    parameters = {name: value for name, value in settings.items() if name in operation.defaults}
    if parameters:
        rule = infer_shape_rule(operation, settings=parameters)
    else:
        rule = shape_rule_of(operation)
    return _probes(operation, settings, *probe_sizes(operation, rule))


def is_refill(first: Problem, second: Problem) -> bool:
    """Return whether the second problem fits the first one's buffers, and has another answer."""
    if first.signature != second.signature:
        return False
    pairs = zip(first.expectations, second.expectations, strict=True)
    return not all(identical(old.wanted, new.wanted) for old, new in pairs)


def _with_bounds_for_zeros(probe: Problem, ordinary: Problem) -> Problem:
    """Give the ordinary probe's median bound to the zeros of a result that is all below it.

    On one padded row, the terms of a difference filter cancel for any values. They do so exactly
    only in the reference's order, and such a result has nothing to show how large they were.
    """
    expectations = []
    for own, usual in zip(probe.expectations, ordinary.expectations, strict=False):
        bound = np.median(usual.atol)
        if own.is_measured and own.wanted.dtype.kind in "fc" and np.all(abs(own.wanted) <= bound):
            own = replace(own, atol=np.maximum(own.atol, np.where(own.wanted == 0, bound, 0)))
        expectations.append(own)
    return replace(probe, expectations=(*expectations, *probe.expectations[len(expectations) :]))


def _probes(
    operation: Operation, settings: Mapping[str, Any], candidates: list[Size], awkward: list[Size]
) -> Probes:
    """Return the probes whose ordinary size is the first candidate that the operation accepts."""
    size, ordinary = first_accepted(
        lambda size: (size, _probe_of_size(operation, settings, size)), candidates
    )
    _require_elements(operation, ordinary)
    index = candidates.index(size)
    refused, untried = candidates[:index], candidates[index + 1 :]
    return Probes(operation, settings, size, ordinary, untried, awkward, refused)


def _probe_of_size(
    operation: Operation, settings: Mapping[str, Any], size: Size, seed: int = 0
) -> Problem:
    return _generate_probe(operation, settings, operation.inputs, size, _size_label(size), seed)


def _probe_like_examples(
    operation: Operation, settings: Mapping[str, Any], seed: int = 0
) -> Problem:
    assert operation.port_limits
    size, _, generator = operation.port_limits
    inputs = generate(operation, generator or operation.inputs, size, seed)
    return _solve(operation, _size_label(size), inputs, settings)


def _size_label(size: Size) -> str:
    return f"a {format_size(size)} probe" if len(size) > 1 else f"a probe of size {size[0]}"


def _generate_probe(
    operation: Operation,
    settings: Mapping[str, Any],
    generator: InputGenerator,
    size: Size,
    label: str,
    seed: int = 0,
) -> Problem:
    inputs = generate(operation, generator, size, seed)
    if generator is not operation.inputs:
        # An edge case may exist to try one parameter value, so its values win over the user's.
        settings = {k: v for k, v in settings.items() if k not in inputs.parameters}
    if not operation.step_counts:
        return _solve(operation, label, inputs, settings)
    *shorter, full = shortened_parameters(operation, kernel_parameters(operation, inputs, settings))
    for parameters in shorter:
        with suppress(Exception):  # The reference needs more steps.
            problem = _solve_with_steps(operation, label, inputs, settings, parameters)
            if not problem.is_empty:
                return problem
    return _solve_with_steps(operation, label, inputs, settings, full)


def _solve_with_steps(
    operation: Operation,
    label: str,
    inputs: Inputs,
    settings: Mapping[str, Any],
    parameters: Mapping[str, Any],
) -> Problem:
    """Solve with the step counts of `parameters` in place of those of the settings."""
    settings = {**settings, **step_counts_in(operation, parameters)}
    return _solve(operation, label_with_steps(label, operation, parameters), inputs, settings)


def _result_dtypes(problem: Problem) -> list[np.dtype[Any]]:
    return [spec.dtype for spec in problem.signature.results]


def _solve(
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


def _nearby_values(value: Any) -> list[Any]:
    """Return other values of the same type, smaller ones first since a kernel may have a limit."""
    same_type = type(value)
    if isinstance(value, bool | np.bool_):
        return [not value]
    if isinstance(value, numbers.Integral):
        n = int(value)
        integers = (n - 2, n - 1, n // 2, n + 2, n + 1, n + 64)
        return [same_type(other) for other in integers if other > 0 or n < 0]
    if isinstance(value, numbers.Real):
        x = float(value)
        return [same_type(other) for other in (0.75 * x, x + 0.5, 4 * x)]
    if isinstance(value, numbers.Complex):
        z = complex(value)
        return [same_type(other) for other in (0.75 * z, z + 0.5 + 0.5j, 4 * z)]
    return []
