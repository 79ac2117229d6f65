"""Find what a function returns and which inputs it updates, by calling it on copies."""

import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kernelmatch.core.arrays import NUMERIC_KINDS, Array, has_overlapping_elements, to_native
from kernelmatch.core.call_signature import ArraySpec, CallSignature, collection_to_tuple
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.tracebacks import describe_error
from kernelmatch.functions.arguments import BoundArguments
from kernelmatch.functions.loading import Function
from kernelmatch.verification.compare import identical
from kernelmatch.verification.evaluate import returned_outputs

_MAX_ROUNDING_EPSILONS = 64


@dataclass(frozen=True)
class FunctionBehaviour:
    """What calling a plain function on its examples has shown."""

    updates: tuple[str, ...]
    """The names of the inputs that it writes to."""
    returns_views: bool
    """Whether a result shares memory with an input or with itself, so that it must be copied."""
    container: type | None
    """This is `list` or `dict` if the function returns its results in one."""
    signature: CallSignature
    finite_share: float
    cpu_seconds_per_call: float
    notes: tuple[str, ...]


def finite_share(arrays: Sequence[Array]) -> float:
    """Return the fraction of finite elements in the array where it is lowest."""
    return min(np.count_nonzero(np.isfinite(array)) / max(1, array.size) for array in arrays)


def observe(name: str, function: Function, arguments: BoundArguments) -> FunctionBehaviour:
    """Observe the function, and call it once more to check that it is deterministic."""
    behaviour, first = observe_once(name, function, arguments)
    if not all(result.size for result in first):
        raise KernelmatchError(f"{name} has an empty result on these examples; give others")
    try:
        returned, copies = _call_on_copies(function, arguments, behaviour.updates)
    except Exception as error:
        raise _call_error(name, arguments, error, is_repeat=True) from None
    second = result_arrays(name, returned, [copies[key] for key in behaviour.updates])
    notes = (*_require_deterministic(name, first, second), *behaviour.notes)
    return replace(behaviour, notes=notes)


def observe_once(
    name: str, function: Function, arguments: BoundArguments
) -> tuple[FunctionBehaviour, list[Array]]:
    """Return the function's behaviour, and the results of that call with updated inputs last.

    The first call gets read-only inputs. Only if it fails are more calls needed, to find which
    inputs the function writes to.
    """
    examples = arguments.arrays
    start, needs_writable = time.thread_time(), False
    try:
        returned, copies = _call_on_copies(function, arguments, writable=())
    except (Exception, SystemExit):
        start, needs_writable = time.thread_time(), True
        try:
            returned, copies = _call_on_copies(function, arguments, writable=examples)
        except (Exception, SystemExit) as error:
            raise _call_error(name, arguments, error) from None
    cpu_seconds = time.thread_time() - start

    changed = [k for k in examples if not identical(to_native(copies[k]), to_native(examples[k]))]
    # The results are copied now, because a later call may write to the same buffer.
    snapshots = [(array, np.array(array)) for array in result_arrays(name, returned, [])]
    # An input that is written to counts even if its values stay the same, as in a steady state.
    updates = [
        key
        for key in examples
        if key in changed or (needs_writable and _fails_if_read_only(function, arguments, key))
    ]
    updated = [copies[key] for key in updates]
    snapshots = [pair for pair in snapshots if not any(pair[0] is array for array in updated)]
    outputs = [array for array, _ in snapshots]
    results = [*(snapshot for _, snapshot in snapshots), *updated]
    if not results:
        raise KernelmatchError(
            f"{name} returns nothing and changes none of these examples; return its result"
        )

    returns_views = any(_is_view(output, copies.values()) for output in outputs)
    behaviour = FunctionBehaviour(
        tuple(updates),
        returns_views,
        _container_of(returned),
        _call_signature(examples, returned, outputs, updates),
        finite_share(results),
        cpu_seconds,
        (f"{name} returns a view, so its times include a copy of that",) if returns_views else (),
    )
    return behaviour, results


def native_copy(array: Array) -> Array:
    """Copy into native byte order. The memory order stays, since a sum's rounding depends on it."""
    return array.astype(array.dtype.newbyteorder("="))


def result_arrays(name: str, returned: Any, updated: Sequence[Array]) -> list[Array]:
    """Return a call's return values as arrays, and then its updated inputs. All must be numeric."""
    results = []
    for item in (*returned_outputs(collection_to_tuple(returned), updated), *updated):
        is_plain = not isinstance(item, tuple | list | np.ma.MaskedArray)
        if not is_plain or np.asarray(item).dtype.kind not in NUMERIC_KINDS:
            raise KernelmatchError(
                f"{name} returns a {type(item).__name__}, which cannot be verified; return plain "
                "numeric arrays or numbers, several as one tuple"
            )
        results.append(np.asarray(item))
    return results


def _call_on_copies(
    function: Function, arguments: BoundArguments, writable: Collection[str]
) -> tuple[Any, dict[str, Array]]:
    """Return what the function returned, and the copies that it was given.

    Every input is copied, because `ufunc.at` and some compiled code write to read-only arrays.
    """
    copies = {key: native_copy(array) for key, array in arguments.arrays.items()}
    for key, array in copies.items():
        array.flags.writeable = key in writable
    kwargs = {**arguments.values, **copies}
    args = [kwargs.pop(key) for key in arguments.positional]
    with np.errstate(all="ignore"):
        return function(*args, **kwargs), copies


def _fails_if_read_only(function: Function, arguments: BoundArguments, key: str) -> bool:
    try:
        _call_on_copies(function, arguments, writable=arguments.arrays.keys() - {key})
    except Exception:
        return True
    return False


def _is_view(output: Array, inputs: Collection[Array]) -> bool:
    shares_an_input = any(np.may_share_memory(output, array) for array in inputs)
    return shares_an_input or has_overlapping_elements(output)


def _container_of(returned: Any) -> type | None:
    if isinstance(returned, Mapping):
        return dict
    return list if isinstance(returned, list) else None


def _call_signature(
    inputs: Mapping[str, Array], returned: Any, outputs: Sequence[Array], updates: Sequence[str]
) -> CallSignature:
    def spec(name: str, array: Array) -> ArraySpec:
        return ArraySpec(name, array.shape, array.dtype.newbyteorder("="))

    is_tuple = isinstance(collection_to_tuple(returned), tuple) and bool(outputs)
    return CallSignature(
        tuple(spec(name, array) for name, array in inputs.items()),
        tuple(spec(f"out{n}" if is_tuple else "out", array) for n, array in enumerate(outputs)),
        is_tuple,
        tuple(list(inputs).index(name) for name in updates),
    )


def _call_error(
    name: str, arguments: BoundArguments, error: BaseException, is_repeat: bool = False
) -> KernelmatchError:
    if is_repeat:
        when, fix = "when it is called again", "make it keep nothing from call to call"
    elif arguments.are_from_earlier_stages:
        when = "on the small samples with which a chain is verified"
        fix = "make it take any size, with its other arrays as arguments, or apply it alone"
    elif arguments.are_random:
        when = f"with a random float32 image for {', '.join(arguments.arrays)}"
        fix = "give examples with --input, and numbers with --param NAME=VALUE"
    else:
        when, fix = "on these examples", "fix it, or check their order"
    summary, detail = describe_error(error)
    return KernelmatchError(f"{name} fails {when}: {summary}; {fix}\n{detail}".rstrip())


def _require_deterministic(name: str, first: list[Array], second: list[Array]) -> list[str]:
    """Raise if two calls' results differ by more than rounding. Return a note if they do differ."""
    if [(a.shape, a.dtype) for a in first] == [(b.shape, b.dtype) for b in second]:
        pairs = list(zip(first, second, strict=True))
        if all(np.array_equal(a, b, equal_nan=True) for a, b in pairs):
            return []
        if all(_equal_but_for_rounding(a, b) for a, b in pairs):
            return [f"{name} is not deterministic: two calls on the same inputs differ by rounding"]
    raise KernelmatchError(
        f"{name} is not deterministic: two calls on the same inputs give different results, so "
        "nothing can be verified; seed its random numbers or pass them in, and fill all of any "
        "np.empty"
    )


def _equal_but_for_rounding(first: Array, second: Array) -> bool:
    if first.dtype.kind not in "fc":
        return np.array_equal(first, second)
    largest = np.abs(first[np.isfinite(first)]).max(initial=0)
    atol = _MAX_ROUNDING_EPSILONS * np.finfo(first.dtype).eps * largest
    return np.allclose(first, second, rtol=0, atol=atol, equal_nan=True)
