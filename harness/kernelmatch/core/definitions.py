"""What plug-ins define: operations, implementations and datasets."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from kernelmatch.core.arrays import Array
from kernelmatch.core.errors import Unsupported
from kernelmatch.core.ids import ImplementationId
from kernelmatch.core.search_space import SearchSpace
from kernelmatch.core.shape_rule import ShapeRule
from kernelmatch.core.sizes import Size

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


InputGenerator = Callable[..., "Array | Sequence[Array] | Inputs"]
"""`generator(shape, rng, **options)`: inputs for a size, by default an image's (height, width)."""


@dataclass(frozen=True, eq=False)
class Operation:
    """What to compute and how closely. Calling it calls the reference."""

    name: str
    reference: Callable[..., Any]
    input_names: tuple[str, ...]
    defaults: Mapping[str, Any]
    inputs: InputGenerator
    rtol: float
    atol: float | Callable[..., Any]
    ulps: float
    edge_cases: Mapping[str, InputGenerator]
    derive: Callable[..., Mapping[str, Any]] | None
    bytes_moved: Callable[..., int] | None
    datasets: tuple[str, ...]
    reference_size: Size
    axes: tuple[str, ...]
    """The names of the size's lengths; empty for an image's height and width."""
    updates: tuple[str, ...]
    has_measured_tolerance: bool
    """Whether the tolerance comes from the reference's own sensitivity to rounding."""
    flops: Callable[..., float] | None
    by_rows: bool
    halo: int | None
    via: str | None
    file_parameters: Callable[..., Mapping[str, Any]] | None
    columns: tuple[str, ...]
    nodata: float | None
    doubts: Callable[..., Iterable[tuple[str, str]]] | None = None
    known_shape_rule: ShapeRule | None = None
    """Only of an operation that cannot be tried on small inputs, and so has no probes."""
    stages: tuple["ChainStage", ...] = ()
    """Of a chain: its stages."""
    chain_expectations: Callable[..., Any] | None = None
    """Of a chain: its inputs and parameters to its form and its results with their bounds."""
    plain_function: Callable[..., Any] | None = None
    """The user's plain function, called as a reference is, if the operation was made from one."""
    size_arguments: Mapping[str, Any] = field(default_factory=dict)
    """The user's values for a function's integer arguments that follow the size on probes."""

    @property
    def unconverted_inputs(self) -> tuple[str, ...]:
        """The leading inputs that go straight to a plain function, so nothing may convert them."""
        if not self.stages:
            return self.input_names if self.plain_function else ()
        return () if self.stages[0].runs_per_frame else self.stages[0].operation.unconverted_inputs

    @property
    def halo_rows(self) -> int | None:
        """The input rows either side that an output row needs; None if it may need them all."""
        return 0 if self.by_rows else self.halo

    def __call__(self, *inputs: Any, **parameters: Any) -> Any:
        return self.reference(*inputs, **parameters)


@dataclass(frozen=True, eq=False)
class ChainStage:
    """A stage of a chain, and where its arguments come from."""

    operation: Operation
    piped_dtypes: tuple[np.dtype[Any], ...]
    """Of its leading inputs, which the stage before it gives."""
    takes_planes: bool
    """Whether those are the leading planes of one result."""
    extra_input_indices: tuple[int, ...]
    """Of its other inputs, among the chain's."""
    parameter_names: Mapping[str, str]
    """The chain's name for each of its parameters."""
    runs_per_frame: bool
    """Whether it is called for each frame of its first input, which is a stack."""
    derives_each_call: bool
    """Whether its `derive` needs values that only exist part of the way through the chain."""
    piped_nodata: float | None
    """The `nodata` of the stage before, which reaches this one as NaN if it takes floats."""

    def convert_piped(self, place: int, array: Array) -> Array:
        """A result of the stage before, as its input."""
        dtype = self.piped_dtypes[place]
        if self.piped_nodata is None or array.dtype.kind in "fc" or dtype.kind not in "fc":
            return np.asarray(array, dtype)
        return np.where(array == self.piped_nodata, np.nan, array).astype(dtype)

    def extra_inputs(self, inputs: Sequence[_T]) -> list[_T]:
        return [inputs[place] for place in self.extra_input_indices]

    def to_stage_parameters(self, parameters: Mapping[str, Any]) -> dict[str, Any]:
        return {
            own: parameters[name]
            for own, name in self.parameter_names.items()
            if name in parameters
        }

    def to_chain_parameters(self, own: Mapping[str, Any]) -> dict[str, Any]:
        return {self.parameter_names.get(name, name): value for name, value in own.items()}


@dataclass(frozen=True, eq=False)
class Implementation:
    """One way to compute an operation. Calling it with a device builds the kernel."""

    operation: str
    backend: str
    name: str
    build: Callable[..., Kernel]
    returns: bool = False
    space: SearchSpace = field(default_factory=dict)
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
    generate: InputGenerator

    def __call__(self, shape: Size, rng: np.random.Generator, **options: Any) -> Any:
        return self.generate(shape, rng, **options)


Definition = Operation | Implementation | Dataset


def decorated_function(definition: Definition) -> Callable[..., Any]:
    if isinstance(definition, Operation):
        return definition.reference
    return definition.build if isinstance(definition, Implementation) else definition.generate
