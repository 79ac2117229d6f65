"""The decorators with which plug-ins declare things, and their checks."""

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
) -> Callable[[Callable[..., Any]], Operation]:
    """Declare an operation by its reference, whose results fix the outputs' shapes and dtypes.

    The reference's positional arguments are the inputs; those with defaults are the parameters.

    inputs: `(shape, rng)` to ordinary inputs. Its dtypes and axes also tell how files are read.
        Without it there are none, and the size's lengths are parameters, named by `axes`.
    tolerance: "measured" takes the bound from how far the reference moves with rounding.
    rtol, atol, ulps: an element passes within `atol + rtol * |wanted| + ulps * spacing(wanted)`.
        With none given, integers must be exact and floats within 6 ULP. `atol` may be a function
        of `(*inputs, **parameters)` that gives a bound for each element.
    edge_cases: more generators, by name, for values that kernels get wrong. They get a small
        shape, which they may ignore.
    derive: `(*inputs)` to more parameters, computed on the host and never timed. One that
        the reference declares with a default of None may be set instead.
    bytes_moved: `(out, *inputs)` to the fewest bytes a call must move; default, all of them once.
    flops: the same, to the floating-point operations of a call.
    updates: the inputs that are changed in place. The reference gets copies of them.
    axes: names for the size's lengths.
    datasets: the natural dataset, then any more that the `reference` preset should run.
    reference_size: the `shape` in the `reference` preset, of any length; the others scale from it.
    by_rows: each output row depends on the same input rows alone, so work may go in bands.
    halo: each output row needs this many input rows either side, so work may go in overlapping
        bands.
    via: an operation that files pass through first; the leading slices of its result are the
        inputs of this one.
    file_parameters: one `FileInfo` for each input to parameter values.
    columns: CSV column names for a one-dimensional result.
    nodata: the value that marks missing data in an integer result. It must match exactly.
    doubts: `(*inputs, **parameters)` to (input name, warning) pairs, for users' own data. It may
        also ask for `files`, each input's `FileInfo` by name.
    """
    size, axis_names = _checked_size(reference_size, _as_tuple(axes))
    make_inputs = inputs or partial(_lengths_alone, axis_names)
    for label, generator in {"inputs=": make_inputs, **(edge_cases or {})}.items():
        require_callable_with(generator, label, "(shape, rng)", None, None)
    for label, bound in {
        "rtol": rtol,
        "atol": None if callable(atol) else atol,
        "ulps": ulps,
    }.items():
        if bound is not None and not (isinstance(bound, numbers.Real) and float(bound) >= 0):
            raise KernelmatchError(f"{label}={bound} is no tolerance; give a number from 0 up")
    if halo is not None and not (isinstance(halo, numbers.Integral) and halo >= 0):
        raise KernelmatchError(f"halo={halo} is no number of rows; give a whole number from 0 up")
    if by_rows and halo:
        raise KernelmatchError(f"by_rows=True means a halo of 0, not {halo}; give one of the two")
    stated = (rtol, atol, ulps) != (None, None, None)
    if tolerance not in (None, "measured") or (tolerance and stated):
        raise KernelmatchError('give tolerance="measured", or else rtol, atol or ulps')

    def declare(reference: Callable[..., Any]) -> Operation:
        arguments = signature_of(reference).parameters.values()
        positional = [
            a for a in arguments if a.kind in (a.POSITIONAL_ONLY, a.POSITIONAL_OR_KEYWORD)
        ]
        input_names = tuple(a.name for a in positional if a.default is a.empty)
        if inputs is None:
            if not axes or not set(input_names) <= set(axis_names):
                raise KernelmatchError(
                    "give inputs=, a function of (shape, rng) that makes the arrays; or, with no "
                    "array input, name the reference's arguments in axes="
                )
            input_names = ()
        require_among("input to update named", _as_tuple(updates), input_names)
        return _remembered(
            reference,
            Operation(
                name=_checked_name(name or reference.__name__),
                reference=reference,
                input_names=input_names,
                defaults={a.name: a.default for a in arguments if a.default is not a.empty},
                inputs=make_inputs,
                rtol=rtol or 0.0,
                atol=atol or 0.0,
                ulps=(ulps or 0.0) if stated else DEFAULT_ULPS,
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
        form = f"({', '.join(['device', *space])}) that returns the kernel"
        require_callable_with(build, "an implementation", form, None, **default)
        bare_name = _checked_name(name or build.__name__)
        made = Implementation(
            _name_of(operation), backend, bare_name, build, returns, space, default
        )
        return _remembered(build, made)

    return declare


def dataset(
    *operations: str | Operation, name: str | None = None
) -> Callable[[InputGenerator], Dataset]:
    """Declare a function `(shape, rng)` that makes inputs for these operations.

    Its keyword-only arguments can be set with `--param`.
    """
    if not operations or not all(isinstance(each, str | Operation) for each in operations):
        raise KernelmatchError('name the operations that the dataset serves: @km.dataset("log10")')

    def declare(generate: InputGenerator) -> Dataset:
        require_callable_with(generate, "a dataset", "(shape, rng)", None, None)
        served = tuple(_name_of(each) for each in operations)
        return _remembered(
            generate, Dataset(_checked_name(name or generate.__name__), served, generate)
        )

    return declare


def require_callable_with(
    function: Any, what: str, form: str, /, *given: Any, **named: Any
) -> None:
    """Raise unless `function` could be called so. Python's own error would not say what we want."""
    try:
        signature_of(function, follow_wrapped=False).bind(*given, **named)
    except TypeError as error:
        raise KernelmatchError(f"{what} must be a function of {form} ({error})") from None
    except ValueError:
        return  # Some compiled functions do not tell their signature.


def _as_tuple(names: str | Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)


def _checked_size(given: Any, axes: tuple[str, ...]) -> tuple[Size, tuple[str, ...]]:
    lengths = np.atleast_1d(given)
    is_numbers = lengths.ndim == 1 and lengths.size and lengths.dtype.kind in "iuf"
    if not is_numbers or not all(each >= 1 and each % 1 == 0 for each in lengths):
        raise KernelmatchError(f"reference_size={given} is no size; give lengths, as (1080, 1920)")
    if axes and not len(set(axes)) == len(axes) == len(lengths):
        raise KernelmatchError(
            f"axes={axes} does not fit reference_size={given}; give each length a name of its own"
        )
    unnamed = {1: ("n",), 2: ()}.get(len(lengths), (f"n{i + 1}" for i in range(len(lengths))))
    return tuple(map(int, lengths)), axes or tuple(unnamed)


def _lengths_alone(axes: tuple[str, ...], shape: Size, rng: np.random.Generator) -> Inputs:
    return Inputs((), dict(zip(axes, shape, strict=True)))


def _name_of(operation: str | Operation) -> str:
    if isinstance(operation, Operation):
        return operation.name
    if isinstance(operation, str):
        return operation
    raise KernelmatchError("the decorator's first argument must be an operation or its name")


def _checked_name(name: str) -> str:
    if not re.fullmatch(r"[^/\x00-\x1f]+", name) or name == "<lambda>":
        raise KernelmatchError(f"{name!r} cannot be a name; pass name= some text without a slash")
    return name


def _remembered(function: Callable[..., Any], definition: _D) -> _D:
    # One file may define `plain` once for each backend. Each definition rebinds the name, so
    # the file's own namespace also keeps a list, or all but the last would vanish unnoticed.
    getattr(function, "__globals__", {}).setdefault(DEFINITIONS_GLOBAL, []).append(definition)
    return definition
