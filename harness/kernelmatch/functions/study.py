"""All that is known of a function, and the ordinary operation that follows from it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from kernelmatch.core.arrays import Array
from kernelmatch.core.call_signature import as_results
from kernelmatch.core.definitions import DEFAULT_ULPS, Dataset, Inputs, Kernel, Operation
from kernelmatch.core.shape_rule import Layout
from kernelmatch.core.sizes import Size
from kernelmatch.core.tolerance import Tolerance
from kernelmatch.core.units import format_size
from kernelmatch.functions.arguments import Arguments
from kernelmatch.functions.behaviour import Behaviour
from kernelmatch.functions.dims import Ties
from kernelmatch.functions.finding import Function
from kernelmatch.functions.timeout import impatient

Values = Literal["random", "moved", "scaled", "same"]
"""How a probe gets values of its own. Moved ones are scaled too; scaling keeps any structure."""

_IMAGE_SIZE = (4096, 4096)


@dataclass(frozen=True)
class FunctionStudy:
    name: str
    arguments: Arguments
    behaviour: Behaviour
    ties: Ties
    values: Values
    is_resizable: bool
    label: str = "examples"
    """The name of the examples' dataset."""
    input_notes: tuple[str, ...] = ()
    known_layout: Layout | None = None
    """Set where it gets no probes."""
    patience: float | None = None
    """Seconds for a call, where other values have kept it from ending. The tolerance tries some."""
    by_rows: bool = False
    tolerance: Tolerance | None = None
    """What the user stated; None to have it measured."""
    derives_lengths: bool = False
    """Whether `lengths` follow real inputs too, which is right only if the user asked for sizes."""

    @property
    def lengths(self) -> tuple[str, ...]:
        return tuple(self.ties.lengths) if self.is_resizable else ()

    @property
    def is_direct(self) -> bool:
        """Whether a library can be handed the function itself."""
        inputs, positional = self.arguments.arrays, self.arguments.positional
        ends_well = not positional or positional[-1] in inputs
        return ends_well and inputs.keys() <= set(positional) and not self.behaviour.container

    def as_kernel(self, function: Function) -> Kernel:
        """With the arguments `(*inputs, **parameters)`, and several results as a tuple."""
        inputs, positional = tuple(self.arguments.arrays), self.arguments.positional

        def kernel(*arrays: Any, **parameters: Any) -> Any:
            named = dict(zip(inputs, arrays, strict=True), **parameters)
            return as_results(function(*[named.pop(each) for each in positional], **named))

        return kernel

    def operation(self, function: Function) -> Operation:
        kernel, tolerance = self.as_kernel(function), self.tolerance
        reference = impatient(kernel, self.patience) if self.patience else kernel
        reference.__doc__ = function.__doc__
        is_random, parameters = self.arguments.are_random, self.arguments.parameters
        is_scalable = is_random or (self.ties.is_image and not self.known_layout)
        return Operation(
            name=self.name,
            reference=reference,
            input_names=tuple(self.arguments.arrays),
            defaults={k: v for k, v in parameters.items() if k not in self.lengths},
            inputs=self._other_inputs,
            rtol=tolerance.rtol if tolerance else 0.0,
            atol=tolerance.atol if tolerance else 0.0,
            ulps=0 if tolerance else DEFAULT_ULPS,
            edge_cases={},
            derive=self._lengths_in if self.derives_lengths and self.lengths else None,
            bytes_moved=None,
            datasets=() if is_random else (self.label,),
            reference_size=_IMAGE_SIZE if is_scalable else self.ties.size,
            axes=self.ties.names,
            updates=self.behaviour.updates,
            is_measured=tolerance is None,
            flops=None,
            by_rows=self.by_rows,
            halo=None,
            via=None,
            file_parameters=None,
            columns=(),
            nodata=None,
            known_layout=self.known_layout,
            function=kernel,
            lengths={name: parameters[name] for name in self.lengths},
        )

    def datasets(self) -> list[Dataset]:
        is_random = self.arguments.are_random
        return [] if is_random else [Dataset(self.label, (self.name,), self._examples)]

    def _examples(self, size: Size, rng: np.random.Generator) -> Inputs:
        own, notes = self.ties.size, self.input_notes
        if size != own:
            is_tiled = any(new > old for new, old in zip(size, own, strict=True))
            notes += (f"{'tiled' if is_tiled else 'cropped'} from {format_size(own)}",)
        return Inputs(tuple(self._resized(size)), self.lengths_at(size), notes)

    def _other_inputs(self, size: Size, rng: np.random.Generator) -> Inputs:
        if self.values == "random":
            return Inputs(tuple(rng.random(size, np.float32) for _ in self.arguments.arrays))
        arrays = self._resized(size, rng if self.values == "moved" else None)
        if self.values != "same":
            arrays = [_scaled(each, rng) for each in arrays]
        return Inputs(tuple(arrays), self.lengths_at(size))

    def _resized(self, size: Size, rng: np.random.Generator | None = None) -> Sequence[Array]:
        if size != self.ties.size and not self.is_resizable:
            raise ValueError(f"{self.name} takes no other size than that of its examples")
        return self.ties.resized([*self.arguments.arrays.values()], size, rng)

    def _lengths_in(self, *arrays: Array) -> dict[str, Any]:
        told = {
            tie.place: length - tie.extra
            for array, axes in zip(arrays, self.ties.axes, strict=True)
            for length, tie in zip(array.shape, axes, strict=True)
            if tie
        }
        return self.lengths_at(tuple(told[place] for place in sorted(told)))

    def lengths_at(self, size: Size) -> dict[str, Any]:
        examples = self.arguments.values
        return {k: type(examples[k])(self.ties.lengths[k].at(size)) for k in self.lengths}


def _scaled(array: Array, rng: np.random.Generator) -> Array:
    return array * float(rng.uniform(0.5, 0.95)) if array.dtype.kind in "fc" else array
