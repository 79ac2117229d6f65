"""What a function updates and returns, found by calling it on copies."""

import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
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

_ROUNDING_EPSILONS = 64


@dataclass(frozen=True)
class FunctionBehaviour:
    updates: tuple[str, ...]
    returns_views: bool
    """Among what it returns. No kernel may hand those back uncopied."""
    container: type | None
    """The list or the dict in which it returns its results."""
    signature: CallSignature
    finite_share: float
    cpu_seconds_per_call: float
    """Of the CPU, for one call."""
    notes: tuple[str, ...]


def finite_share(results: Sequence[Array]) -> float:
    return min(np.count_nonzero(np.isfinite(each)) / max(1, each.size) for each in results)


def observe(name: str, function: Function, arguments: BoundArguments) -> FunctionBehaviour:
    """Calls it twice, to see that it is deterministic, and more often if it writes to an input."""
    behaviour, first = observe_once(name, function, arguments)
    if not all(result.size for result in first):
        raise KernelmatchError(f"{name} has an empty result on these examples; give others")
    try:
        answer, given = _call(function, arguments, behaviour.updates)
    except Exception as error:
        raise _refused(name, arguments, error, is_repeat=True) from None
    second = checked_results(name, answer, [given[key] for key in behaviour.updates])
    notes = (*_require_repeatable(name, first, second), *behaviour.notes)
    return replace(behaviour, notes=notes)


def observe_once(
    name: str, function: Function, arguments: BoundArguments
) -> tuple[FunctionBehaviour, list[Array]]:
    """Also returns that call's results: what it returned, and then the inputs that it updated."""
    examples = arguments.arrays

    def can_be_read_only(key: str) -> bool:
        with suppress(Exception):
            _call(function, arguments, examples.keys() - {key})
            return True
        return False

    began, writable = time.thread_time(), set[str]()
    try:
        answer, given = _call(function, arguments, writable)
    except (Exception, SystemExit):
        began, writable = time.thread_time(), set(examples)
        try:
            answer, given = _call(function, arguments, writable)
        except (Exception, SystemExit) as error:
            raise _refused(name, arguments, error) from None
    seconds = time.thread_time() - began
    changed = [k for k in examples if not identical(to_native(given[k]), to_native(examples[k]))]
    # The results are copied first, since a later call may write to the same buffer.
    returned = [(item, np.array(item)) for item in checked_results(name, answer, [])]
    # An input that is written to counts even if its values stay the same, as in a steady state.
    updates = [k for k in examples if k in changed or (writable and not can_be_read_only(k))]
    updated = [given[key] for key in updates]
    outputs = [pair for pair in returned if not any(pair[0] is array for array in updated)]
    results = [*(copy for _, copy in outputs), *updated]
    if not results:
        raise KernelmatchError(
            f"{name} returns nothing and changes none of these examples; return its result"
        )
    has_views = any(
        has_overlapping_elements(output)
        or any(np.may_share_memory(output, a) for a in given.values())
        for output, _ in outputs
    )
    is_tuple = isinstance(collection_to_tuple(answer), tuple) and bool(outputs)
    form = CallSignature(
        tuple(ArraySpec(key, a.shape, a.dtype.newbyteorder("=")) for key, a in examples.items()),
        tuple(
            ArraySpec(f"out{n}" if is_tuple else "out", a.shape, a.dtype.newbyteorder("="))
            for n, (a, _) in enumerate(outputs)
        ),
        is_tuple,
        tuple(map([*examples].index, updates)),
    )
    behaviour = FunctionBehaviour(
        tuple(updates),
        has_views,
        dict if isinstance(answer, Mapping) else list if isinstance(answer, list) else None,
        form,
        finite_share(results),
        seconds,
        (f"{name} returns a view, so its times include a copy of that",) if has_views else (),
    )
    return behaviour, results


def _call(
    function: Function, arguments: BoundArguments, writable: Collection[str]
) -> tuple[Any, dict[str, Array]]:
    """On copies, since `ufunc.at` and some compiled code write even to a read-only array."""
    given = {key: native_copy(array) for key, array in arguments.arrays.items()}
    for key, array in given.items():
        array.flags.writeable = key in writable
    named = {**arguments.values, **given}
    with np.errstate(all="ignore"):
        return function(*[named.pop(key) for key in arguments.positional], **named), given


def native_copy(array: Array) -> Array:
    """In native byte order, and in the same memory order, on which a sum's rounding depends."""
    return array.astype(array.dtype.newbyteorder("="))


def _refused(
    name: str, arguments: BoundArguments, error: BaseException, is_repeat: bool = False
) -> KernelmatchError:
    summary, detail = describe_error(error)
    what, fix = "on these examples", "mend it, or check their order"
    if is_repeat:
        what, fix = "when it is called again", "make it keep nothing from call to call"
    elif arguments.are_from_earlier_stages:
        what = "on the small samples with which a chain is verified"
        fix = "make it take any size, with its other arrays as arguments, or apply it alone"
    elif arguments.are_random:
        what = f"with a random float32 image for {', '.join(arguments.arrays)}"
        fix = "give examples with --input, and numbers with --param NAME=VALUE"
    return KernelmatchError(f"{name} fails {what}: {summary}; {fix}\n{detail}".rstrip())


def checked_results(name: str, answer: Any, updated: Sequence[Array]) -> list[Array]:
    """What a call returned, as arrays, followed by the inputs that it updated."""
    results = []
    for item in (*returned_outputs(collection_to_tuple(answer), updated), *updated):
        is_plain = not isinstance(item, tuple | list | np.ma.MaskedArray)
        if not is_plain or np.asarray(item).dtype.kind not in NUMERIC_KINDS:
            raise KernelmatchError(
                f"{name} returns a {type(item).__name__}, which cannot be verified; return plain "
                "numeric arrays or numbers, several as one tuple"
            )
        results.append(np.asarray(item))
    return results


def _require_repeatable(name: str, first: list[Array], second: list[Array]) -> list[str]:
    pairs = list(zip(first, second, strict=False))
    is_alike = [(a.shape, a.dtype) for a in first] == [(b.shape, b.dtype) for b in second]
    if is_alike and all(np.array_equal(a, b, equal_nan=True) for a, b in pairs):
        return []
    if is_alike and all(_is_rounding(a, b) for a, b in pairs):
        return [f"{name} is not deterministic: two calls on the same inputs differ by rounding"]
    raise KernelmatchError(
        f"{name} is not deterministic: two calls on the same inputs give different results, so "
        "nothing can be verified; seed its random numbers or pass them in, and fill all of any "
        "np.empty"
    )


def _is_rounding(first: Array, second: Array) -> bool:
    if first.dtype.kind not in "fc":
        return np.array_equal(first, second)
    largest = np.abs(first[np.isfinite(first)]).max(initial=0)
    slack = _ROUNDING_EPSILONS * np.finfo(first.dtype).eps * largest
    return np.allclose(first, second, 0, slack, equal_nan=True)
