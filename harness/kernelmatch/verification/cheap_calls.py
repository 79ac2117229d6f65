"""Finds smaller and shorter calls of a slow reference, which are cheap enough to repeat."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from kernelmatch.core.arrays import Array
from kernelmatch.core.definitions import Inputs, Operation
from kernelmatch.core.sizes import Size
from kernelmatch.verification.evaluate import evaluate, generate, kernel_parameters
from kernelmatch.verification.shape_inference import shape_rule_of
from kernelmatch.verification.step_counts import most_steps, step_counts_in, with_at_most

STEP_FACTOR = 4
"""One step count that is tried is this many times the last."""
_CHEAP_SECONDS = 0.03
_MAX_SECONDS = 0.25
_MAX_ELEMENTS = 1 << 16
_MIN_LENGTH = 8


class Resizer(NamedTuple):
    """The size of a problem, and a function that makes inputs of the same kind at another."""

    size: Size
    make_inputs: Callable[[Size], Inputs]
    settings: Mapping[str, Any]


@dataclass(frozen=True)
class CheapCall:
    """One call of the reference, with its results."""

    operation: Operation
    arrays: tuple[Array, ...]
    parameters: Mapping[str, Any]
    size: Size | None = None
    """None means the real inputs."""
    shrinkage: float = 1.0
    """How many times longer the real size is, along the axis where they differ most."""
    results: tuple[Array, ...] = ()
    seconds: float = 0.0

    @property
    def steps(self) -> int:
        return most_steps(self.operation, self.parameters)

    def with_steps(self, steps: int) -> "CheapCall | None":
        """Make the call with at most this many steps. Return None if the reference refuses it."""
        parameters = with_at_most(self.operation, self.parameters, steps)
        with suppress(Exception):
            results, seconds = evaluate_with_cost(self.operation, self.arrays, parameters)
            if all(result.size for result in results):
                return replace(self, parameters=parameters, results=results, seconds=seconds)
        return None


def evaluate_with_cost(
    operation: Operation, arrays: Sequence[Array], parameters: Mapping[str, Any]
) -> tuple[tuple[Array, ...], float]:
    """Return the reference's results and its CPU seconds, which a busy machine leaves alone.

    A share of the elapsed time counts if it is more, since the call may wait for other threads.
    """
    cpu_start, start = time.thread_time(), time.perf_counter()
    results = evaluate(operation, arrays, parameters).results
    return results, max(time.thread_time() - cpu_start, (time.perf_counter() - start) / 20)


def cheap_calls(
    operation: Operation,
    arrays: Sequence[Array],
    parameters: Mapping[str, Any],
    seconds: float,
    resizer: Resizer | None = None,
) -> list[CheapCall]:
    """Return cheap calls at growing sizes, for a call that took `seconds`. There may be none.

    They keep its step counts if the smallest size can afford those. Without a `resizer`, their
    inputs come from the operation's own generator.
    """
    real = CheapCall(operation, tuple(arrays), parameters)
    calls: list[CheapCall] = []
    for unmade in _smaller_calls(real, resizer or _generating_resizer(real)):
        call = unmade.with_steps(calls[0].steps) if calls else _longest(unmade, real.steps)
        if call is None:
            continue
        if call.seconds > _MAX_SECONDS:
            break
        calls.append(call)
        # The smallest call's time is Python's own, which no size avoids.
        is_dear = call.seconds > _CHEAP_SECONDS + calls[0].seconds
        if is_dear or max(array.size for array in (*call.arrays, *call.results)) >= _MAX_ELEMENTS:
            break
    if calls or real.steps < STEP_FACTOR or seconds / real.steps > _MAX_SECONDS:
        return calls
    shortened = _longest(real, real.steps // STEP_FACTOR)
    return [shortened] if shortened else []


def _generating_resizer(real: CheapCall) -> Resizer | None:
    operation = real.operation
    with suppress(Exception):  # Its size cannot be told from these inputs.
        if real.arrays:
            size = shape_rule_of(operation).size_of(real.arrays)
        else:
            size = tuple(int(real.parameters[axis]) for axis in operation.axes)
        return Resizer(size, lambda s: generate(operation, operation.inputs, s), real.parameters)
    return None


def _smaller_calls(real: CheapCall, resizer: Resizer | None) -> Iterator[CheapCall]:
    """Yield a call that has not been made for each smaller size that has inputs, smallest first."""
    if resizer is None:
        return
    operation, step_counts = real.operation, step_counts_in(real.operation, real.parameters)
    for size in _halved_sizes(resizer.size):
        try:
            inputs = resizer.make_inputs(size)
            own = kernel_parameters(operation, inputs, resizer.settings)
        except Exception:  # The operation does not take this size.
            continue
        shrinkage = max(full / length for full, length in zip(resizer.size, size, strict=True))
        parameters = {**real.parameters, **own, **step_counts}
        call = CheapCall(operation, inputs.arrays, parameters, size, shrinkage)
        if _extent(call) != _extent(real):  # A generator may ignore the size.
            yield call


def _extent(call: CheapCall) -> object:
    return [array.shape for array in call.arrays] or repr(call.parameters)


def _halved_sizes(size: Size) -> list[Size]:
    """An odd length stays odd, since a grid then has a line through its middle."""
    sizes = (
        tuple(min(length, max(_MIN_LENGTH, length >> halvings) | length % 2) for length in size)
        for halvings in range(max(size, default=0).bit_length(), 0, -1)
    )
    return [smaller for smaller in dict.fromkeys(sizes) if smaller != size]


def _longest(unmade: CheapCall, max_steps: int) -> CheapCall | None:
    """Raise the step count until it is `max_steps`, or the call is no longer cheap."""
    longest, steps = None, 1
    while True:
        longest = unmade.with_steps(min(steps, max_steps)) or longest
        if steps >= max_steps or (longest and STEP_FACTOR * longest.seconds > _MAX_SECONDS / 2):
            return longest
        steps *= STEP_FACTOR
