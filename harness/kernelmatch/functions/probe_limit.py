"""Find how large a function's probes can be, since its cost may grow faster than its arrays do."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from kernelmatch.core.definitions import Operation
from kernelmatch.core.sizes import Size
from kernelmatch.functions.timeout import TooSlowError, cpu_time_limit
from kernelmatch.verification.evaluate import evaluate, generate, kernel_parameters

MAX_PROBE_ELEMENTS = 1 << 17
_FEW_STEPS = 3
_QUICK_CALL_SECONDS = 0.004
"""The probes and their tolerances take some hundreds of calls, in every worker."""
_MAX_CALL_SECONDS = 1.0
_ODD_LENGTHS = (11, 23, 67, 263, 1031, 4099)
_EVEN_LENGTHS = (16, 32, 64, 128, 256, 1024, 4096)


def with_few_steps(parameters: Mapping[str, Any], step_counts: Sequence[str]) -> dict[str, Any]:
    return {
        name: min(value, type(value)(_FEW_STEPS)) if name in step_counts else value
        for name, value in parameters.items()
    }


def find_probe_limit(operation: Operation, full_size: Size) -> Size | None:
    """Return the largest size below `full_size` at which a call is quick, or else the smallest.

    Return None if the operation accepts none, or takes too long even at that.
    """
    rank = len(full_size)
    odd = [tuple(length + 2 * axis for axis in range(rank)) for length in _ODD_LENGTHS]
    even = [(length,) * rank for length in _EVEN_LENGTHS]
    for sizes in (odd, even):
        below = [size for size in sizes if all(map(int.__lt__, size, full_size))]
        if limit := _largest_quick_size(operation, below or [full_size]):
            return limit
    return None


def _largest_quick_size(operation: Operation, sizes: Sequence[Size]) -> Size | None:
    best = None
    with suppress(TooSlowError):
        for size in sizes:
            with cpu_time_limit(_MAX_CALL_SECONDS), suppress(Exception):
                start = time.thread_time()
                inputs = generate(operation, operation.inputs, size)
                parameters = kernel_parameters(operation, inputs)
                few_steps = with_few_steps(parameters, operation.step_counts)
                results = evaluate(operation, inputs.arrays, few_steps).results
                is_quick = time.thread_time() - start <= _QUICK_CALL_SECONDS
                if all(result.size for result in results):
                    best = size if is_quick or not best else best
                    largest = max(array.size for array in (*inputs.arrays, *results))
                    if not is_quick or largest > MAX_PROBE_ELEMENTS:
                        break
    return best
