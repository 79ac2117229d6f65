"""The plug-in interface: operations, implementations and datasets."""

import inspect
import numbers
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, TypeVar

import numpy as np

from kernelmatch.base.arrays import Array
from kernelmatch.base.errors import KernelmatchError, Unsupported
from kernelmatch.base.text import require_among
from kernelmatch.base.tracebacks import SHADOWED
from kernelmatch.model.identity import ImplementationId
from kernelmatch.model.layout import Layout
from kernelmatch.model.libraries import BACKENDS
from kernelmatch.model.sizes import Size
from kernelmatch.model.space import Space, checked_space

Kernel = Callable[..., object]
"""`kernel(out, *inputs, **parameters)`: fills all of `out` and leaves the inputs alone.

`out` is a tuple if the reference returns one, and is absent if that returns nothing.
"""

DEFAULT_ULPS = 6
_T = TypeVar("_T")


@dataclass(frozen=True)
class Device:
    """What a kernel needs in order to size itself."""

    name: str
    is_gpu: bool
    multiprocessors: int
    """Multiprocessors on a GPU; threads on a CPU."""
    shared_memory: int = 0
    """Most bytes of shared (local) memory a block can have. CUDA needs an opt-in above 48 KB."""
    max_threads_per_block: int = 1
    context: Any = None
    """The `pyopencl.Context`; None on other backends."""
    queue: Any = None
    """The `pyopencl.CommandQueue` that all work must go on; None on other backends."""

    def block_size(self, threads: int, default: int) -> int:
        """`threads`, if a block can have them. Only the default shrinks to fit, so that it runs
        anywhere and no other configuration is timed under a size that it did not have."""
        if threads > self.max_threads_per_block and threads != default:
            raise Unsupported(f"{self.name} allows {self.max_threads_per_block} threads a block")
        return min(threads, self.max_threads_per_block)


@dataclass(frozen=True)
class Inputs:
    """Input arrays with the parameter values that belong to them, and notes for the report."""

    arrays: tuple[Array, ...]
    parameters: Mapping[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class FileInfo:
    """What an input file says about itself; None where it is silent."""

    exposure: float | None = None
    """Seconds."""
    dx: float | None = None
    """Cell width; negative where columns run from east to west."""
    dy: float | None = None
    """Cell height; negative where rows run from south to north."""
    filter: str | None = None
    frame_type: str | None = None
    """As in FITS IMAGETYP: light, dark, flat or bias, in the capture program's words."""


Generator = Callable[..., "Array | Sequence[Array] | Inputs"]
"""`generator(shape, rng, **options)`: inputs for a size, by default an image's (height, width)."""


@dataclass(frozen=True, eq=False)
class Operation:
    """What to compute and how closely. Calling it calls the reference."""

    name: str
    reference: Callable[..., Any]
    input_names: tuple[str, ...]
    defaults: Mapping[str, Any]
    inputs: Generator
    rtol: float
    atol: float | Callable[..., Any]
    ulps: float
    edge_cases: Mapping[str, Generator]
    derive: Callable[..., Mapping[str, Any]] | None
    bytes_moved: Callable[..., int] | None
    datasets: tuple[str, ...]
    reference_size: Size
    axes: tuple[str, ...]
    """The names of the size's lengths; empty for an image's height and width."""
    updates: tuple[str, ...]
    is_measured: bool
    """Whether the tolerance comes from the reference's own sensitivity to rounding."""
    flops: Callable[..., float] | None
    by_rows: bool
    halo: int | None
    via: str | None
    file_parameters: Callable[..., Mapping[str, Any]] | None
    columns: tuple[str, ...]
    nodata: float | None
    doubts: Callable[..., Iterable[tuple[str, str]]] | None = None
    known_layout: Layout | None = None
    """Only of an operation that cannot be tried on small inputs, and so has no probes."""
    links: tuple["Link", ...] = ()
    """Of a chain: its stages."""
    expectations: Callable[..., Any] | None = None
    """Of a chain: its inputs and parameters to its form and its results with their bounds."""

    @property
    def reach(self) -> int | None:
        """The input rows either side that an output row needs; None if it may need them all."""
        return 0 if self.by_rows else self.halo

    def __call__(self, *inputs: Any, **parameters: Any) -> Any:
        return self.reference(*inputs, **parameters)


@dataclass(frozen=True, eq=False)
class Link:
    """A stage of a chain, and where its arguments come from."""

    operation: Operation
    dtypes: tuple[np.dtype[Any], ...]
    """Of its leading inputs, which the stage before it gives."""
    takes_planes: bool
    """Whether those are the leading planes of one result."""
    places: tuple[int, ...]
    """Of its other inputs, among the chain's."""
    names: Mapping[str, str]
    """The chain's name for each of its parameters."""
    is_mapped: bool
    """Whether it is called for each frame of its first input, which is a stack."""
    derives_each_call: bool
    """Whether its `derive` needs values that only exist part of the way through the chain."""
    hole: float | None
    """The `nodata` of the stage before, which reaches this one as NaN if it takes floats."""

    def taken(self, place: int, array: Array) -> Array:
        """A result of the stage before, as its input."""
        dtype = self.dtypes[place]
        if self.hole is None or array.dtype.kind in "fc" or dtype.kind not in "fc":
            return np.asarray(array, dtype)
        return np.where(array == self.hole, np.nan, array).astype(dtype)

    def others(self, inputs: Sequence[_T]) -> list[_T]:
        return [inputs[place] for place in self.places]

    def own(self, parameters: Mapping[str, Any]) -> dict[str, Any]:
        return {own: parameters[name] for own, name in self.names.items() if name in parameters}

    def shared(self, own: Mapping[str, Any]) -> dict[str, Any]:
        return {self.names.get(name, name): value for name, value in own.items()}


@dataclass(frozen=True, eq=False)
class Implementation:
    """One way to compute an operation. Calling it with a device builds the kernel."""

    operation: str
    backend: str
    name: str
    build: Callable[..., Kernel]
    returns: bool = False
    space: Space = field(default_factory=dict)
    configuration: Mapping[str, Any] = field(default_factory=dict)
    """The values from `space` that it is built with."""
    parts: tuple["Implementation", ...] = ()
    """Of a chain: one for each stage. `bench.compiling` builds it from them."""
    is_refusal: bool = False
    """Whether building it only says why a function has no such port."""

    @property
    def id(self) -> ImplementationId:
        return ImplementationId(self.operation, self.backend, self.name)

    @property
    def full_name(self) -> str:
        return str(self.id)

    def __call__(self, device: Device) -> Kernel:
        return self.build(device, **self.configuration)


@dataclass(frozen=True, eq=False)
class Dataset:
    """A named source of inputs for some operations. Calling it generates them."""

    name: str
    operations: tuple[str, ...]
    generate: Generator

    def __call__(self, shape: Size, rng: np.random.Generator, **options: Any) -> Any:
        return self.generate(shape, rng, **options)


Definition = Operation | Implementation | Dataset
_D = TypeVar("_D", Operation, Implementation, Dataset)


def operation(
    *,
    inputs: Generator | None = None,
    tolerance: Literal["measured"] | None = None,
    rtol: float | None = None,
    atol: float | Callable[..., Any] | None = None,
    ulps: float | None = None,
    edge_cases: Mapping[str, Generator] | None = None,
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
        require_arguments(generator, label, "(shape, rng)", None, None)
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
        arguments = inspect.signature(reference).parameters.values()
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
                is_measured=tolerance is not None,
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
    space = checked_space({} if tune is None else tune)
    default = {key: values[0] for key, values in space.items()}

    def declare(build: Callable[..., Kernel]) -> Implementation:
        form = f"({', '.join(['device', *space])}) that returns the kernel"
        require_arguments(build, "an implementation", form, None, **default)
        bare_name = _checked_name(name or build.__name__)
        made = Implementation(
            _name_of(operation), backend, bare_name, build, returns, space, default
        )
        return _remembered(build, made)

    return declare


def dataset(
    *operations: str | Operation, name: str | None = None
) -> Callable[[Generator], Dataset]:
    """Declare a function `(shape, rng)` that makes inputs for these operations.

    Its keyword-only arguments can be set with `--param`.
    """
    if not operations or not all(isinstance(each, str | Operation) for each in operations):
        raise KernelmatchError('name the operations that the dataset serves: @km.dataset("log10")')

    def declare(generate: Generator) -> Dataset:
        require_arguments(generate, "a dataset", "(shape, rng)", None, None)
        served = tuple(_name_of(each) for each in operations)
        return _remembered(
            generate, Dataset(_checked_name(name or generate.__name__), served, generate)
        )

    return declare


def function_of(definition: Definition) -> Callable[..., Any]:
    if isinstance(definition, Operation):
        return definition.reference
    return definition.build if isinstance(definition, Implementation) else definition.generate


def require_arguments(function: Any, what: str, form: str, /, *given: Any, **named: Any) -> None:
    """Raise unless `function` could be called so. Python's own error would not say what we want."""
    try:
        inspect.signature(function, follow_wrapped=False).bind(*given, **named)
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
    getattr(function, "__globals__", {}).setdefault(SHADOWED, []).append(definition)
    return definition
