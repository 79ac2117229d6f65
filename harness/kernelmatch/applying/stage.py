"""A verified kernel, its conveyor, and the checks that only the user's own job can show."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from kernelmatch.applying.blame import asking, blaming
from kernelmatch.applying.checking import CheckedKernel, checking
from kernelmatch.applying.choice import Choice, is_plain_call
from kernelmatch.applying.direct import DirectStage
from kernelmatch.applying.verified import verified
from kernelmatch.backends import open_backend
from kernelmatch.backends.base import Backend
from kernelmatch.backends.facilities import DeviceArray
from kernelmatch.core.arrays import Held, native, plain_bools
from kernelmatch.core.call_signature import Form, Spec
from kernelmatch.core.definitions import Implementation, Inputs, Operation
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.identity import ImplementationId
from kernelmatch.verification.buffers import Buffers, Call, Compiled
from kernelmatch.verification.build import compile_for
from kernelmatch.verification.evaluate import generate
from kernelmatch.verification.guarded_buffers import Rig
from kernelmatch.verification.halo import refuse_false_reach
from kernelmatch.verification.output_shapes import conformed, form_for
from kernelmatch.verification.probes import Probes
from kernelmatch.verification.problem import solve, solve_probe
from kernelmatch.verification.shape_inference import cached_layout
from kernelmatch.verification.transfers.pipeline import Conveyor, Load
from kernelmatch.verification.uninitialised import reads_uninitialised
from kernelmatch.verification.verifier import Verifier, WrongResultError

_KEPT_BYTES = 256 << 20
"""Of buffers, from one call of `km.apply` to the next."""
_checked_parameters: dict[Compiled, set[str]] = {}


def stage_for(choice: Choice) -> Stage | DirectStage:
    is_function_itself = is_plain_call(choice.operation, choice.implementation)
    return DirectStage(choice.operation) if is_function_itself else compiled_stage(choice)


def compiled_stage(choice: Choice) -> Stage:
    """Only the main thread keeps one: some libraries tie memory to the thread that allocated it."""
    choice.backend.activate()
    make = _kept if threading.current_thread() is threading.main_thread() else Stage
    return make(choice.operation, choice.implementation, choice.backend, choice.untrusted)


@lru_cache(maxsize=128)
def _verified_whole(
    operation: Operation,
    implementation: Implementation,
    backend: Backend,
    untrusted: frozenset[ImplementationId],
) -> tuple[Compiled, Probes, list[CheckedKernel]]:
    """A chain's stages are verified first, since only they have edge cases."""
    checked: list[CheckedKernel] = []

    def compile_part(stage: Operation, part: Implementation) -> tuple[Backend, Compiled]:
        own = backend if part.backend == backend.name else open_backend(part.backend)
        compiled, _, key = verified(stage, part, own)
        is_trusted = part.id not in untrusted
        if is_trusted and not own.flushes_subnormals:
            return own, compiled
        # Adopting a function has called it on this data already, so a stored pass saves little.
        key = None if stage.function else key
        checked.append(CheckedKernel(stage, part, own, compiled, key, is_trusted))
        return own, replace(compiled, kernel=checked[-1])

    if implementation.parts:
        compiled = compile_for(backend, operation, implementation, compile_part)
        return compiled, verified(operation, implementation, backend, compiled).probes, checked
    _, compiled = compile_part(operation, implementation)
    return compiled, verified(operation, implementation, backend).probes, checked


class Stage:
    """A verified kernel with the buffers that carry the user's data to it and back."""

    def __init__(
        self,
        operation: Operation,
        implementation: Implementation,
        backend: Backend,
        untrusted: frozenset[ImplementationId] = frozenset(),
    ) -> None:
        self._operation, self._implementation, self._backend = operation, implementation, backend
        self._layout = cached_layout(operation)
        whole = _verified_whole(operation, implementation, backend, untrusted)
        self._compiled, self._probes, self._checked = whole
        self._conveyor = Conveyor(backend, operation)
        self._checked_forms: set[Form] = set()

    @property
    def has_checked_data(self) -> bool:
        """Whether first results on the user's data are compared with the reference's."""
        return not all(kernel.is_trusted for kernel in self._checked)

    def check_parameters(self, parameters: Mapping[str, Any]) -> None:
        """One more small case, since a kernel that ignores a parameter is right at its default.

        The reach too is tried with them, since a radius may outgrow the halo.
        """
        operation, checked = self._operation, _checked_parameters.setdefault(self._compiled, set())
        # A function's probes already have the user's parameters.
        if operation.function or repr(parameters) in checked:
            return
        with asking(operation):
            refuse_false_reach(operation, self._layout, parameters)
            inputs = generate(operation, operation.inputs, self._probes.usual)
            # Lengths that stand for the size stay the probe's, which is small.
            own = {k: v for k, v in parameters.items() if k not in operation.axes}
            label = "a probe with your parameters"
            problem = solve_probe(operation, label, inputs, own) if parameters else None
        if problem and not (problem.is_empty or reads_uninitialised(operation, problem)):
            with blaming(self._implementation):
                Verifier(self._backend, self._compiled).check(Rig(self._backend, problem))
        checked.add(repr(parameters))

    def specs(self, arrays: Sequence[Any]) -> list[Spec]:
        """Of inputs with the shapes of these."""
        pairs = zip(self._probes.ordinary.form.inputs, arrays, strict=True)
        return [spec._replace(shape=tuple(array.shape)) for spec, array in pairs]

    def form_for(self, arrays: Sequence[Held], parameters: Mapping[str, Any]) -> Form:
        form = self._probes.ordinary.form
        # A kernel that returns its results need not be told their shapes, unless they go in bands.
        if form.outputs and (not self._compiled.returns or self._operation.reach is not None):
            with asking(self._operation):
                return form_for(self._operation, self.specs(arrays), lambda: arrays, parameters)
        return form.with_shapes([a.shape for a in arrays], [s.shape for s in form.outputs])

    def load(self, arrays: Sequence[Held], parameters: Mapping[str, Any]) -> Load:
        specs = self.specs(arrays)
        for spec, array in zip(specs[: len(self._operation.stored_inputs)], arrays):  # noqa: B905
            if array.dtype.newbyteorder("=") != spec.dtype:
                raise KernelmatchError(
                    f"{self._implementation.full_name} was made for a {spec.dtype} {spec.name}, "
                    f"and got {array.dtype.name}; give files of one dtype"
                )
        arrays = [plain_bools(np.asarray(a)) if a.dtype == bool else a for a in arrays]
        return Load(self._compiled, self.form_for(arrays, parameters), arrays, parameters)

    def start(self, load: Load) -> None:
        with blaming(self._implementation), checking(self._checked, load.arrays):
            self._conveyor.carry(load)

    def finish(self) -> None:
        with blaming(self._implementation):
            self._conveyor.finish()

    def rest(self) -> None:
        if not self._conveyor.rest(_KEPT_BYTES):
            self._compiled.release()

    def call_on_device(
        self,
        form: Form,
        inputs: Sequence[DeviceArray],
        parameters: Mapping[str, Any],
        outputs: Sequence[DeviceArray] | None,
    ) -> Call:
        """It changes the inputs that the operation updates."""
        with blaming(self._implementation), checking(self._checked):
            (buffers := Buffers(self._backend, form)).feed(inputs)
            if outputs is not None:
                buffers.aim(outputs)
            (call := buffers.bind(self._compiled, parameters)).run()
            if self._compiled.returns:
                call.take_shapes_as_returned()
            self._backend.wait()
        self._compiled.release()
        return call

    def check_a_row(self, load: Load) -> None:
        """The small cases cannot know how many frames the real stack has."""
        operation, layout = self._operation, self._layout
        has_rows = operation.by_rows and layout.is_divisible and not operation.function
        if not has_rows or load.form in self._checked_forms:
            return
        assert load.results
        height = layout.size_of(load.arrays)[0]
        row = slice(height // 2, height // 2 + 1)
        parts = [each.rows(a, row) for each, a in zip(layout.inputs, load.arrays, strict=True)]
        with asking(operation):
            inputs = Inputs(tuple(conformed(parts, load.form.inputs)), load.parameters)
            problem = solve(replace(operation, derive=None), "a row of your input", inputs)
        got = native(layout.output.rows(load.results[0], row))
        if got.shape != problem.expectation.wanted.shape:
            raise KernelmatchError(
                f"{operation.name} has by_rows=True, but with these parameters a row of input "
                "does not give a row of output; remove it"
            )
        with blaming(self._implementation):
            if mismatch := problem.mismatch([got]):
                raise WrongResultError("wrong values", problem, mismatch)
        self._checked_forms.add(load.form)


_kept = lru_cache(maxsize=4)(Stage)
