"""Hands a plain NumPy function to a library unchanged: its arguments, results and errors."""

import operator
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NoReturn, Protocol

import numpy as np

from kernelmatch.core.definitions import Kernel
from kernelmatch.core.python_signatures import effective_signature

Dtypes = Sequence[np.dtype[Any]]
Adapter = Callable[[Callable[..., Any]], Kernel]
"""Gives a function the arguments of a kernel, and puts its results in order."""
ConvertResult = Callable[[Any, np.dtype[Any], Sequence[Any]], Any]
"""Takes a result, the reference's dtype and the inputs, and returns what the verifier accepts."""
UNROLLING_ADVICE = "use whole-array operations, or Numba, which compiles loops"


class NumpyCompiler(Protocol):
    """Makes a kernel of a NumPy function, in the way that the library itself offers."""

    def compile(
        self,
        function: Callable[..., Any],
        dtypes: Dtypes,
        adapt: Adapter | None = None,
        serial: bool = False,
    ) -> Kernel:
        """Return a kernel for `returns=True`, whose outputs have these dtypes.

        The kernel takes the inputs in order and the parameters by name. It updates what the
        function updates, and returns new arrays or numbers. `adapt` is for a function that is
        called in another way. `serial` turns automatic parallelisation off, and is only for a
        backend with a `serial_name`.
        """


class RefusedError(RuntimeError):
    """A library cannot take the code. This is not `Unsupported`, which would only skip a probe."""


def with_parameters_by_name(function: Callable[..., Any], call: Callable[..., Any]) -> Kernel:
    """Return `call`, which has the signature of `function`, as a kernel: arrays come first."""
    try:
        declared = list(effective_signature(function).parameters.values())
    except ValueError:  # Some compiled functions do not tell their signature.
        return call
    positional_names = [p.name for p in declared if p.kind <= p.POSITIONAL_OR_KEYWORD]

    @cache
    def before_arrays(array_count: int, names: tuple[str, ...]) -> list[tuple[int, str]]:
        """Find the parameters that stand before an array, as in `gemm(alpha, a, b)`."""
        found: list[tuple[int, str]] = []
        for position, name in enumerate(positional_names):
            if name in names and position < array_count + len(found):
                found.append((position, name))
        return found

    def kernel(*arrays: Any, **parameters: Any) -> Any:
        args = list(arrays)
        if parameters:
            for position, name in before_arrays(len(arrays), tuple(parameters)):
                args.insert(position, parameters.pop(name))
        return call(*args, **parameters)

    return kernel


def outputs_among(
    returned: Any,
    output_count: int,
    inputs: Sequence[Any],
    is_same: Callable[[Any, Any], bool] = operator.is_,
) -> list[Any]:
    """Return a function's outputs, without the updated inputs that it handed back as well.

    An input counts as handed back only if there are more results than outputs.
    """
    if returned is None:
        return []
    results = list(returned) if isinstance(returned, tuple) else [returned]
    surplus = len(results) - output_count
    if surplus <= 0:
        return results
    handed_back = [
        index
        for index, result in enumerate(results)
        if any(is_same(result, array) for array in inputs)
    ]
    return [result for index, result in enumerate(results) if index not in handed_back[:surplus]]


def with_converted_results(
    call: Kernel,
    dtypes: Dtypes,
    convert: ConvertResult,
    is_same: Callable[[Any, Any], bool] = operator.is_,
) -> Kernel:
    """Return a kernel that passes each of the outputs of `call` through `convert`."""

    def kernel(*arrays: Any, **parameters: Any) -> Any:
        outputs = outputs_among(call(*arrays, **parameters), len(dtypes), arrays, is_same)
        if len(outputs) == len(dtypes):  # A wrong count is left for the verifier to report.
            pairs = zip(outputs, dtypes, strict=True)
            outputs = [convert(output, dtype, arrays) for output, dtype in pairs]
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    return kernel


def convert_number(result: Any, dtype: np.dtype[Any]) -> Any:
    """Cast a number to the dtype. Anything else is left for the verifier to report."""
    return dtype.type(result) if isinstance(result, np.generic | int | float | complex) else result


def refuse(
    reason: str, location: tuple[str, int] | None, cause: BaseException | None = None
) -> NoReturn:
    """Raise RefusedError from the user's file and line, which a compiler read but never ran."""
    error = RefusedError(f"{reason}\n{cause}" if cause else reason)
    if location:
        file, line = location
        code = compile("\n" * (line - 1) + "raise error from cause", file, "exec")
        # For a frame named "<module>", an error message would quote only this statement's columns.
        exec(code.replace(co_name="refused"), {"error": error, "cause": cause})
    raise error from cause
