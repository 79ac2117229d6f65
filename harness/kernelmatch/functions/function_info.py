"""Hold what is known about a plain function, and build an ordinary operation from that."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from kernelmatch.backends.numba_shared.fingerprint import is_dispatcher
from kernelmatch.core.arrays import Array
from kernelmatch.core.call_signature import collection_to_tuple
from kernelmatch.core.definitions import (
    DEFAULT_ULPS,
    Dataset,
    Inputs,
    Kernel,
    Operation,
    PortLimits,
)
from kernelmatch.core.flat_function import users_function
from kernelmatch.core.randomness.reseeding import generators_used_by
from kernelmatch.core.shape_rule import ShapeRule
from kernelmatch.core.sizes import Size
from kernelmatch.core.stated_tolerance import StatedTolerance
from kernelmatch.core.units import format_size
from kernelmatch.functions.arguments import BoundArguments
from kernelmatch.functions.behaviour import FunctionBehaviour
from kernelmatch.functions.bounds_checks import with_bounds_checks
from kernelmatch.functions.dims import DimMap
from kernelmatch.functions.flattening import around_results
from kernelmatch.functions.loading import Function
from kernelmatch.functions.timeout import with_timeout
from kernelmatch.functions.trace_facts import TraceFacts

ProbeValues = Literal["random", "shifted", "scaled", "same"]
"""This says how a probe gets its values.

They are random, or the examples rolled by a random offset and scaled, or the examples only scaled
(which keeps any structure), or the examples as they are.
"""

_IMAGE_REFERENCE_SIZE = (4096, 4096)


@dataclass(frozen=True)
class FunctionInfo:
    """The result of analysing a plain function. It is pickled, so it does not hold the function."""

    name: str
    arguments: BoundArguments
    behaviour: FunctionBehaviour
    dims: DimMap
    probe_values: ProbeValues
    is_resizable: bool
    dataset_name: str = "examples"
    input_notes: tuple[str, ...] = ()
    guessed_shape_rule: ShapeRule | None = None
    """A function that gets no probes has its shape rule guessed from the examples."""
    timeout_seconds: float | None = None
    """This limits the reference if it hung on other values, since the tolerance will try some."""
    by_rows: bool = False
    tolerance: StatedTolerance | None = None
    """None means that the user stated no tolerance, so one is measured."""
    derives_lengths: bool = False
    """Whether length arguments follow real inputs too. They do only if the user asked for sizes."""
    step_counts: tuple[str, ...] = ()
    step_lengths: Mapping[str, float] = field(default_factory=dict)
    probe_limit: Size | None = None
    """No probe is larger than this. None means that only the examples' own size limits them."""
    trace_facts: TraceFacts = field(default_factory=TraceFacts)
    sorted_inputs: tuple[int, ...] = ()
    """The indices of the inputs that must stay sorted at other sizes."""

    @property
    def has_probes(self) -> bool:
        return self.guessed_shape_rule is None

    @property
    def length_names(self) -> tuple[str, ...]:
        """The integer arguments that change with the size."""
        return tuple(self.dims.length_arguments) if self.is_resizable else ()

    @property
    def has_kernel_signature(self) -> bool:
        """Whether a library can take the function itself, without the adapter of `as_kernel`."""
        inputs, positional = self.arguments.arrays, self.arguments.positional
        ends_with_input = not positional or positional[-1] in inputs
        inputs_are_positional = inputs.keys() <= set(positional)
        return ends_with_input and inputs_are_positional and not self.behaviour.container

    def with_flat_results(self, function: Function) -> Function:
        """Return the function, flattened if its results are nested though its arguments are not."""
        if not (layout := self.behaviour.result_layout):
            return function
        flat = around_results(function, list(self.arguments.values), len(self.arguments.positional))
        return replace(flat, layout=layout)

    def as_kernel(self, function: Function) -> Kernel:
        """Adapt a function with flat results to take `(*inputs, **parameters)`."""
        input_names, positional = tuple(self.arguments.arrays), self.arguments.positional

        def kernel(*arrays: Any, **parameters: Any) -> Any:
            kwargs = dict(zip(input_names, arrays, strict=True), **parameters)
            args = [kwargs.pop(name) for name in positional]
            return collection_to_tuple(function(*args, **kwargs))

        return kernel

    def operation(self, function: Function) -> Operation:
        """Return a new operation that has the function as its reference."""
        kernel, tolerance = self.as_kernel(self.with_flat_results(function)), self.tolerance
        reference = self.as_kernel(self.with_flat_results(with_bounds_checks(function)))
        if self.timeout_seconds:
            reference = with_timeout(reference, self.timeout_seconds)
        if not self.behaviour.is_confirmed:
            reference = _with_writable_inputs(reference)
        reference.__doc__ = kernel.__doc__ = users_function(function).__doc__
        is_random, parameters = self.arguments.are_random, self.arguments.parameters
        takes_any_image = is_random or (self.dims.is_image and self.has_probes)
        largest_probe = self.probe_limit or self.dims.example_size
        return Operation(
            name=self.name,
            reference=reference,
            input_names=tuple(self.arguments.arrays),
            defaults={k: v for k, v in parameters.items() if k not in self.length_names},
            inputs=self._probe_inputs,
            rtol=tolerance.rtol if tolerance else 0.0,
            atol=tolerance.atol if tolerance else 0.0,
            ulps=0 if tolerance else DEFAULT_ULPS,
            edge_cases={},
            derive=self._derive_lengths if self.derives_lengths and self.length_names else None,
            bytes_moved=None,
            datasets=() if is_random else (self.dataset_name,),
            reference_size=_IMAGE_REFERENCE_SIZE if takes_any_image else largest_probe,
            axes=self.dims.axis_names,
            updates=self.behaviour.updates,
            has_measured_tolerance=tolerance is None,
            flops=None,
            by_rows=self.by_rows,
            halo=None,
            via=None,
            file_parameters=None,
            columns=(),
            nodata=None,
            known_shape_rule=self.guessed_shape_rule,
            plain_function=kernel,
            size_arguments={name: parameters[name] for name in self.length_names},
            step_counts=self.step_counts,
            step_lengths=self.step_lengths,
            is_jitted=is_dispatcher(users_function(function)),
            generators=generators_used_by(function, parameters),
            port_limits=self._port_limits() if self.has_probes else None,
            may_repeat_passes=self.trace_facts.may_repeat_passes,
            has_computed_lengths=self.trace_facts.has_computed_lengths,
        )

    def _port_limits(self) -> PortLimits:
        tied_lengths = self.trace_facts.tied_lengths(self.dims)
        return PortLimits(self.dims.example_size, tied_lengths, self._scaled_examples)

    def _scaled_examples(self, size: Size, rng: np.random.Generator) -> Inputs:
        """Keep all structure, unless only moving the elements gives other values."""
        has_floats = any(array.dtype.kind in "fc" for array in self.arguments.arrays.values())
        is_scaled = has_floats and self.probe_values == "shifted"
        return (replace(self, probe_values="scaled") if is_scaled else self)._probe_inputs(
            size, rng
        )

    def datasets(self) -> list[Dataset]:
        """Return the user's examples as a dataset, or nothing if there were none."""
        if self.arguments.are_random:
            return []
        return [Dataset(self.dataset_name, (self.name,), self._example_inputs)]

    def _example_inputs(self, size: Size, rng: np.random.Generator) -> Inputs:
        example_size, notes = self.dims.example_size, self.input_notes
        if size != example_size:
            is_tiled = any(new > old for new, old in zip(size, example_size, strict=True))
            notes += (f"{'tiled' if is_tiled else 'cropped'} from {format_size(example_size)}",)
        return Inputs(tuple(self._resized(size)), self._lengths_at(size), notes)

    def _probe_inputs(self, size: Size, rng: np.random.Generator) -> Inputs:
        if self.probe_values == "random":
            return Inputs(
                tuple(
                    rng.random(size, np.float32).astype(example.dtype, copy=False)
                    for example in self.arguments.arrays.values()
                )
            )
        arrays = self._resized(size, rng if self.probe_values == "shifted" else None)
        if self.probe_values != "same":
            arrays = [scale_floats(array, rng) for array in arrays]
        return Inputs(tuple(arrays), self._lengths_at(size))

    def _resized(self, size: Size, rng: np.random.Generator | None = None) -> Sequence[Array]:
        if size != self.dims.example_size and not self.is_resizable:
            raise ValueError(f"{self.name} takes no other size than that of its examples")
        return self.dims.resized(
            list(self.arguments.arrays.values()), size, rng, self.sorted_inputs
        )

    def _derive_lengths(self, *arrays: Array) -> dict[str, Any]:
        size_by_axis = {
            dim.size_axis: length - dim.offset
            for array, dims in zip(arrays, self.dims.input_dims, strict=True)
            for length, dim in zip(array.shape, dims, strict=True)
            if dim
        }
        return self._lengths_at(tuple(size_by_axis[axis] for axis in sorted(size_by_axis)))

    def _lengths_at(self, size: Size) -> dict[str, Any]:
        """Return the length arguments for this size, each in the integer type of its example."""
        examples, dims = self.arguments.values, self.dims.length_arguments
        return {k: type(examples[k])(dims[k].length_at(size)) for k in self.length_names}


def _with_writable_inputs(kernel: Kernel) -> Kernel:
    """Copy the read-only inputs, for a function that may write the same values back to one."""

    def call(*arrays: Array, **parameters: Any) -> Any:
        return kernel(*(a if a.flags.writeable else a.copy() for a in arrays), **parameters)

    return call


def scale_floats(array: Array, rng: np.random.Generator) -> Array:
    return array * float(rng.uniform(0.5, 0.95)) if array.dtype.kind in "fc" else array
