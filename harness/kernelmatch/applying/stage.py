"""A verified kernel and the buffers that it reuses from call to call."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from kernelmatch.applying.choice import Choice
from kernelmatch.backends.base import Backend
from kernelmatch.base.arrays import Array, native
from kernelmatch.base.errors import KernelmatchError
from kernelmatch.base.tracebacks import describe_error
from kernelmatch.base.workdir import in_plugins_folder
from kernelmatch.bench.buffers import Buffers
from kernelmatch.bench.rig import Rig
from kernelmatch.bench.verifier import Verifier, WrongResultError, screen
from kernelmatch.model.definitions import Implementation, Inputs, Kernel, Operation
from kernelmatch.operations.compare import find_mismatch
from kernelmatch.operations.evaluate import generate, reference_result
from kernelmatch.operations.layout import cached_layout
from kernelmatch.operations.problem import solve

PROBE = (48, 80)


class ImplementationError(KernelmatchError):
    """The implementation, and not the user's input, is at fault: it is wrong or it failed."""


@contextmanager
def _blaming(implementation: Implementation) -> Iterator[None]:
    advice = "choose another backend or implementation"
    try:
        with in_plugins_folder():
            yield
    except (KernelmatchError, MemoryError):
        raise
    except WrongResultError as error:
        raise ImplementationError(
            f"{implementation.full_name} is wrong: {error}; {advice}"
        ) from None
    except Exception as error:
        summary, detail = describe_error(error)
        raise ImplementationError(
            f"{implementation.full_name} failed: {summary}; {advice}\n{detail}".rstrip()
        ) from error


@contextmanager
def asking(operation: Operation) -> Iterator[None]:
    """What the reference cannot take is bad input."""
    try:
        with in_plugins_folder():
            yield
    except (KernelmatchError, MemoryError):
        raise
    except Exception as error:
        raise KernelmatchError(
            f"{operation.name} cannot take these inputs and parameters: "
            f"{describe_error(error)[0]}; check them"
        ) from error


@lru_cache(maxsize=128)
def _verified(operation: Operation, implementation: Implementation, backend: Backend) -> Kernel:
    with _blaming(implementation):
        kernel = implementation.build(backend.device)
        screen(backend, operation, kernel)
    return kernel


_checked_parameters: dict[tuple[Implementation, Backend], str] = {}


class Stage:
    def __init__(self, choice: Choice) -> None:
        self.operation, self.backend = choice.operation, choice.backend
        self.layout = cached_layout(self.operation)
        self._implementation = choice.implementation
        self.backend.activate()
        self._kernel = _verified(self.operation, self._implementation, self.backend)
        self._shapes: list[tuple[int, ...]] = []
        self._resident: dict[int, Array] = {}
        self._buffers = Buffers(self.backend, [], None, np.empty(0))

    def check_parameters(self, parameters: Mapping[str, Any]) -> None:
        """One more small case, since a kernel that ignores a parameter is right at its default."""
        key, values = (self._implementation, self.backend), repr(parameters)
        if not parameters or _checked_parameters.get(key) == values:
            return
        with asking(self.operation):
            inputs = generate(self.operation, self.operation.inputs, PROBE)
            problem = solve(self.operation, "a probe with your parameters", inputs, parameters)
        with _blaming(self._implementation):
            Verifier(self.backend, self._kernel).check(Rig(self.backend, problem))
        _checked_parameters[key] = values

    def run(
        self, arrays: Sequence[Array], parameters: Mapping[str, Any], fixed: Sequence[int] = ()
    ) -> None:
        """The inputs at the `fixed` places are not uploaded again while they stay the same."""
        fresh = self._allocate(arrays, parameters)
        with _blaming(self._implementation):
            self._buffers.feed(arrays, [i for i, a in self._resident.items() if arrays[i] is a])
            self._resident = {index: arrays[index] for index in fixed}
            self._call(parameters)
        if fresh and self.operation.by_rows and self.layout.output.row_axis is not None:
            self._check_a_row(arrays, parameters)

    def run_after(self, via: Stage, parameters: Mapping[str, Any]) -> None:
        """Take the inputs from the leading planes of another stage's result, on the device."""
        plane = via._buffers.host_output[0]
        self._allocate([plane] * len(self.layout.inputs), parameters)
        with _blaming(self._implementation):
            for index, target in enumerate(self._buffers.inputs):
                self.backend.copy(target, via._buffers.output, index * plane.nbytes)
            self._call(parameters)

    def can_follow(self, via: Stage) -> bool:
        """Whether `run_after` will do; if not, the planes go through the host."""
        needs_host = self.operation.derive or any("?" in a.axes for a in self._layouts)
        same_device = via.backend is self.backend and not self.backend.shares_host_memory
        same_dtype = all(each.dtype == via.layout.output.dtype for each in self.layout.inputs)
        return same_device and same_dtype and not needs_host

    def holds(self, shapes: list[tuple[int, ...]]) -> bool:
        """Whether it already has buffers for inputs of these shapes."""
        return shapes == self._shapes

    def result(self) -> Array:
        """The last call's output. The next call overwrites it."""
        with _blaming(self._implementation):
            return self._buffers.read_output()

    @property
    def _layouts(self) -> tuple[Any, ...]:
        return (*self.layout.inputs, self.layout.output)

    def _call(self, parameters: Mapping[str, Any]) -> None:
        with np.errstate(all="ignore"):
            self._buffers.bind(self._kernel, parameters)()

    def _allocate(self, arrays: Sequence[Array], parameters: Mapping[str, Any]) -> bool:
        shapes = [array.shape for array in arrays]
        if self.holds(shapes):
            return False
        with asking(self.operation):
            result = np.empty(self._output_shape(arrays, parameters), self.layout.output.dtype)
        # The old buffers go first, since both sets may not fit.
        self._buffers, self._resident = Buffers(self.backend, [], None, result), {}
        with _blaming(self._implementation):
            self._buffers = Buffers.plain(self.backend, arrays, result)
        self._shapes = shapes
        return True

    def _output_shape(
        self, arrays: Sequence[Array], parameters: Mapping[str, Any]
    ) -> tuple[int, ...]:
        """From the reference: on a corner of the image, or on all of it if the axes are unknown."""
        if any("?" in each.axes for each in self._layouts):
            return reference_result(self.operation, [*map(native, arrays)], parameters).shape
        lengths: dict[object, int] = {}
        corner = {"H": slice(1 if self.operation.by_rows else PROBE[0]), "W": slice(PROBE[1])}
        corners = []
        for layout, array in zip(self.layout.inputs, arrays, strict=True):
            lengths |= {a: n for a, n in zip(layout.axes, array.shape, strict=True) if a in corner}
            corners.append(
                native(array[tuple(corner.get(str(a), slice(None)) for a in layout.axes)])
            )
        sample = reference_result(self.operation, corners, parameters)
        axes = zip(self.layout.output.axes, sample.shape, strict=True)
        return tuple(lengths.get(axis, length) for axis, length in axes)

    def _check_a_row(self, arrays: Sequence[Array], parameters: Mapping[str, Any]) -> None:
        """The small cases cannot know how many frames the real stack has."""
        middle = self.layout.size_of(tuple(arrays))[0] // 2
        row = slice(middle, middle + 1)
        parts = [
            native(each.rows(a, row)) for each, a in zip(self.layout.inputs, arrays, strict=True)
        ]
        with asking(self.operation):
            as_derived = replace(self.operation, derive=None)
            problem = solve(as_derived, "a row of your input", Inputs(tuple(parts), parameters))
        got = native(self.layout.output.rows(self.result(), row))
        with _blaming(self._implementation):
            if mismatch := find_mismatch(got, problem.expectation):
                raise WrongResultError("wrong values", problem, mismatch)
