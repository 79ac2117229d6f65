"""Runs the reference on a set of inputs, to make a problem that kernels can be checked against."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from kernelmatch.core.arrays import Array
from kernelmatch.core.call_signature import CallSignature
from kernelmatch.core.definitions import Inputs, Operation
from kernelmatch.core.errors import KernelmatchError, Unsupported
from kernelmatch.core.parallel import map_slices
from kernelmatch.core.randomness.converted_draws import converting_draws
from kernelmatch.core.shape_rule import ShapeRule
from kernelmatch.verification.cheap_calls import Resizer, cheap_calls
from kernelmatch.verification.compare import (
    Expectation,
    Mismatch,
    excused_indices,
    find_mismatch,
    outlying_indices,
    would_pass,
)
from kernelmatch.verification.evaluate import (
    Evaluation,
    call_with_accepted,
    evaluate,
    kernel_parameters,
)
from kernelmatch.verification.step_counts import FEW_STEPS, most_steps
from kernelmatch.verification.subnormals import flush_subnormals, has_subnormals
from kernelmatch.verification.tolerance.amplified import amplified_expectations
from kernelmatch.verification.tolerance.estimated import estimated_expectations
from kernelmatch.verification.tolerance.long_double import keep_long, with_long_double_reference
from kernelmatch.verification.tolerance.measured import measure_expectations
from kernelmatch.verification.tolerance.usual_draws import UsualDraws

MEASURED_DESCRIPTION = "measured from the reference's own sensitivity to rounding"
SLOW_CALL_SECONDS = 1.0
"""A reference that takes longer is called only once on the same inputs."""
_DEAR_CALL_SECONDS = 0.2
"""A reference that takes longer is rerun only as often as on large inputs."""
MAX_UNCHECKED_SHARE = 0.01
"""If amplified rounding hides more of a result than this, the report says so."""
_CHAOTIC_SHARE = 0.25
"""If more of a result is undecided, the rest may have had its nudges rounded away by chance."""
_BAND_BYTES = 4 << 20


class UndecidedError(Unsupported):
    """A result is neither right nor wrong, since it differs only where rounding decides."""


@dataclass(frozen=True)
class Problem:
    """The inputs and parameters of a call, together with the results that it must give."""

    label: str
    """Names the problem in a message, after "on": for example "a 61x67 probe"."""
    signature: CallSignature
    arrays: tuple[Array, ...]
    parameters: Mapping[str, Any]
    expectations: tuple[Expectation, ...]
    """There is one for each of the signature's results."""
    setup_inputs: tuple[int, ...] = ()
    """The indices of the inputs that are uploaded once, outside any round trip."""
    narrow_dtypes: Mapping[int, np.dtype[Any]] = field(default_factory=dict)
    """By index, the dtypes of the inputs that the user holds in a narrower one than kernels get."""
    reference_seconds: float = field(default=0.0, compare=False)
    is_slow: bool = False
    """Whether the reference is too slow to be called again at this size and step count."""
    hands_back_an_input: bool = False
    """Whether the reference's result is a view of an input, which no longer shows once stored."""

    @property
    def expectation(self) -> Expectation:
        """The expectation for the first result, which for most operations is the only one."""
        return self.expectations[0]

    @property
    def is_empty(self) -> bool:
        return any(0 in spec.shape for spec in (*self.signature.inputs, *self.signature.outputs))

    @property
    def unchecked_share(self) -> float:
        """The largest share of a result in which amplified rounding lets any likely value pass."""
        return max(expectation.unchecked_share for expectation in self.expectations)

    def accepts(self, results: Sequence[Array]) -> bool:
        return all(would_pass(got, expectation) for got, expectation in self._pairs(results))

    def mismatch(self, results: Sequence[Array]) -> Mismatch | None:
        """Return the wrong elements of the first result that has any."""
        for index, (got, expectation) in enumerate(self._pairs(results)):
            if mismatch := find_mismatch(got, expectation):
                return replace(mismatch, result_index=index)
        return None

    def refuse_if_undecided(self, results: Sequence[Array]) -> None:
        """Raise UndecidedError if these wrong results are wrong only where rounding decides."""
        count = sum(own.undecided.size for own in self.expectations if own.undecided is not None)
        if not count:
            return
        # A NaN that rounding has made spreads to elements that are then NaN in every rerun.
        makes_own_nans = all(np.isfinite(array).all() for array in self.arrays)
        for got, expectation in self._pairs(results):
            if mismatch := find_mismatch(got, expectation):
                is_wrong = mismatch.mask.reshape(-1)
                if expectation.undecided is not None:
                    is_wrong[expectation.undecided] = False
                    is_wrong &= expectation.undecided.size <= _CHAOTIC_SHARE * is_wrong.size
                if makes_own_nans:
                    is_wrong &= np.isfinite(expectation.wanted).reshape(-1)
                if is_wrong.any():
                    return
        total = sum(expectation.wanted.size for expectation in self.expectations)
        raise UndecidedError(
            f"it cannot be verified, since on {self.label} rounding alone decides {count} of "
            f"{total} elements of the reference's result",
            "if a loop is chaotic, make its count an argument, or give better-conditioned data",
        )

    def count_excused(self, results: Sequence[Array]) -> int:
        """Return how many elements pass only because they sit on a threshold or a tie."""
        return sum(
            (outlying_indices if expectation.outliers else excused_indices)(got, expectation).size
            for got, expectation in self._pairs(results)
        )

    def _pairs(self, results: Sequence[Array]) -> Iterator[tuple[Array, Expectation]]:
        for got, expectation in zip(results, self.expectations, strict=True):
            # Numbers that a kernel packed into one array all have that array's dtype.
            yield got, replace(expectation, wanted=expectation.wanted.astype(got.dtype, copy=False))


def solve(
    operation: Operation,
    label: str,
    inputs: Inputs,
    settings: Mapping[str, Any] | None = None,
    rule: ShapeRule | None = None,
    resizer: Resizer | None = None,
) -> Problem:
    """Return the problem for real data, on which flushing a subnormal number is an error.

    Given its shape rule, the reference of a `by_rows` operation runs in bands on all cores. If the
    reference is slow, its tolerance is measured on the smaller inputs that `resizer` makes.
    """
    parameters = kernel_parameters(operation, inputs, settings)
    band_rule = rule if operation.by_rows and rule and rule.can_split_rows else None
    return solve_with_parameters(operation, label, inputs.arrays, parameters, band_rule, resizer)


def solve_probe(
    operation: Operation,
    label: str,
    inputs: Inputs,
    settings: Mapping[str, Any] | None = None,
    rule: ShapeRule | None = None,
) -> Problem:
    """Return the problem for inputs of our own making, where subnormal numbers may count as zero.

    Some libraries always flush them, and are still right on data that has none.
    """
    problem = solve(operation, label, inputs, settings, rule)
    results = tuple(expectation.wanted for expectation in problem.expectations)
    if any(map(has_subnormals, problem.arrays)):
        with suppress(Exception):  # The reference may refuse a zero.
            rerun = evaluate(
                operation, [*map(flush_subnormals, problem.arrays)], problem.parameters
            )
            if rerun.signature == problem.signature:
                results = rerun.results
    elif not any(map(has_subnormals, results)):
        return problem
    expectations = tuple(
        replace(expectation, wanted_if_flushed=flush_subnormals(result))
        for expectation, result in zip(problem.expectations, results, strict=True)
    )
    return replace(problem, expectations=expectations)


def expected_results(
    operation: Operation, arrays: Sequence[Array], parameters: Mapping[str, Any]
) -> tuple[CallSignature, tuple[Expectation, ...]]:
    problem = solve_with_parameters(operation, "its inputs", arrays, parameters)
    return problem.signature, problem.expectations


def solve_with_parameters(
    operation: Operation,
    label: str,
    arrays: Sequence[Array],
    parameters: Mapping[str, Any],
    band_rule: ShapeRule | None = None,
    resizer: Resizer | None = None,
    slow_seconds: float = math.inf,
) -> Problem:
    """Run the reference, and attach the tolerance. `parameters` must include the derived ones.

    `slow_seconds` can lower the time above which the reference counts as slow.
    """
    start = time.perf_counter()
    signature, wanted = _evaluate_in_bands(operation, arrays, parameters, band_rule)
    seconds = time.perf_counter() - start
    # Any other operation's reference is called only once or twice, and is no implementation.
    is_repeated = operation.has_measured_tolerance or bool(operation.plain_function)
    is_slow = is_repeated and seconds > min(slow_seconds, SLOW_CALL_SECONDS)
    if operation.chain_expectations:
        expectations = operation.chain_expectations(arrays, parameters, band_rule)
    elif not operation.has_measured_tolerance:
        expectations = _stated_expectations(operation, arrays, parameters, signature, wanted)
    elif is_slow:
        calls = cheap_calls(operation, arrays, parameters, seconds, resizer)
        expectations = estimated_expectations(operation, arrays, parameters, wanted, calls)
    else:
        is_dear = seconds > _DEAR_CALL_SECONDS
        expectations = _measured_expectations(
            operation, arrays, parameters, band_rule, wanted, is_dear
        )
    return Problem(
        label,
        signature,
        tuple(arrays),
        parameters,
        tuple(replace(expectation, nodata=operation.nodata) for expectation in expectations),
        reference_seconds=seconds,
        is_slow=is_slow,
        hands_back_an_input=any(
            np.may_share_memory(expectation.wanted, array)
            for expectation in expectations
            for array in arrays
        ),
    )


def _measured_expectations(
    operation: Operation,
    arrays: Sequence[Array],
    parameters: Mapping[str, Any],
    band_rule: ShapeRule | None,
    wanted: tuple[Array, ...],
    is_dear: bool,
) -> list[Expectation]:
    def run(arrays: Sequence[Array], parameters: Mapping[str, Any]) -> tuple[Array, ...]:
        return _evaluate_in_bands(operation, arrays, parameters, band_rule).results

    def run_long(arrays: Sequence[Array], parameters: Mapping[str, Any]) -> tuple[Array, ...]:
        long_operation, long_arrays = with_long_double_reference(operation), map(keep_long, arrays)
        with converting_draws(_kept_long):
            _, results = _evaluate_in_bands(long_operation, [*long_arrays], parameters, band_rule)
        return tuple(map(np.asarray, results))  # An updated input would still refuse to be rounded.

    steps = most_steps(operation, parameters)
    # With no input to nudge, only noise can show which counts and indices rounding decides.
    is_discrete = any(result.dtype.kind not in "fc" for result in wanted)
    if steps > FEW_STEPS or (not arrays and (steps or is_discrete)):
        return amplified_expectations(operation, arrays, parameters, wanted)
    if operation.generators is None:
        return measure_expectations(run, run_long, arrays, parameters, wanted, is_dear=is_dear)
    draws = UsualDraws(run, arrays, parameters)
    runs = draws.required(run), draws.required(run_long)
    return measure_expectations(*runs, arrays, parameters, wanted, draws.has_floats, is_dear)


def _kept_long(drawn: Array) -> Any:
    return keep_long(drawn.astype(np.longdouble)) if drawn.dtype.kind == "f" else drawn


def _stated_expectations(
    operation: Operation,
    arrays: Sequence[Array],
    parameters: Mapping[str, Any],
    signature: CallSignature,
    wanted: tuple[Array, ...],
) -> list[Expectation]:
    atol = operation.atol
    if callable(atol):
        with np.errstate(all="ignore"):
            atol = call_with_accepted(atol, arrays, parameters)
    atols = _atol_for_each_result(operation, atol, signature)
    return [
        Expectation(result, result_atol, operation.rtol, operation.ulps)
        for result, result_atol in zip(wanted, atols, strict=True)
    ]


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
    if operation.ulps and any(spec.dtype.kind in "fc" for spec in problem.signature.results):
        terms.append(f"{operation.ulps:g} ULP")
    return " + ".join(terms) or "exact"


def _atol_for_each_result(
    operation: Operation, atol: Any, signature: CallSignature
) -> list[float | Array]:
    """`atol` is a number or an array for all results, or a sequence with one for each."""
    specs = signature.results
    is_one_per_result = (isinstance(atol, tuple) and len(specs) > 1) or (
        signature.returns_scalars and np.ndim(atol) > 0
    )
    atols: list[float | Array] = []
    try:
        for value, spec in zip(
            atol if is_one_per_result else [atol] * len(specs), specs, strict=True
        ):
            finite = np.nan_to_num(np.asarray(value), nan=0.0, posinf=0.0)
            atols.append(
                np.broadcast_to(finite, spec.shape).copy() if finite.ndim else float(finite)
            )
    except ValueError:
        raise KernelmatchError(
            f"atol= of {operation.name} does not fit its results; return a number or an array of "
            "the result's shape, or a tuple with one for each result"
        ) from None
    return atols


def _evaluate_in_bands(
    operation: Operation,
    arrays: Sequence[Array],
    parameters: Mapping[str, Any],
    rule: ShapeRule | None,
) -> Evaluation:
    """Run the reference in bands of rows on all cores, or in one call if there is no rule."""
    if rule is None:
        return evaluate(operation, arrays, parameters)

    def evaluate_band(rows: slice) -> Evaluation:
        pairs = zip(rule.inputs, arrays, strict=True)
        band = [input_rule.take_rows(array, rows) for input_rule, array in pairs]
        return evaluate(operation, band, parameters)

    height = rule.size_of(arrays)[0]
    band_rows = max(1, height * _BAND_BYTES // sum(array.nbytes for array in arrays))
    bands = map_slices(evaluate_band, height, band_rows)
    whole = np.concatenate([band.results[0] for band in bands], axis=rule.output.row_axis)
    signature = bands[0].signature.with_shapes([array.shape for array in arrays], [whole.shape])
    return Evaluation(signature, (whole,))
