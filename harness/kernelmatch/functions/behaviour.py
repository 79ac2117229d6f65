"""Find what a function returns and which inputs it updates, by calling it on copies."""

import time
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from kernelmatch.core.arrays import (
    NUMERIC_KINDS,
    Array,
    has_overlapping_elements,
    native_dtype,
    to_native,
)
from kernelmatch.core.call_signature import ArraySpec, CallSignature, collection_to_tuple
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.flat_function import user_package_of
from kernelmatch.core.flat_results import ResultLayout, find_results, is_long_number_list, is_nested
from kernelmatch.core.randomness.missing_seeds import with_missing_seeds
from kernelmatch.core.randomness.reseeding import Reseeding, drawing_for_caller, generators_used_by
from kernelmatch.core.tracebacks import describe_error
from kernelmatch.functions.arguments import BoundArguments
from kernelmatch.functions.bounds_checks import with_bounds_checks
from kernelmatch.functions.determinism import require_deterministic
from kernelmatch.functions.flattening import require_independent_leaves
from kernelmatch.functions.loading import Function
from kernelmatch.verification.compare import identical
from kernelmatch.verification.evaluate import returned_outputs

_SLOW_CALL_SECONDS = 1.0
"""A slower function is called only once on its examples."""


class CallFailedError(KernelmatchError):
    """The function gave no result on these arguments, though it may on others."""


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
    seconds_per_call: float
    cpu_seconds_per_call: float
    notes: tuple[str, ...]
    is_confirmed: bool = True
    """If not, it may be random, and may also write to an input whose values it did not change."""
    result_layout: ResultLayout | None = None
    """If its results are nested, this says where each of them is."""
    handed_back: tuple[str, ...] = ()
    """For each of the signature's outputs, the name of the input that it is, or else ""."""
    draws: bool = False
    """Whether it drew random numbers, or made or seeded a generator."""
    result_keys: tuple[Any, ...] = ()
    """The keys of the dict that it returns, in order."""

    @property
    def is_slow(self) -> bool:
        return self.seconds_per_call > _SLOW_CALL_SECONDS

    def confirmed_by(self, other: "FunctionBehaviour") -> "FunctionBehaviour":
        """Return this behaviour, completed by the confirmed one of a smaller call."""
        names = [spec.name for spec in self.signature.inputs]
        updates = tuple(name for name in names if name in (*self.updates, *other.updates))
        outputs = zip(self.signature.outputs, self.handed_back, strict=True)
        kept = [(spec, name) for spec, name in outputs if name not in updates]
        signature = replace(
            self.signature,
            outputs=tuple(spec for spec, _ in kept),
            returns_tuple=self.signature.returns_tuple and bool(kept),
            updated_indices=tuple(map(names.index, updates)),
        )
        return replace(
            self,
            updates=updates,
            signature=signature,
            returns_views=other.returns_views,
            notes=other.notes,
            is_confirmed=True,
            handed_back=tuple(name for _, name in kept),
        )


class _CallOnCopies(NamedTuple):
    """What a function returned, the copies that it was given, and whether it drew."""

    returned: Any
    copies: dict[str, Array]
    draws: bool
    layout: ResultLayout | None
    """It has one if what it returned had to be flattened."""


@dataclass(frozen=True)
class _ObservedCall:
    """One call on copies of the examples."""

    returned: Any
    copies: dict[str, Array]
    draws: bool
    layout: ResultLayout | None
    snapshots: list[tuple[Array, Array]]
    """Each returned array with a copy, since a later call may write to the same buffer."""
    changed: list[str]
    seconds: float
    cpu_seconds: float


def finite_share(arrays: Sequence[Array]) -> float:
    """Return the fraction of finite elements in the array where it is lowest."""
    return min(np.count_nonzero(np.isfinite(array)) / max(1, array.size) for array in arrays)


def observe(
    name: str, function: Function, arguments: BoundArguments
) -> tuple[FunctionBehaviour, list[Array]]:
    """Return the function's behaviour, and the results of a call with updated inputs last.

    Further calls show whether it is deterministic, and whether it writes to an input without
    changing it. A slow function gets none of those, and its behaviour is not confirmed.
    """
    unchecked, function = function, with_bounds_checks(function)
    call = _observe_call(name, function, arguments, writable=arguments.arrays)
    if function is not unchecked:  # Its first call was mostly compiling.
        call = _observe_call(name, function, arguments, writable=arguments.arrays)
    is_slow = call.seconds > _SLOW_CALL_SECONDS
    updates, repeat = call.changed, None
    if not is_slow:
        try:
            repeat = _call_on_copies(function, arguments, updates)
        except Exception:
            repeat = _repeat_call(name, function, arguments)
            updates = _written_inputs(function, arguments, call)
    behaviour, first = _describe(name, function, arguments, call, updates)
    if not all(result.size for result in first):
        raise CallFailedError(
            f"{name} has an empty result on these inputs, which verifies nothing; give others"
        )
    if repeat is None:
        return replace(behaviour, is_confirmed=False), first
    second = result_arrays(name, repeat.returned, [repeat.copies[key] for key in updates])
    notes = (*require_deterministic(name, function, first, second), *behaviour.notes)
    return replace(behaviour, notes=notes), first


def observe_once(
    name: str, function: Function, arguments: BoundArguments
) -> tuple[FunctionBehaviour, list[Array]]:
    """Like `observe`, but with a single call unless the function writes to an input.

    The results are the caller's, so they come from the caller's own generators.
    """
    try:
        call = _observe_call(name, function, arguments, writable=(), is_for_caller=True)
    except CallFailedError:
        call = _observe_call(name, function, arguments, arguments.arrays, is_for_caller=True)
        updates = _written_inputs(function, arguments, call)
        return _describe(name, function, arguments, call, updates)
    return _describe(name, function, arguments, call, call.changed)


def _observe_call(
    name: str,
    function: Function,
    arguments: BoundArguments,
    writable: Collection[str],
    is_for_caller: bool = False,
) -> _ObservedCall:
    examples = arguments.arrays
    start, cpu_start = time.perf_counter(), time.thread_time()
    try:
        call = _call_on_copies(function, arguments, writable, is_for_caller)
    except (Exception, SystemExit) as error:
        raise _call_error(name, arguments, error) from None
    seconds, cpu_seconds = time.perf_counter() - start, time.thread_time() - cpu_start
    returned, copies = call.returned, call.copies
    changed = [k for k in examples if not identical(to_native(copies[k]), to_native(examples[k]))]
    snapshots = [(array, np.array(array)) for array in result_arrays(name, returned, [])]
    return _ObservedCall(*call, snapshots, changed, seconds, cpu_seconds)


def _repeat_call(name: str, function: Function, arguments: BoundArguments) -> _CallOnCopies:
    try:
        return _call_on_copies(function, arguments, writable=arguments.arrays)
    except Exception as error:
        raise _call_error(name, arguments, error, is_repeat=True) from None


def _written_inputs(
    function: Function, arguments: BoundArguments, call: _ObservedCall
) -> list[str]:
    """An input that is written to counts even if its values stay the same, as in a steady state."""
    return [
        key
        for key in arguments.arrays
        if key in call.changed or _fails_if_read_only(function, arguments, key)
    ]


def _describe(
    name: str,
    function: Function,
    arguments: BoundArguments,
    call: _ObservedCall,
    updates: Sequence[str],
) -> tuple[FunctionBehaviour, list[Array]]:
    require_independent_leaves(name, function, updates)
    input_names = {id(array): key for key, array in call.copies.items()}
    snapshots = [pair for pair in call.snapshots if input_names.get(id(pair[0])) not in updates]
    outputs = [array for array, _ in snapshots]
    results = [*(snapshot for _, snapshot in snapshots), *(call.copies[key] for key in updates)]
    if not results:
        raise CallFailedError(
            f"{name} returns nothing and changes none of these examples; return its result"
        )

    returns_views = any(_is_view(output, call.copies.values()) for output in outputs)
    behaviour = FunctionBehaviour(
        tuple(updates),
        returns_views,
        _container_of(call.returned),
        _call_signature(arguments.arrays, call.returned, outputs, updates),
        finite_share(results),
        call.seconds,
        call.cpu_seconds,
        (f"{name} returns a view, so its times include a copy of that",) if returns_views else (),
        result_layout=call.layout,
        handed_back=tuple(input_names.get(id(output), "") for output in outputs),
        draws=call.draws,
        result_keys=tuple(call.returned) if isinstance(call.returned, Mapping) else (),
    )
    return behaviour, results


def native_copy(array: Array) -> Array:
    """Copy into native byte order. The memory order stays, since a sum's rounding depends on it."""
    return array.astype(native_dtype(array.dtype))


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
    function: Function,
    arguments: BoundArguments,
    writable: Collection[str],
    is_for_caller: bool = False,
) -> _CallOnCopies:
    """Every input is copied, since `ufunc.at` and some compiled code write to read-only arrays."""
    copies = {key: native_copy(array) for key, array in arguments.arrays.items()}
    for key, array in copies.items():
        array.flags.writeable = key in writable

    def call(function: Function, parameters: Mapping[str, Any]) -> Any:
        kwargs = {**parameters, **copies}
        args = [kwargs.pop(key) for key in arguments.positional]
        with np.errstate(all="ignore"):
            return function(*args, **kwargs)

    generators = generators_used_by(function, arguments.parameters)
    if is_for_caller or generators is None:
        with drawing_for_caller(generators, arguments.parameters):
            returned, draws = call(function, arguments.values), False
    else:
        with Reseeding(generators, arguments.values) as reseeding:
            returned = call(with_missing_seeds(function), reseeding.parameters)
            draws = reseeding.has_drawn()
    package, layout = user_package_of(function), None
    if is_long_number_list(returned):
        layout = ResultLayout(is_known=True, handed_back=("",))
        layout.record_returned(returned, ())
        returned = np.array(returned)
    elif is_nested(returned, package):
        found = list(find_results(returned, package, lambda value: False))
        input_names = {id(array): key for key, array in copies.items()}
        handed_back = tuple(input_names.get(id(result.value), "") for result in found)
        layout = ResultLayout(is_known=True, handed_back=handed_back)
        layout.record_returned(returned, found)
        returned = tuple(result.value for result in found)
    return _CallOnCopies(returned, copies, draws, layout)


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
    elif arguments.made_by:
        when, fix = f"on {arguments.made_by}", "fix it, or check the order of its arguments"
    elif arguments.are_random:
        when = f"with a random float32 image for {', '.join(arguments.arrays)}"
        fix = "give examples with --input, and numbers with --param NAME=VALUE"
    else:
        when, fix = "on these examples", "fix it, or check their order"
    summary, detail = describe_error(error)
    kind = KernelmatchError if is_repeat else CallFailedError
    return kind(f"{name} fails {when}: {summary}; {fix}\n{detail}".rstrip())
