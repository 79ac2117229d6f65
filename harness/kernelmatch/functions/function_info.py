"""All that is known of a function, and the ordinary operation that follows from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from kernelmatch.core.arrays import Array
from kernelmatch.core.call_signature import collection_to_tuple
from kernelmatch.core.definitions import DEFAULT_ULPS, Dataset, Inputs, Kernel, Operation
from kernelmatch.core.shape_rule import ShapeRule
from kernelmatch.core.sizes import Size
from kernelmatch.core.stated_tolerance import StatedTolerance
from kernelmatch.core.units import format_size
from kernelmatch.functions.arguments import BoundArguments
from kernelmatch.functions.behaviour import FunctionBehaviour
from kernelmatch.functions.dims import DimMap
from kernelmatch.functions.loading import Function
from kernelmatch.functions.timeout import with_timeout

ProbeValues = Literal["random", "moved", "scaled", "same"]
"""How a probe gets values of its own. Moved ones are scaled too; scaling keeps any structure."""

_IMAGE_SIZE = (4096, 4096)


@dataclass(frozen=True)
class FunctionInfo:
    name: str
    arguments: BoundArguments
    behaviour: FunctionBehaviour
    dims: DimMap
    probe_values: ProbeValues
    is_resizable: bool
    dataset_name: str = "examples"
    """The name of the examples' dataset."""
    input_notes: tuple[str, ...] = ()
    known_layout: ShapeRule | None = None
    """Set where it gets no probes."""
    timeout_seconds: float | None = None
    """Seconds for a call, where other values have kept it from ending. The tolerance tries some."""
    by_rows: bool = False
    tolerance: StatedTolerance | None = None
    """What the user stated; None to have it measured."""
    derives_lengths: bool = False
    """Whether `lengths` follow real inputs too, which is right only if the user asked for sizes."""

    @property
    def length_names(self) -> tuple[str, ...]:
        return tuple(self.dims.length_arguments) if self.is_resizable else ()

    @property
    def has_kernel_signature(self) -> bool:
        """Whether a library can be handed the function itself."""
        inputs, positional = self.arguments.arrays, self.arguments.positional
        ends_well = not positional or positional[-1] in inputs
        return ends_well and inputs.keys() <= set(positional) and not self.behaviour.container

    def as_kernel(self, function: Function) -> Kernel:
        """With the arguments `(*inputs, **parameters)`, and several results as a tuple."""
        inputs, positional = tuple(self.arguments.arrays), self.arguments.positional

        def kernel(*arrays: Any, **parameters: Any) -> Any:
            named = dict(zip(inputs, arrays, strict=True), **parameters)
            return collection_to_tuple(function(*[named.pop(each) for each in positional], **named))

        return kernel

    def operation(self, function: Function) -> Operation:
        kernel, tolerance = self.as_kernel(function), self.tolerance
        reference = with_timeout(kernel, self.timeout_seconds) if self.timeout_seconds else kernel
        reference.__doc__ = function.__doc__
        is_random, parameters = self.arguments.are_random, self.arguments.parameters
        is_scalable = is_random or (self.dims.is_image and not self.known_layout)
        return Operation(
            name=self.name,
            reference=reference,
            input_names=tuple(self.arguments.arrays),
            defaults={k: v for k, v in parameters.items() if k not in self.length_names},
            inputs=self._other_inputs,
            rtol=tolerance.rtol if tolerance else 0.0,
            atol=tolerance.atol if tolerance else 0.0,
            ulps=0 if tolerance else DEFAULT_ULPS,
            edge_cases={},
            derive=self._lengths_in if self.derives_lengths and self.length_names else None,
            bytes_moved=None,
            datasets=() if is_random else (self.dataset_name,),
            reference_size=_IMAGE_SIZE if is_scalable else self.dims.example_size,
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
            known_shape_rule=self.known_layout,
            plain_function=kernel,
            size_arguments={name: parameters[name] for name in self.length_names},
        )

    def datasets(self) -> list[Dataset]:
        is_random = self.arguments.are_random
        return [] if is_random else [Dataset(self.dataset_name, (self.name,), self._examples)]

    def _examples(self, size: Size, rng: np.random.Generator) -> Inputs:
        own, notes = self.dims.example_size, self.input_notes
        if size != own:
            is_tiled = any(new > old for new, old in zip(size, own, strict=True))
            notes += (f"{'tiled' if is_tiled else 'cropped'} from {format_size(own)}",)
        return Inputs(tuple(self._resized(size)), self.lengths_at(size), notes)

    def _other_inputs(self, size: Size, rng: np.random.Generator) -> Inputs:
        if self.probe_values == "random":
            return Inputs(tuple(rng.random(size, np.float32) for _ in self.arguments.arrays))
        arrays = self._resized(size, rng if self.probe_values == "moved" else None)
        if self.probe_values != "same":
            arrays = [_scaled(each, rng) for each in arrays]
        return Inputs(tuple(arrays), self.lengths_at(size))

    def _resized(self, size: Size, rng: np.random.Generator | None = None) -> Sequence[Array]:
        if size != self.dims.example_size and not self.is_resizable:
            raise ValueError(f"{self.name} takes no other size than that of its examples")
        return self.dims.resized([*self.arguments.arrays.values()], size, rng)

    def _lengths_in(self, *arrays: Array) -> dict[str, Any]:
        told = {
            tie.size_axis: length - tie.offset
            for array, axes in zip(arrays, self.dims.input_dims, strict=True)
            for length, tie in zip(array.shape, axes, strict=True)
            if tie
        }
        return self.lengths_at(tuple(told[place] for place in sorted(told)))

    def lengths_at(self, size: Size) -> dict[str, Any]:
        examples = self.arguments.values
        return {
            k: type(examples[k])(self.dims.length_arguments[k].length_at(size))
            for k in self.length_names
        }


def _scaled(array: Array, rng: np.random.Generator) -> Array:
    return array * float(rng.uniform(0.5, 0.95)) if array.dtype.kind in "fc" else array
