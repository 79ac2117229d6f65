"""The decorators `km.operation`, `km.implementation` and `km.dataset`, and their checks."""

import inspect
import numbers
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Literal, TypeVar

import numpy as np

from kernelmatch.core.definitions import (
    DEFAULT_ULPS,
    Dataset,
    Implementation,
    InputGenerator,
    Inputs,
    Kernel,
    Operation,
)
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.libraries import BACKENDS
from kernelmatch.core.python_signatures import signature_of
from kernelmatch.core.randomness.reseeding import generators_used_by
from kernelmatch.core.search_space import validate_space
from kernelmatch.core.sizes import Size
from kernelmatch.core.text import require_among
from kernelmatch.core.tracebacks import DEFINITIONS_GLOBAL

_D = TypeVar("_D", Operation, Implementation, Dataset)


def operation(
    *,
    inputs: InputGenerator | None = None,
    tolerance: Literal["measured"] | None = None,
    rtol: float | None = None,
    atol: float | Callable[..., Any] | None = None,
    ulps: float | None = None,
    edge_cases: Mapping[str, InputGenerator] | None = None,
    derive: Callable[..., Mapping[str, Any]] | None = None,
    bytes_moved: Callable[..., int] | None = None,
    datasets: Sequence[str] = (),
    reference_size: int | Sequence[int] = (4096, 4096),
    axes: str | Sequence[str] = (),
    updates: str | Sequence[str] = (),
    flops: Callable[..., float] | None = None,
    by_rows: bool = False,
    halo: int | None = None,
    via: str | None = None,
    file_parameters: Callable[..., Mapping[str, Any]] | None = None,
    columns: Sequence[str] = (),
    nodata: float | None = None,
    doubts: Callable[..., Iterable[tuple[str, str]]] | None = None,
    name: str | None = None,
    step_counts: str | Sequence[str] | Mapping[str, float] = (),
    draws: bool = False,
) -> Callable[[Callable[..., Any]], Operation]:
    """Declare an operation by its reference, whose results fix the outputs' shapes and dtypes.

    The reference's positional arguments are the inputs; those with defaults are the parameters.

    inputs: a function of `(shape, rng)` that makes typical inputs. Their dtypes and axes also
        decide how files are read. Without it, the operation has no input arrays, and the size's
        lengths become parameters that are named by `axes`.
    tolerance: "measured" takes the bound from how far rounding moves the reference's result.
    rtol, atol, ulps: an element passes within `atol + rtol * |wanted| + ulps * spacing(wanted)`.
        With none given, integers must be exact and floats within 6 ULP. `atol` may be a function
        of `(*inputs, **parameters)` that returns a bound for each element.
    edge_cases: more generators, by name, for values that kernels get wrong. They get a small
        shape, which they may ignore.
    derive: a function of `(*inputs)` that returns more parameters. It runs on the host and is
        never timed. A user may set one instead if the reference gives it a default of None.
    bytes_moved: a function of `(out, *inputs)` that returns the fewest bytes that a call must
        move. By default, every array counts once.
    flops: a function of `(out, *inputs)` that returns the floating-point operations of a call.
    updates: the inputs that are changed in place. The reference gets copies of them.
    axes: names for the size's lengths.
    datasets: the natural dataset, then any more that the `reference` preset should run.
    reference_size: the `shape` in the `reference` preset. The other presets scale from it.
    by_rows: each output row depends only on the same input rows, so work may go in bands.
    halo: each output row needs this many input rows either side, so work may go in overlapping
        bands.
    via: an operation that files pass through first. The leading slices of its result are the
        inputs of this one.
    file_parameters: a function that takes a `FileInfo` for each input and returns parameters.
    columns: CSV column names for a one-dimensional result.
    nodata: the value that marks missing data in an integer result. It must match exactly.
    doubts: a function of `(*inputs, **parameters)` that yields (input name, warning) pairs about
        a user's own data. It may also take `files`, which has each input's `FileInfo` by name.
    step_counts: the integer parameters that limit a loop. Kernels are also verified with small
        values of them, where rounding has not yet built up. A dict names durations instead, each
        with the length of a step, as in `{"t_end": 0.01}`.
    draws: the reference draws random numbers, and kernels make the same draws. Its generators are
        reseeded for each call that is checked or timed.
    """
    step_names = (step_counts,) if isinstance(step_counts, str) else tuple(step_counts)
    step_lengths = dict(step_counts) if isinstance(step_counts, Mapping) else {}
    size, axis_names = _validate_size(reference_size, _as_tuple(axes))
    make_inputs = inputs or partial(_lengths_as_parameters, axis_names)
    for label, generator in {"inputs=": make_inputs, **(edge_cases or {})}.items():
        require_callable_with(generator, label, "(shape, rng)", None, None)
    _validate_tolerance(tolerance, rtol, atol, ulps)
    _validate_halo(halo, by_rows)
    has_stated_bound = any(bound is not None for bound in (rtol, atol, ulps))

    def declare(reference: Callable[..., Any]) -> Operation:
        parameters = signature_of(reference).parameters.values()
        input_names = tuple(p.name for p in parameters if _is_required_positional(p))
        if inputs is None:
            if not axes or not set(input_names) <= set(axis_names):
                raise KernelmatchError(
                    "give inputs=, a function of (shape, rng) that makes the arrays; or, with no "
                    "array input, name the reference's arguments in axes="
                )
            input_names = ()
        require_among("input to update named", _as_tuple(updates), input_names)
        defaults = {p.name: p.default for p in parameters if p.default is not p.empty}
        _validate_step_counts(step_names, step_lengths, defaults, axis_names)
        return _register(
            reference,
            Operation(
                name=_validate_name(name or reference.__name__),
                reference=reference,
                input_names=input_names,
                defaults=defaults,
                inputs=make_inputs,
                rtol=rtol or 0.0,
                atol=atol or 0.0,
                ulps=(ulps or 0.0) if has_stated_bound else DEFAULT_ULPS,
                edge_cases=dict(edge_cases or {}),
                derive=derive,
                bytes_moved=bytes_moved,
                datasets=_as_tuple(datasets),
                reference_size=size,
                axes=axis_names,
                updates=tuple(name for name in input_names if name in _as_tuple(updates)),
                has_measured_tolerance=tolerance is not None,
                flops=flops,
                by_rows=by_rows,
                halo=halo,
                via=via,
                file_parameters=file_parameters,
                columns=tuple(columns),
                nodata=nodata,
                doubts=doubts,
                step_counts=step_names,
                step_lengths=step_lengths,
                generators=(generators_used_by(reference, defaults) or {}) if draws else None,
            ),
        )

    return declare


def implementation(
    operation: str | Operation,
    *,
    backend: str,
    name: str | None = None,
    returns: bool = False,
    tune: Mapping[str, Iterable[Any]] | None = None,
) -> Callable[[Callable[..., Kernel]], Implementation]:
    """Declare a function that compiles for a device and returns the kernel to time.

    returns: the kernel takes no `out`. It returns its results, as the library's arrays or scalars.
    tune: the values that `kernelmatch tune` may try for the function's further arguments. The
        first of each list is the default.
    """
    require_among("backend", [backend], BACKENDS)
    space = validate_space({} if tune is None else tune)
    default = {key: values[0] for key, values in space.items()}

    def declare(build: Callable[..., Kernel]) -> Implementation:
        usage = f"({', '.join(['device', *space])}) that returns the kernel"
        require_callable_with(build, "an implementation", usage, None, **default)
        bare_name = _validate_name(name or build.__name__)
        definition = Implementation(
            _operation_name(operation), backend, bare_name, build, returns, space, default
        )
        return _register(build, definition)

    return declare


def dataset(
    *operations: str | Operation, name: str | None = None
) -> Callable[[InputGenerator], Dataset]:
    """Declare a function `(shape, rng)` that makes inputs for these operations.

    Its keyword-only arguments can be set with `--param`.
    """
    if not operations or not all(isinstance(op, str | Operation) for op in operations):
        raise KernelmatchError('name the operations that the dataset serves: @km.dataset("log10")')

    def declare(generate: InputGenerator) -> Dataset:
        require_callable_with(generate, "a dataset", "(shape, rng)", None, None)
        names = tuple(map(_operation_name, operations))
        return _register(
            generate, Dataset(_validate_name(name or generate.__name__), names, generate)
        )

    return declare


def require_callable_with(
    function: Any, what: str, usage: str, /, *args: Any, **kwargs: Any
) -> None:
    """Raise unless `function` accepts these arguments. The message shows the right `usage`."""
    try:
        signature_of(function, follow_wrapped=False).bind(*args, **kwargs)
    except TypeError as error:
        raise KernelmatchError(f"{what} must be a function of {usage} ({error})") from None
    except ValueError:
        return  # Some compiled functions have no signature to check.


def _as_tuple(names: str | Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _is_required_positional(parameter: inspect.Parameter) -> bool:
    positional_kinds = parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD
    return parameter.kind in positional_kinds and parameter.default is parameter.empty


def _validate_tolerance(tolerance: object, rtol: object, atol: object, ulps: object) -> None:
    bounds = {"rtol": rtol, "atol": None if callable(atol) else atol, "ulps": ulps}
    for name, bound in bounds.items():
        if bound is not None and not (isinstance(bound, numbers.Real) and float(bound) >= 0):
            raise KernelmatchError(f"{name}={bound} is not a tolerance; give a number from 0 up")
    has_stated_bound = any(bound is not None for bound in (rtol, atol, ulps))
    if tolerance not in (None, "measured") or (tolerance and has_stated_bound):
        raise KernelmatchError('give tolerance="measured", or else rtol, atol or ulps')


def _validate_step_counts(
    names: tuple[str, ...],
    lengths: Mapping[str, float],
    defaults: Mapping[str, Any],
    axes: tuple[str, ...],
) -> None:
    for name in names:
        default = defaults.get(name)
        if name in lengths:
            length = lengths[name]
            if not (
                isinstance(default, numbers.Real)
                and isinstance(length, numbers.Real)
                and length > 0
            ):
                raise KernelmatchError(
                    f"step_counts= makes {name} a duration; give it a positive length for one "
                    f"step, and give the reference a default such as {name}=10.0"
                )
        elif name in axes or not isinstance(default, numbers.Integral) or isinstance(default, bool):
            raise KernelmatchError(
                f"step_counts= names {name}, which is not an integer parameter; give the reference "
                f"a default such as {name}=100, and leave it out of axes="
            )


def _validate_halo(halo: int | None, by_rows: bool) -> None:
    if halo is not None and not (isinstance(halo, numbers.Integral) and halo >= 0):
        raise KernelmatchError(
            f"halo={halo} is not a number of rows; give a whole number from 0 up"
        )
    if by_rows and halo:
        raise KernelmatchError(f"by_rows=True means a halo of 0, not {halo}; give one of the two")


def _validate_size(size: Any, axes: tuple[str, ...]) -> tuple[Size, tuple[str, ...]]:
    """Return the reference size and the names of its axes, which get defaults if need be."""
    lengths = np.atleast_1d(size)
    is_numeric = lengths.ndim == 1 and lengths.size > 0 and lengths.dtype.kind in "iuf"
    if not is_numeric or not all(length >= 1 and length % 1 == 0 for length in lengths):
        raise KernelmatchError(
            f"reference_size={size} is not a size; give lengths, as (1080, 1920)"
        )
    if axes and not len(set(axes)) == len(axes) == len(lengths):
        raise KernelmatchError(
            f"axes={axes} does not fit reference_size={size}; give each length a name of its own"
        )
    return tuple(map(int, lengths)), axes or _default_axis_names(len(lengths))


def _default_axis_names(count: int) -> tuple[str, ...]:
    if count == 1:
        return ("n",)
    if count == 2:
        return ()  # These are an image's height and width.
    return tuple(f"n{number}" for number in range(1, count + 1))


def _lengths_as_parameters(axes: tuple[str, ...], shape: Size, rng: np.random.Generator) -> Inputs:
    return Inputs((), dict(zip(axes, shape, strict=True)))


def _operation_name(operation: str | Operation) -> str:
    if isinstance(operation, Operation):
        return operation.name
    if isinstance(operation, str):
        return operation
    raise KernelmatchError("the decorator's first argument must be an operation or its name")


def _validate_name(name: str) -> str:
    if not re.fullmatch(r"[^/\x00-\x1f]+", name) or name == "<lambda>":
        raise KernelmatchError(f"{name!r} cannot be a name; pass name= some text without a slash")
    return name


def _register(function: Callable[..., Any], definition: _D) -> _D:
    """Add the definition to a list in its module's globals, where the loader finds it.

    A file may define `plain` once for each backend. Each definition rebinds that name, so without
    the list all but the last would vanish unnoticed.
    """
    getattr(function, "__globals__", {}).setdefault(DEFINITIONS_GLOBAL, []).append(definition)
    return definition
