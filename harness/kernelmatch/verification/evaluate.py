"""Calls an operation's own functions: its input generators, its reference and its `derive`."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from typing import Any, NamedTuple, TypeVar

import numpy as np

from kernelmatch.core.arrays import NUMERIC_KINDS, Array, native_dtype, to_native
from kernelmatch.core.call_signature import ArraySpec, CallSignature
from kernelmatch.core.definitions import InputGenerator, Inputs, Operation
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.plugin_cwd import in_plugin_cwd
from kernelmatch.core.python_signatures import signature_of
from kernelmatch.core.randomness.reseeding import not_for_caller, reseeded
from kernelmatch.core.silenced_output import silenced_output
from kernelmatch.core.sizes import Size
from kernelmatch.core.text import join_names

SCALAR_ADVICE = (
    "a NumPy scalar or a number is a parameter, not an input: give it a default in the reference, "
    "and set it with --param or km.Inputs(arrays, {name: value})"
)
_COUNT_ADVICE = "return a tuple with one array for each, and put a derived parameter after a *"

_Choice = TypeVar("_Choice")
_T = TypeVar("_T")


class Evaluation(NamedTuple):
    """What one call of a reference gave: its outputs, and then the inputs that it updated."""

    signature: CallSignature
    results: tuple[Array, ...]


def call_with_accepted(
    function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """Call a function, leaving out the keyword arguments that it does not take."""
    accepted = signature_of(function).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in accepted.values()):
        kwargs = {name: value for name, value in kwargs.items() if name in accepted}
    return function(*args, **kwargs)


def first_accepted(attempt: Callable[[_Choice], _T], choices: Sequence[_Choice]) -> _T:
    """Return `attempt(choice)` for the first choice that does not raise, or raise the first error.

    This finds a size for an operation that needs, say, a square or a large input.
    """
    errors = []
    for choice in choices:
        try:
            return attempt(choice)
        except Exception as error:
            errors.append(error)
    raise errors[0]


def generator_options(generator: InputGenerator) -> dict[str, Any]:
    """Return a generator's keyword-only options, such as a number of frames, with the defaults."""
    return {
        name: parameter.default
        for name, parameter in signature_of(generator).parameters.items()
        if parameter.kind is parameter.KEYWORD_ONLY
    }


@in_plugin_cwd()
def generate(
    operation: Operation,
    generator: InputGenerator,
    shape: Size,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
) -> Inputs:
    """Run a generator, and return what it made as contiguous numeric arrays, one for each input."""
    options = {k: v for k, v in (settings or {}).items() if k in generator_options(generator)}
    made = generator(shape, np.random.default_rng(seed), **options)
    if not isinstance(made, Inputs):
        made = Inputs(tuple(made) if isinstance(made, tuple | list) else (np.asarray(made),))
    given = (made.arrays,) if isinstance(made.arrays, np.ndarray) else made.arrays
    arrays, names = tuple(map(to_native, given)), operation.input_names
    if len(arrays) != len(names):
        has_extra_scalar = len(arrays) > len(names) and any(array.ndim == 0 for array in arrays)
        raise KernelmatchError(
            f"{operation.name} takes {len(names)} input(s) ({', '.join(names)}) but its generator "
            f"returned {len(arrays)}; {SCALAR_ADVICE if has_extra_scalar else _COUNT_ADVICE}"
        )
    for name, array in zip(names, arrays, strict=True):
        if array.dtype.kind not in NUMERIC_KINDS:
            raise KernelmatchError(
                f"input {name} of {operation.name} has dtype {array.dtype}; use a numeric one"
            )
    return Inputs(arrays, made.parameters, made.notes)


def require_same_dtypes(
    operation: Operation, label: str, arrays: Sequence[Array], dtypes: Sequence[np.dtype[Any]]
) -> None:
    """Raise if an array has another dtype, since a kernel would misread it and get the blame."""
    for name, array, dtype in zip(operation.input_names, arrays, dtypes, strict=True):
        if array.dtype != dtype:
            raise KernelmatchError(
                f"{label} gives {operation.name} a {array.dtype} {name}, but its inputs= makes "
                f"{dtype}; cast it"
            )


@in_plugin_cwd()
def kernel_parameters(
    operation: Operation, inputs: Inputs, settings: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """Return the keyword arguments of a kernel.

    The defaults yield to the data's own values, those to the user's, and those to derived ones.
    But where a default is None, the user's value wins over a derived one.
    """
    defaults = operation.defaults
    chosen = {name: value for name, value in (settings or {}).items() if name in defaults}
    derived = operation.derive(*inputs.arrays) if operation.derive else {}
    if not isinstance(derived, Mapping):
        raise KernelmatchError(
            f'derive= of {operation.name} must return a dict, as {{"mean": 3.5}}'
        )
    overrides = {k: v for k, v in chosen.items() if defaults[k] is None and v is not None}
    return {**defaults, **inputs.parameters, **chosen, **derived, **overrides}


@in_plugin_cwd()
def evaluate(
    operation: Operation, arrays: Sequence[Array], parameters: Mapping[str, Any]
) -> Evaluation:
    """Call the reference, on copies of the inputs that it updates and read-only views of others."""
    names = operation.input_names
    updated_indices = tuple(names.index(name) for name in operation.updates)
    args = []
    for index, array in enumerate(arrays):
        is_updated = index in updated_indices
        args.append(array.astype(native_dtype(array.dtype), "C") if is_updated else array.view())
        args[-1].flags.writeable = is_updated
    # A plain function may print its progress, and is called hundreds of times.
    with (
        np.errstate(all="ignore"),
        silenced_output() if operation.plain_function else nullcontext(),
    ):
        try:
            returned = _call_reference(operation, args, parameters)
        except ValueError:
            _refuse_undeclared_updates(operation, arrays, parameters)
            raise
    updated = [args[index] for index in updated_indices]
    outputs = [*map(to_native, returned_outputs(returned, updated))]
    if not (outputs or updated) or any(array.dtype.kind not in NUMERIC_KINDS for array in outputs):
        raise KernelmatchError(
            f"the reference of {operation.name} returned {type(returned).__name__}; it must return "
            "a numeric array, a number or a tuple of them, or name what it changes in updates="
        )
    returns_tuple = isinstance(returned, tuple) and bool(outputs)
    output_names = () if updated else getattr(returned, "_fields", ())  # It may be a named tuple.
    if not output_names:
        output_names = [f"out{i}" for i in range(len(outputs))] if returns_tuple else ["out"]
    signature = CallSignature(
        _specs(names, arrays), _specs(output_names, outputs), returns_tuple, updated_indices
    )
    return Evaluation(signature, (*outputs, *updated))


def _call_reference(
    operation: Operation, arrays: Sequence[Array], parameters: Mapping[str, Any]
) -> Any:
    with not_for_caller():
        reference = reseeded(operation.reference, operation.generators)
        return call_with_accepted(reference, arrays, parameters)


def returned_outputs(returned: Any, updated: Sequence[Any]) -> list[Any]:
    """Return the items that a call returned, without the updated inputs that it handed back."""
    if returned is None:
        return []
    items = returned if isinstance(returned, tuple) else (returned,)
    return [item for item in items if not any(item is array for array in updated)]


def reference_result(
    operation: Operation, arrays: Sequence[Array], parameters: Mapping[str, Any]
) -> Array:
    """Return the reference's first result, which for most operations is the only one."""
    signature, results = evaluate(operation, arrays, parameters)
    return signature.pack_scalars(results)[0]


def _specs(names: Sequence[str], arrays: Sequence[Array]) -> tuple[ArraySpec, ...]:
    pairs = zip(names, arrays, strict=False)
    return tuple(ArraySpec(name, array.shape, array.dtype) for name, array in pairs)


def _refuse_undeclared_updates(
    operation: Operation, arrays: Sequence[Array], parameters: Mapping[str, Any]
) -> None:
    """Raise a helpful error if the reference failed because it writes to a read-only input."""
    copies = [array.copy() for array in arrays]
    try:
        _call_reference(operation, copies, parameters)
    except Exception:  # It fails on writable arrays too, so the cause lies elsewhere.
        return
    pairs = zip(operation.input_names, arrays, copies, strict=True)
    changed = [name for name, old, new in pairs if not np.array_equal(old, new, equal_nan=True)]
    if undeclared := [name for name in changed if name not in operation.updates]:
        raise KernelmatchError(
            f"the reference of {operation.name} writes to its input {join_names(undeclared)}; "
            f"declare that with updates={(*operation.updates, *undeclared)!r}, or work on a copy"
        ) from None
