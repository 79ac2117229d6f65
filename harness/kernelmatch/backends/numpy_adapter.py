"""What the routes that take a NumPy function do alike: its arguments, results and errors."""

import operator
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from kernelmatch.core.definitions import Kernel
from kernelmatch.core.python_signatures import effective_signature

Dtypes = Sequence[np.dtype[Any]]
Finish = Callable[[Any, np.dtype[Any], Sequence[Any]], Any]
"""From a result, the reference's dtype and the inputs, to a result that the verifier accepts."""
UNROLLING_ADVICE = "use whole-array operations, or Numba, which compiles loops"


class RefusedError(RuntimeError):
    """A library cannot take the code. Not `Unsupported`, which would only leave out a probe."""


def with_parameters_by_name(function: Callable[..., Any], call: Callable[..., Any]) -> Kernel:
    """`call`, which has the function's arguments, as a kernel: arrays first, the rest by name."""
    try:
        arguments = list(effective_signature(function).parameters.values())
    except ValueError:  # Some compiled functions do not tell their signature.
        return call
    names = [each.name for each in arguments if each.kind <= each.POSITIONAL_OR_KEYWORD]

    @cache
    def in_front(arrays: int, given: tuple[str, ...]) -> list[tuple[int, str]]:
        """The parameters that stand before an array, as `alpha` does in `gemm(alpha, a, b)`."""
        found: list[tuple[int, str]] = []
        for place, name in enumerate(names):
            if name in given and place < arrays + len(found):
                found.append((place, name))
        return found

    def kernel(*arrays: Any, **parameters: Any) -> Any:
        values = list(arrays)
        for place, name in in_front(len(arrays), tuple(parameters)) if parameters else ():
            values.insert(place, parameters.pop(name))
        return call(*values, **parameters)

    return kernel


def outputs_among(
    returned: Any,
    count: int,
    arrays: Sequence[Any],
    is_same: Callable[[Any, Any], bool] = operator.is_,
) -> list[Any]:
    """Without the updated inputs that it handed back, which show by there being too many."""
    items = [*returned] if isinstance(returned, tuple) else [] if returned is None else [returned]
    if (surplus := len(items) - count) > 0:
        inputs = [i for i, item in enumerate(items) if any(is_same(item, a) for a in arrays)]
        return [item for i, item in enumerate(items) if i not in inputs[:surplus]]
    return items


def finishing(
    call: Kernel,
    dtypes: Dtypes,
    finish: Finish,
    is_same: Callable[[Any, Any], bool] = operator.is_,
) -> Kernel:
    def kernel(*arrays: Any, **parameters: Any) -> Any:
        items = outputs_among(call(*arrays, **parameters), len(dtypes), arrays, is_same)
        if len(items) == len(dtypes):  # If not, the verifier says so.
            items = [finish(item, dtype, arrays) for item, dtype in zip(items, dtypes, strict=True)]
        return items[0] if len(items) == 1 else tuple(items)

    return kernel


def finished_number(item: Any, dtype: np.dtype[Any]) -> Any:
    """What is no number is left for the verifier to name."""
    return dtype.type(item) if isinstance(item, np.generic | int | float | complex) else item


def refuse(reason: str, place: tuple[str, int] | None, cause: BaseException | None = None) -> None:
    """Raise from the user's own line, which a compiler has read but never run."""
    error = RefusedError(f"{reason}\n{cause}" if cause else reason)
    if place is None:
        raise error from cause
    code = compile("\n" * (place[1] - 1) + "raise error from cause", place[0], "exec")
    # Of a frame named "<module>", a message would quote only this statement's columns.
    exec(code.replace(co_name="refused"), {"error": error, "cause": cause})
