"""The types that plug-ins define and use: operations, implementations and datasets."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np

from kernelmatch.core.arrays import Array
from kernelmatch.core.errors import Unsupported
from kernelmatch.core.ids import ImplementationId
from kernelmatch.core.search_space import SearchSpace
from kernelmatch.core.shape_rule import ShapeRule
from kernelmatch.core.sizes import Size

Kernel = Callable[..., object]
"""`kernel(out, *inputs, **parameters)` fills all of `out` and leaves the inputs alone.

`out` is a tuple if the reference returns one, and is absent if that returns nothing.
"""

DEFAULT_ULPS = 6
_T = TypeVar("_T")


@dataclass(frozen=True)
class Device:
    """The device that an implementation builds its kernel for."""

    name: str
    is_gpu: bool
    multiprocessors: int
    """The number of multiprocessors on a GPU, or of threads on a CPU."""
    shared_memory: int = 0
    """The limit on a block's shared (local) memory in bytes. CUDA needs an opt-in above 48 KB."""
    max_threads_per_block: int = 1
    context: Any = None
    """The `pyopencl.Context`, or None on other backends."""
    queue: Any = None
    """The `pyopencl.CommandQueue` that all work must go on, or None on other backends."""

    def block_size(self, threads: int, default: int) -> int:
        """Return `threads` if a block can have that many, and otherwise raise Unsupported.

        The default shrinks to fit instead, so that it runs anywhere. No other value does, since it
        would then be timed under a size that it did not have.
        """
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
    """What an input file says about itself. A field is None if the file does not say."""

    exposure: float | None = None
    """The exposure time in seconds."""
    dx: float | None = None
    """The cell width, which is negative if columns run from east to west."""
    dy: float | None = None
    """The cell height, which is negative if rows run from south to north."""
    filter: str | None = None
    frame_type: str | None = None
    """The FITS card IMAGETYP: light, dark, flat or bias, in the capture program's words."""


InputGenerator = Callable[..., "Array | Sequence[Array] | Inputs"]
"""`generator(shape, rng, **options)` makes the inputs for a size, such as (height, width)."""


class PortLimits(NamedTuple):
    """What a plain function's ports take, if they decline the usual probes."""

    example_size: Size
    tied_lengths: tuple[int | None, ...]
    """For each length of a size, the index of the one that it follows, or None if it is fixed."""
    examples: InputGenerator | None
    """It makes inputs that differ little from the examples. None means the operation's own."""

    def fitted(self, size: Size) -> Size:
        """Return the size with its fixed and tied lengths as the ports need them."""
        example = self.example_size
        return tuple(
            length if leader is None else max(1, length + size[leader] - example[leader])
            for length, leader in zip(example, self.tied_lengths, strict=True)
        )


@dataclass(frozen=True, eq=False)
class Operation:
    """What to compute and how closely. Calling it calls the reference.

    Most fields are the arguments of `km.operation`, which describes them.
    """

    name: str
    reference: Callable[..., Any]
    input_names: tuple[str, ...]
    defaults: Mapping[str, Any]
    """The parameters, with their default values."""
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
    """The names of the size's lengths. It is empty for an image's height and width."""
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
    """It is set only if the operation cannot be tried on small inputs, and so has no probes."""
    stages: tuple["ChainStage", ...] = ()
    """It is empty unless the operation is a chain."""
    chain_expectations: Callable[..., Any] | None = None
    """For a chain, the function that computes its expected results and their error bounds."""
    plain_function: Callable[..., Any] | None = None
    """The user's plain function, called as a reference is, if the operation was made from one."""
    size_arguments: Mapping[str, Any] = field(default_factory=dict)
    """The user's values for a function's integer arguments that follow the size on probes."""
    step_counts: tuple[str, ...] = ()
    """The parameters that limit a loop, so that a smaller value makes a shorter call."""
    step_lengths: Mapping[str, float] = field(default_factory=dict)
    """For each of those that is a duration and no count, how much of it one step takes."""
    generators: Mapping[str, Any] | None = None
    """The random generators that it reaches other than as parameters. None if it never draws."""
    is_jitted: bool = False
    """Whether its plain function is under `numba.njit`, so that the baseline is no NumPy code."""
    port_limits: PortLimits | None = None
    may_repeat_passes: bool = False
    """Whether its plain function may pass over the arrays again and again, in a loop."""
    has_computed_lengths: bool = False
    """Whether a trace has shown that the length of a result depends on the inputs' values."""

    @property
    def unconverted_inputs(self) -> tuple[str, ...]:
        """The leading inputs that go straight to a plain function, so nothing may convert them."""
        if not self.stages:
            return self.input_names if self.plain_function else ()
        return () if self.stages[0].runs_per_frame else self.stages[0].operation.unconverted_inputs

    @property
    def halo_rows(self) -> int | None:
        """The input rows that an output row needs on either side, or None if it may need all."""
        return 0 if self.by_rows else self.halo

    def __call__(self, *inputs: Any, **parameters: Any) -> Any:
        return self.reference(*inputs, **parameters)


@dataclass(frozen=True, eq=False)
class ChainStage:
    """One stage of a chain, and where its arguments come from.

    Its leading inputs are piped from the stage before. Any extra inputs are the chain's own.
    """

    operation: Operation
    piped_dtypes: tuple[np.dtype[Any], ...]
    takes_planes: bool
    """Whether the piped inputs are the leading planes of a single result."""
    extra_input_indices: tuple[int, ...]
    """The positions of its extra inputs among the chain's inputs."""
    parameter_names: Mapping[str, str]
    """The chain's name for each of its parameters."""
    runs_per_frame: bool
    """Whether it is called for each frame of its first input, which is a stack."""
    derives_each_call: bool
    """Whether its `derive` needs values that only exist part of the way through the chain."""
    piped_nodata: float | None
    """The `nodata` of the stage before, which reaches this one as NaN if it takes floats."""

    def convert_piped(self, index: int, array: Array) -> Array:
        """Convert a result of the stage before into this stage's input number `index`."""
        dtype = self.piped_dtypes[index]
        if self.piped_nodata is None or array.dtype.kind in "fc" or dtype.kind not in "fc":
            return np.asarray(array, dtype)
        return np.where(array == self.piped_nodata, np.nan, array).astype(dtype)

    def extra_inputs(self, inputs: Sequence[_T]) -> list[_T]:
        return [inputs[index] for index in self.extra_input_indices]

    def to_stage_parameters(self, parameters: Mapping[str, Any]) -> dict[str, Any]:
        """Pick this stage's parameters from the chain's, under the stage's own names."""
        return {
            stage_name: parameters[chain_name]
            for stage_name, chain_name in self.parameter_names.items()
            if chain_name in parameters
        }

    def to_chain_parameters(self, parameters: Mapping[str, Any]) -> dict[str, Any]:
        """Give this stage's parameters the names that they have in the chain."""
        return {self.parameter_names.get(name, name): value for name, value in parameters.items()}


@dataclass(frozen=True, eq=False)
class Implementation:
    """One way to compute an operation. Calling it with a device builds the kernel."""

    operation: str
    backend: str
    name: str
    build: Callable[..., Kernel]
    returns: bool = False
    """Whether the kernel returns its results, instead of filling `out`."""
    space: SearchSpace = field(default_factory=dict)
    configuration: Mapping[str, Any] = field(default_factory=dict)
    """The values from `space` that it is built with."""
    parts: tuple["Implementation", ...] = ()
    """For a chain, the implementation of each stage. The chain's kernel is built from these."""
    is_refusal: bool = False
    """Whether it is a placeholder, whose builder only says why a function has no such port."""
    is_rival: bool = False
    """Whether it is another plain function, which the user gave beside the operation's own."""
    gpu_library: str = ""
    """The library through which a rival on NumPy's arrays may use a GPU by itself."""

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
