"""Inputs together with the answer that they must give."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from kernelmatch.core.arrays import Array
from kernelmatch.core.call_signature import CallSignature
from kernelmatch.core.definitions import Inputs, Operation
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.parallel import map_slices
from kernelmatch.core.shape_rule import ShapeRule
from kernelmatch.verification.compare import (
    Expectation,
    Mismatch,
    excused_indices,
    find_mismatch,
    would_pass,
)
from kernelmatch.verification.evaluate import (
    Evaluation,
    call_with_accepted,
    evaluate,
    kernel_parameters,
)
from kernelmatch.verification.subnormals import flush_subnormals, has_subnormals
from kernelmatch.verification.tolerance.long_double import in_long_double, staying_long
from kernelmatch.verification.tolerance.sensitivity import measured

MEASURED_DESCRIPTION = "measured from the reference's own sensitivity to rounding"
_BAND_BYTES = 4 << 20


@dataclass(frozen=True)
class Problem:
    label: str
    """Completes "on ..." in a message."""
    signature: CallSignature
    arrays: tuple[Array, ...]
    parameters: Mapping[str, Any]
    expectations: tuple[Expectation, ...]
    """For each of the form's results."""
    setup_inputs: tuple[int, ...] = ()
    """The places of the inputs that are uploaded once, outside any round trip."""
    narrow_dtypes: Mapping[int, np.dtype[Any]] = field(default_factory=dict)
    """By place, the narrower dtypes in which the user holds some inputs."""

    @property
    def expectation(self) -> Expectation:
        """Of the first result, which for most operations is the only one."""
        return self.expectations[0]

    @property
    def is_empty(self) -> bool:
        return any(0 in each.shape for each in (*self.signature.inputs, *self.signature.outputs))

    def accepts(self, results: Sequence[Array]) -> bool:
        return all(would_pass(got, wanted) for got, wanted in self._pairs(results))

    def mismatch(self, results: Sequence[Array]) -> Mismatch | None:
        """In the first result that has one."""
        for place, (got, wanted) in enumerate(self._pairs(results)):
            if found := find_mismatch(got, wanted):
                return replace(found, result=place)
        return None

    def count_excused(self, results: Sequence[Array]) -> int:
        return sum(excused_indices(got, wanted).size for got, wanted in self._pairs(results))

    def _pairs(self, results: Sequence[Array]) -> Iterator[tuple[Array, Expectation]]:
        for got, each in zip(results, self.expectations, strict=True):
            # Numbers that came as one array have its dtype.
            yield got, replace(each, wanted=each.wanted.astype(got.dtype, copy=False))


def solve(
    operation: Operation,
    label: str,
    inputs: Inputs,
    settings: Mapping[str, Any] | None = None,
    layout: ShapeRule | None = None,
) -> Problem:
    """Run the reference. Given a layout, an operation that works by rows runs on all cores.

    This is for real data, on which a flushed subnormal number that changes a result is an error.
    """
    parameters, arrays = kernel_parameters(operation, inputs, settings), inputs.arrays
    bands = layout if operation.by_rows and layout and layout.can_split_rows else None
    form, expectations = expected_results(operation, arrays, parameters, bands)
    return Problem(label, form, arrays, parameters, expectations)


def solve_probe(
    operation: Operation,
    label: str,
    inputs: Inputs,
    settings: Mapping[str, Any] | None = None,
    layout: ShapeRule | None = None,
) -> Problem:
    """As `solve`, for inputs of our own making, on which subnormal numbers may count as zero.

    Some libraries always flush them, and are still right on data that has none.
    """
    problem = solve(operation, label, inputs, settings, layout)
    results = tuple(expectation.wanted for expectation in problem.expectations)
    if any(map(has_subnormals, problem.arrays)):
        with suppress(Exception):  # The reference may refuse a zero.
            again = evaluate(
                operation, [*map(flush_subnormals, problem.arrays)], problem.parameters
            )
            results = again.results if again.signature == problem.signature else results
    elif not any(map(has_subnormals, results)):
        return problem
    pairs = zip(problem.expectations, results, strict=True)
    allowed = tuple(
        replace(exact, wanted_if_flushed=flush_subnormals(result)) for exact, result in pairs
    )
    return replace(problem, expectations=allowed)


def expected_results(
    operation: Operation,
    arrays: Sequence[Array],
    parameters: Mapping[str, Any],
    bands: ShapeRule | None = None,
) -> tuple[CallSignature, tuple[Expectation, ...]]:
    """The parameters are complete, with the derived ones."""

    def compute(arrays: Sequence[Array], parameters: Mapping[str, Any]) -> tuple[Array, ...]:
        return _in_bands(operation, arrays, parameters, bands).results

    def compute_long(arrays: Sequence[Array], parameters: Mapping[str, Any]) -> tuple[Array, ...]:
        long_arrays = [*map(staying_long, arrays)]
        results = _in_bands(in_long_double(operation), long_arrays, parameters, bands).results
        return tuple(map(np.asarray, results))  # An updated input would still refuse to be rounded.

    form, wanted = _in_bands(operation, arrays, parameters, bands)
    if operation.chain_expectations:
        expectations = operation.chain_expectations(arrays, parameters, bands)
    elif operation.has_measured_tolerance:
        expectations = measured(compute, compute_long, arrays, parameters, wanted)
    else:
        with np.errstate(all="ignore"):
            atol = operation.atol
            atol = call_with_accepted(atol, arrays, parameters) if callable(atol) else atol
        expectations = [
            Expectation(result, bound, operation.rtol, operation.ulps)
            for result, bound in zip(wanted, _bounds(operation, atol, form), strict=True)
        ]
    return form, tuple(replace(each, nodata=operation.nodata) for each in expectations)


def _bounds(operation: Operation, atol: Any, form: CallSignature) -> list[float | Array]:
    """`atol` is for every result, or has a part for each."""
    specs = form.results
    has_parts = (isinstance(atol, tuple) and len(specs) > 1) or (
        form.returns_scalars and np.ndim(atol)
    )
    try:
        parts = zip(atol if has_parts else [atol] * len(specs), specs, strict=True)
        cleaned = ((np.nan_to_num(np.asarray(a), nan=0.0, posinf=0.0), s) for a, s in parts)
        return [np.broadcast_to(a, s.shape).copy() if a.ndim else float(a) for a, s in cleaned]
    except ValueError:
        raise KernelmatchError(
            f"atol= of {operation.name} does not fit its results; return a number or an array of "
            "the result's shape, or a tuple with one for each result"
        ) from None


def _in_bands(
    operation: Operation,
    arrays: Sequence[Array],
    parameters: Mapping[str, Any],
    layout: ShapeRule | None,
) -> Evaluation:
    if layout is None:
        return evaluate(operation, arrays, parameters)
    height = layout.size_of(arrays)[0]

    def band(rows: slice) -> Evaluation:
        parts = [part.take_rows(a, rows) for part, a in zip(layout.inputs, arrays, strict=True)]
        return evaluate(operation, parts, parameters)

    step = max(1, height * _BAND_BYTES // sum(array.nbytes for array in arrays))
    bands = map_slices(band, height, step)
    whole = np.concatenate([each.results[0] for each in bands], axis=layout.output.row_axis)
    return Evaluation(
        bands[0].signature.with_shapes([a.shape for a in arrays], [whole.shape]), (whole,)
    )


def describe_tolerance(operation: Operation, problem: Problem) -> str:
    if operation.stages:
        return "each stage's own, carried through the stages after it"
    if operation.has_measured_tolerance:
        return MEASURED_DESCRIPTION
    terms = []
    if callable(operation.atol):
        terms.append("a bound for each element")
    elif operation.atol:
        terms.append(f"{operation.atol:g}")
    if operation.rtol:
        terms.append(f"{operation.rtol:g} of the value")
    if operation.ulps and any(each.dtype.kind in "fc" for each in problem.signature.results):
        terms.append(f"{operation.ulps:g} ULP")
    return " + ".join(terms) or "exact"
