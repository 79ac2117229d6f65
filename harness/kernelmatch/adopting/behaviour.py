"""What a function updates and returns, found by calling it on copies."""

import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from kernelmatch.adopting.arguments import Arguments
from kernelmatch.adopting.finding import Function
from kernelmatch.base.arrays import NUMERIC_KINDS, Array, repeats_memory
from kernelmatch.base.errors import KernelmatchError
from kernelmatch.base.tracebacks import describe_error
from kernelmatch.model.form import Form, Spec, as_results
from kernelmatch.operations.compare import identical
from kernelmatch.operations.evaluate import without

_ROUNDING_EPSILONS = 64


@dataclass(frozen=True)
class Behaviour:
    updates: tuple[str, ...]
    has_views: bool
    """Among what it returns. No kernel may hand those back uncopied."""
    container: type | None
    """The list or the dict in which it returns its results."""
    form: Form
    finite_share: float
    seconds: float
    """Of the CPU, for one call."""
    notes: tuple[str, ...]


def finite_share(results: Sequence[Array]) -> float:
    return min(np.count_nonzero(np.isfinite(each)) / max(1, each.size) for each in results)


def observe(name: str, function: Function, arguments: Arguments) -> Behaviour:
    """Two calls, unless it writes to an input without changing it."""
    examples = arguments.arrays

    def call(writable: Collection[str]) -> tuple[Any, dict[str, Array]]:
        given = {k: a.copy() if k in writable else a.view() for k, a in examples.items()}
        for key, array in given.items():
            array.flags.writeable = key in writable
        named = {**arguments.values, **given}
        with np.errstate(all="ignore"):
            return function(*[named.pop(each) for each in arguments.positional], **named), given

    def can_be_read_only(key: str) -> bool:
        with suppress(Exception):
            call(examples.keys() - {key})
            return True
        return False

    began = time.thread_time()
    try:
        answer, given = call(examples)
    except (Exception, SystemExit) as error:
        raise _refused(name, arguments, error) from None
    seconds = time.thread_time() - began
    updates = [key for key in examples if not identical(given[key], examples[key])]
    if answer is None and not updates:  # The examples may be a steady state.
        updates = [key for key in examples if not can_be_read_only(key)]
    # Copied, since it may hand out one buffer twice.
    first = [each.copy() for each in _results(name, answer, given, updates)]
    try:
        answer, given = call(updates)
    except Exception:
        changed, updates = updates, [k for k in examples if k in updates or not can_be_read_only(k)]
        try:
            first = [each.copy() for each in _results(name, *call(updates), updates)]
            answer, given = call(updates)
        except Exception as error:
            raise _refused(name, arguments, error, is_repeat=changed == updates) from None
    results = _results(name, answer, given, updates)
    notes = [*_require_repeatable(name, first, results)]
    outputs = results[: len(results) - len(updates)]
    has_views = any(
        repeats_memory(each) or any(np.may_share_memory(each, a) for a in given.values())
        for each in outputs
    )
    if has_views:
        notes.append(f"{name} returns a view, so its times include a copy of that")
    is_tuple = isinstance(as_results(answer), tuple) and bool(outputs)
    form = Form(
        tuple(Spec(key, a.shape, a.dtype) for key, a in examples.items()),
        tuple(
            Spec(f"out{n}" if is_tuple else "out", a.shape, a.dtype) for n, a in enumerate(outputs)
        ),
        is_tuple,
        tuple(map([*examples].index, updates)),
    )
    return Behaviour(
        tuple(updates),
        has_views,
        dict if isinstance(answer, Mapping) else list if isinstance(answer, list) else None,
        form,
        finite_share(results),
        seconds,
        tuple(notes),
    )


def _refused(
    name: str, arguments: Arguments, error: BaseException, is_repeat: bool = False
) -> KernelmatchError:
    summary, detail = describe_error(error)
    what, fix = "on these examples", "mend it, or check their order"
    if is_repeat:
        what, fix = "when it is called again", "make it keep nothing from call to call"
    elif arguments.are_random:
        what = f"with a random float32 image for {', '.join(arguments.arrays)}"
        fix = "give examples with --input, and numbers with --param NAME=VALUE"
    return KernelmatchError(f"{name} fails {what}: {summary}; {fix}\n{detail}".rstrip())


def _results(name: str, answer: Any, given: dict[str, Array], updates: list[str]) -> list[Array]:
    updated = [given[each] for each in updates]
    results = []
    for each in (*without(as_results(answer), updated), *updated):
        is_plain = not isinstance(each, tuple | list | np.ma.MaskedArray)
        if not is_plain or np.asarray(each).dtype.kind not in NUMERIC_KINDS:
            raise KernelmatchError(
                f"{name} returns a {type(each).__name__}, which cannot be verified; return plain "
                "numeric arrays or numbers, several as one tuple"
            )
        results.append(np.asarray(each))
    if not results:
        raise KernelmatchError(
            f"{name} returns nothing and changes none of these examples; return its result"
        )
    if not all(each.size for each in results):
        raise KernelmatchError(f"{name} has an empty result on these examples; give others")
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
