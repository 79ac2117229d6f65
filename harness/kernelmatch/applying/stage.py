"""A verified kernel and the buffers that it reuses from call to call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from kernelmatch.applying.blame import asking, blaming
from kernelmatch.applying.choice import Choice
from kernelmatch.applying.shapes import form_for
from kernelmatch.applying.verified import verified
from kernelmatch.base.arrays import Array, native
from kernelmatch.base.errors import KernelmatchError
from kernelmatch.bench.buffers import Buffers, Call, Compiled
from kernelmatch.bench.rig import Rig
from kernelmatch.bench.verifier import Verifier, WrongResultError
from kernelmatch.model.definitions import Inputs
from kernelmatch.operations.evaluate import generate
from kernelmatch.operations.layout import cached_layout
from kernelmatch.operations.problem import solve

_checked_parameters: dict[Compiled, str] = {}


class Stage:
    def __init__(self, choice: Choice) -> None:
        self.operation, self.backend = choice.operation, choice.backend
        self.layout = cached_layout(self.operation)
        self._implementation = choice.implementation
        self.backend.activate()
        self._compiled, self._probes = verified(self.operation, self._implementation, self.backend)
        self._resident: dict[int, Array] = {}
        self._buffers: Buffers | None = None
        self._call: Call | None = None
        self._parameters: Mapping[str, Any] = {}

    def check_parameters(self, parameters: Mapping[str, Any]) -> None:
        """One more small case, since a kernel that ignores a parameter is right at its default."""
        if not parameters or _checked_parameters.get(self._compiled) == repr(parameters):
            return
        with asking(self.operation):
            inputs = generate(self.operation, self.operation.inputs, self._probes.usual)
            # Lengths that stand for the size stay the probe's, which is small.
            own = {k: v for k, v in parameters.items() if k not in self.operation.axes}
            problem = solve(self.operation, "a probe with your parameters", inputs, own)
        if not problem.is_empty:
            with blaming(self._implementation):
                Verifier(self.backend, self._compiled).check(Rig(self.backend, problem))
        _checked_parameters[self._compiled] = repr(parameters)

    def run(
        self, arrays: Sequence[Array], parameters: Mapping[str, Any], fixed: Sequence[int] = ()
    ) -> None:
        """The inputs at the `fixed` places are not uploaded again while they stay the same."""
        is_new = not self.holds([array.shape for array in arrays])
        buffers = self._allocate(arrays, parameters)
        with blaming(self._implementation):
            buffers.feed(arrays, [i for i, a in self._resident.items() if arrays[i] is a])
            self._resident = {index: arrays[index] for index in fixed}
            self._launch(buffers, parameters)
        if is_new and self.operation.by_rows and self.layout.is_divisible:
            self._check_a_row(arrays, parameters)

    def run_after(self, via: Stage, parameters: Mapping[str, Any]) -> None:
        """Take the inputs from the leading planes of another stage's result, on the device."""
        assert via._call is not None
        planes = via._call.results()[0]
        # The reference needs real values only to tell a shape, and only for the first frame.
        is_known = self.holds([planes.shape[1:]] * len(self.layout.inputs))
        if self._buffers is None or not is_known or repr(parameters) != repr(self._parameters):
            self._allocate(list(via.result()[: len(self.layout.inputs)]), parameters)
        assert self._buffers is not None
        with blaming(self._implementation):
            for index, target in enumerate(self._buffers.inputs):
                self.backend.copy(target, planes, index * target.nbytes)
            self._launch(self._buffers, parameters)

    def can_follow(self, via: Stage) -> bool:
        """Whether `run_after` will do; if not, the planes go through the host."""
        needs_host = self.operation.derive or any("?" in a.axes for a in self.layout.arrays)
        same_device = via.backend is self.backend and not self.backend.shares_host_memory
        same_dtype = all(each.dtype == via.layout.output.dtype for each in self.layout.inputs)
        return same_device and same_dtype and not needs_host

    def holds(self, shapes: list[tuple[int, ...]]) -> bool:
        """Whether it already has buffers for inputs of these shapes."""
        return self._buffers is not None and shapes == [s.shape for s in self._buffers.form.inputs]

    def results(self) -> tuple[Array, ...]:
        """The last call's, as `layout.results` has them. The next call overwrites them."""
        assert self._call is not None
        with blaming(self._implementation):
            return self._call.form.pack(self._call.read())

    def result(self) -> Array:
        return self.results()[0]

    def _launch(self, buffers: Buffers, parameters: Mapping[str, Any]) -> None:
        with np.errstate(all="ignore"):
            self._call = call = buffers.bind(self._compiled, parameters)
            call.run()
        if self._compiled.returns:
            call.take_shapes_as_returned()

    def _allocate(self, arrays: Sequence[Array], parameters: Mapping[str, Any]) -> Buffers:
        form, self._parameters = self._probes.ordinary.form, parameters
        # Only a kernel that fills `out` must be told its shape.
        if form.outputs and not self._compiled.returns:
            with asking(self.operation):
                form = form_for(self.operation, arrays, parameters)
        else:
            form = form.with_shapes([a.shape for a in arrays], [s.shape for s in form.outputs])
        if self._buffers is None or self._buffers.form != form:
            # The old buffers go first, since both sets may not fit.
            self._buffers, self._call, self._resident = None, None, {}
            with blaming(self._implementation):
                self._buffers = Buffers(self.backend, form)
        return self._buffers

    def _check_a_row(self, arrays: Sequence[Array], parameters: Mapping[str, Any]) -> None:
        """The small cases cannot know how many frames the real stack has."""
        height, got = self.layout.size_of(arrays)[0], self.result()
        row = slice(height // 2, height // 2 + 1)
        parts = [
            native(each.rows(a, row)) for each, a in zip(self.layout.inputs, arrays, strict=True)
        ]
        with asking(self.operation):
            as_derived = replace(self.operation, derive=None)
            problem = solve(as_derived, "a row of your input", Inputs(tuple(parts), parameters))
        got = native(self.layout.output.rows(got, row))
        if got.shape != problem.expectation.wanted.shape:
            raise KernelmatchError(
                f"{self.operation.name} has by_rows=True, but with these parameters a row of input "
                "does not give a row of output; remove it"
            )
        with blaming(self._implementation):
            if mismatch := problem.mismatch([got]):
                raise WrongResultError("wrong values", problem, mismatch)
