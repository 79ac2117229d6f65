"""Calling an operation's own functions: its generators, its reference and its parameters."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from kernelmatch.core.arrays import NUMERIC_KINDS, Array, to_native
from kernelmatch.core.call_signature import ArraySpec, CallSignature
from kernelmatch.core.definitions import InputGenerator, Inputs, Operation
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.plugin_cwd import in_plugin_cwd
from kernelmatch.core.python_signatures import signature_of
from kernelmatch.core.sizes import Size
from kernelmatch.core.text import join_names

SCALAR_ADVICE = (
    "a NumPy scalar or a number is a parameter, not an input: give it a default in the reference, "
    "and set it with --param or km.Inputs(arrays, {name: value})"
)
_COUNT_ADVICE = "return a tuple with one array for each, and put a derived parameter after a *"

_S = TypeVar("_S")
_T = TypeVar("_T")


def call_with_accepted(
    function: Callable[..., Any], arguments: Sequence[Any], named: Mapping[str, Any]
) -> Any:
    """Call with those of the named values that the function asks for."""
    accepted = signature_of(function).parameters
    if not any(each.kind is each.VAR_KEYWORD for each in accepted.values()):
        named = {name: value for name, value in named.items() if name in accepted}
    return function(*arguments, **named)


def generator_options(generator: InputGenerator) -> dict[str, Any]:
    """A generator's keyword-only settings, such as the number of frames, with their defaults."""
    arguments = signature_of(generator).parameters.values()
    return {a.name: a.default for a in arguments if a.kind is a.KEYWORD_ONLY}


@in_plugin_cwd()
def generate(
    operation: Operation,
    generator: InputGenerator,
    shape: Size,
    seed: int = 0,
    settings: Mapping[str, Any] | None = None,
) -> Inputs:
    """Run a generator and put whatever it returns into one form."""
    options = {k: v for k, v in (settings or {}).items() if k in generator_options(generator)}
    made = generator(shape, np.random.default_rng(seed), **options)
    if not isinstance(made, Inputs):
        made = Inputs(tuple(made) if isinstance(made, tuple | list) else (np.asarray(made),))
    given = (made.arrays,) if isinstance(made.arrays, np.ndarray) else made.arrays
    arrays = tuple(to_native(array) for array in given)
    if len(arrays) != len(operation.input_names):
        is_scalar = len(arrays) > len(operation.input_names) and not all(a.ndim for a in arrays)
        raise KernelmatchError(
            f"{operation.name} takes {len(operation.input_names)} input(s) "
            f"({', '.join(operation.input_names)}) but its generator returned {len(arrays)}; "
            + (SCALAR_ADVICE if is_scalar else _COUNT_ADVICE)
        )
    for name, array in zip(operation.input_names, arrays, strict=True):
        if array.dtype.kind not in NUMERIC_KINDS:
            raise KernelmatchError(
                f"input {name} of {operation.name} has dtype {array.dtype}; use a numeric one"
            )
    return Inputs(arrays, made.parameters, made.notes)


def require_same_dtypes(
    operation: Operation, label: str, arrays: Sequence[Array], dtypes: Sequence[np.dtype[Any]]
) -> None:
    """A kernel that is given another dtype reads nonsense, and would be blamed for it."""
    for name, array, dtype in zip(operation.input_names, arrays, dtypes, strict=True):
        if array.dtype != dtype:
            raise KernelmatchError(
                f"{label} gives {operation.name} a {array.dtype} {name}, but its inputs= makes "
                f"{dtype}; cast it"
            )


def first_accepted(attempt: Callable[[_S], _T], choices: Sequence[_S]) -> _T:
    """For operations that need, say, a square or a large input. Raises the first choice's error."""
    errors = []
    for choice in choices:
        try:
            return attempt(choice)
        except Exception as error:
            errors.append(error)
    raise errors[0]


@in_plugin_cwd()
def kernel_parameters(
    operation: Operation, inputs: Inputs, settings: Mapping[str, Any] | None = None
) -> dict[str, Any]:
    """What a kernel is called with: defaults, then the data's values, the user's, and derived."""
    chosen = {k: v for k, v in (settings or {}).items() if k in operation.defaults}
    derived = operation.derive(*inputs.arrays) if operation.derive else {}
    if not isinstance(derived, Mapping):
        raise KernelmatchError(
            f'derive= of {operation.name} must return a dict, as {{"mean": 3.5}}'
        )
    given = {k: v for k, v in chosen.items() if operation.defaults[k] is None and v is not None}
    return {**operation.defaults, **inputs.parameters, **chosen, **derived, **given}


class Evaluation(NamedTuple):
    signature: CallSignature
    results: tuple[Array, ...]


@in_plugin_cwd()
def evaluate(
    operation: Operation, arrays: Sequence[Array], parameters: Mapping[str, Any]
) -> Evaluation:
    """Call the reference, on copies of what it updates and read-only views of the rest."""
    names = operation.input_names
    updates = tuple(names.index(name) for name in operation.updates)
    given = [array.copy() if i in updates else array.view() for i, array in enumerate(arrays)]
    for place, array in enumerate(given):
        array.flags.writeable = place in updates
    with np.errstate(all="ignore"):
        try:
            answer = call_with_accepted(operation.reference, given, parameters)
        except ValueError:
            _refuse_undeclared_updates(operation, arrays, parameters)
            raise
    updated = [given[place] for place in updates]
    outputs = [*map(to_native, returned_outputs(answer, updated))]
    if not (outputs or updates) or any(each.dtype.kind not in NUMERIC_KINDS for each in outputs):
        raise KernelmatchError(
            f"the reference of {operation.name} returned {type(answer).__name__}; it must return "
            "a numeric array, a number or a tuple of them, or name what it changes in updates="
        )
    is_tuple = isinstance(answer, tuple) and bool(outputs)
    fields = getattr(answer, "_fields", ()) if not updates else ()
    labels = fields or ([f"out{i}" for i in range(len(outputs))] if is_tuple else ["out"])
    form = CallSignature(_specs(names, arrays), _specs(labels, outputs), is_tuple, updates)
    return Evaluation(form, (*outputs, *updated))


def returned_outputs(returned: Any, updated: Sequence[Any]) -> list[Any]:
    """What a call returned, but for the inputs that it updated and handed back, as NumPy does."""
    items = returned if isinstance(returned, tuple) else () if returned is None else (returned,)
    return [each for each in items if not any(each is array for array in updated)]


def reference_result(
    operation: Operation, arrays: Sequence[Array], parameters: Mapping[str, Any]
) -> Array:
    """The first result, which for most operations is the only one."""
    form, results = evaluate(operation, arrays, parameters)
    return form.pack_scalars(results)[0]


def _specs(names: Sequence[str], arrays: Sequence[Array]) -> tuple[ArraySpec, ...]:
    return tuple(ArraySpec(name, a.shape, a.dtype) for name, a in zip(names, arrays, strict=False))


def _refuse_undeclared_updates(
    operation: Operation, arrays: Sequence[Array], parameters: Mapping[str, Any]
) -> None:
    copies = [array.copy() for array in arrays]
    try:
        call_with_accepted(operation.reference, copies, parameters)
    except Exception:  # So the read-only views were not the cause.
        return
    pairs = zip(operation.input_names, arrays, copies, strict=True)
    changed = [name for name, old, new in pairs if not np.array_equal(old, new, equal_nan=True)]
    if undeclared := [name for name in changed if name not in operation.updates]:
        raise KernelmatchError(
            f"the reference of {operation.name} writes to its input {join_names(undeclared)}; "
            f"declare that with updates={(*operation.updates, *undeclared)!r}, or work on a copy"
        ) from None
