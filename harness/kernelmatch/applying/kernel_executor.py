"""A verified kernel, its conveyor, and the checks that only the user's own job can show."""

from __future__ import annotations

import threading
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np

from kernelmatch.applying.checked_kernel import CheckedKernel, checking_result
from kernelmatch.applying.error_attribution import implementation_errors, reference_errors
from kernelmatch.applying.implementation_choice import ChosenImplementation, is_plain_call
from kernelmatch.applying.numpy_executor import NumpyExecutor
from kernelmatch.applying.verified_kernel import build_and_verify
from kernelmatch.backends import open_backend
from kernelmatch.backends.base import Backend, DeviceArray
from kernelmatch.core.arrays import HostInput, normalise_bools, to_native
from kernelmatch.core.call_signature import ArraySpec, CallSignature
from kernelmatch.core.definitions import Implementation, Inputs, Operation
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.ids import ImplementationId
from kernelmatch.verification.buffers import CompiledKernel, KernelBuffers, KernelCall
from kernelmatch.verification.build import build_kernel
from kernelmatch.verification.evaluate import generate
from kernelmatch.verification.guarded_buffers import GuardedBuffers
from kernelmatch.verification.halo import require_true_halo
from kernelmatch.verification.output_shapes import as_reference_inputs, signature_for
from kernelmatch.verification.probes import Probes
from kernelmatch.verification.problem import solve, solve_probe
from kernelmatch.verification.shape_inference import shape_rule_of
from kernelmatch.verification.transfers.pipeline import PipelineTask, TransferPipeline
from kernelmatch.verification.uninitialised import reads_uninitialised
from kernelmatch.verification.verifier import Verifier, WrongResultError

_KEPT_BYTES = 256 << 20
"""Of buffers, from one call of `km.apply` to the next."""
_checked_parameters: dict[CompiledKernel, set[str]] = {}


def executor_for(choice: ChosenImplementation) -> KernelExecutor | NumpyExecutor:
    is_function_itself = is_plain_call(choice.operation, choice.implementation)
    return NumpyExecutor(choice.operation) if is_function_itself else kernel_executor_for(choice)


def kernel_executor_for(choice: ChosenImplementation) -> KernelExecutor:
    """Only the main thread keeps one: some libraries tie memory to the thread that allocated it."""
    choice.backend.activate()
    make = _kept if threading.current_thread() is threading.main_thread() else KernelExecutor
    return make(choice.operation, choice.implementation, choice.backend, choice.untrusted)


@lru_cache(maxsize=128)
def _verified_whole(
    operation: Operation,
    implementation: Implementation,
    backend: Backend,
    untrusted: frozenset[ImplementationId],
) -> tuple[CompiledKernel, Probes, list[CheckedKernel]]:
    """A chain's stages are verified first, since only they have edge cases."""
    checked: list[CheckedKernel] = []

    def compile_part(stage: Operation, part: Implementation) -> tuple[Backend, CompiledKernel]:
        own = backend if part.backend == backend.name else open_backend(part.backend)
        compiled, _, key = build_and_verify(stage, part, own)
        is_trusted = part.id not in untrusted
        if is_trusted and not own.flushes_subnormals:
            return own, compiled
        # Adopting a function has called it on this data already, so a stored pass saves little.
        key = None if stage.plain_function else key
        checked.append(CheckedKernel(stage, part, own, compiled, key, is_trusted))
        return own, replace(compiled, kernel=checked[-1])

    if implementation.parts:
        compiled = build_kernel(backend, operation, implementation, compile_part)
        return (
            compiled,
            build_and_verify(operation, implementation, backend, compiled).probes,
            checked,
        )
    _, compiled = compile_part(operation, implementation)
    return compiled, build_and_verify(operation, implementation, backend).probes, checked


class KernelExecutor:
    """A verified kernel with the buffers that carry the user's data to it and back."""

    def __init__(
        self,
        operation: Operation,
        implementation: Implementation,
        backend: Backend,
        untrusted: frozenset[ImplementationId] = frozenset(),
    ) -> None:
        self._operation, self._implementation, self._backend = operation, implementation, backend
        self._layout = shape_rule_of(operation)
        whole = _verified_whole(operation, implementation, backend, untrusted)
        self._compiled, self._probes, self._checked = whole
        self._conveyor = TransferPipeline(backend, operation)
        self._checked_forms: set[CallSignature] = set()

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
        if operation.plain_function or repr(parameters) in checked:
            return
        with reference_errors(operation):
            require_true_halo(operation, self._layout, parameters)
            inputs = generate(operation, operation.inputs, self._probes.ordinary_size)
            # Lengths that stand for the size stay the probe's, which is small.
            own = {k: v for k, v in parameters.items() if k not in operation.axes}
            label = "a probe with your parameters"
            problem = solve_probe(operation, label, inputs, own) if parameters else None
        if problem and not (problem.is_empty or reads_uninitialised(operation, problem)):
            with implementation_errors(self._implementation):
                Verifier(self._backend, self._compiled).check(
                    GuardedBuffers(self._backend, problem)
                )
        checked.add(repr(parameters))

    def specs(self, arrays: Sequence[Any]) -> list[ArraySpec]:
        """Of inputs with the shapes of these."""
        pairs = zip(self._probes.ordinary.signature.inputs, arrays, strict=True)
        return [spec._replace(shape=tuple(array.shape)) for spec, array in pairs]

    def form_for(self, arrays: Sequence[HostInput], parameters: Mapping[str, Any]) -> CallSignature:
        form = self._probes.ordinary.signature
        # A kernel that returns its results need not be told their shapes, unless they go in bands.
        if form.outputs and (not self._compiled.returns or self._operation.halo_rows is not None):
            with reference_errors(self._operation):
                return signature_for(
                    self._operation, self.specs(arrays), lambda: arrays, parameters
                )
        return form.with_shapes([a.shape for a in arrays], [s.shape for s in form.outputs])

    def load(self, arrays: Sequence[HostInput], parameters: Mapping[str, Any]) -> PipelineTask:
        specs = self.specs(arrays)
        for spec, array in zip(specs[: len(self._operation.unconverted_inputs)], arrays):  # noqa: B905
            if array.dtype.newbyteorder("=") != spec.dtype:
                raise KernelmatchError(
                    f"{self._implementation.full_name} was made for a {spec.dtype} {spec.name}, "
                    f"and got {array.dtype.name}; give files of one dtype"
                )
        arrays = [normalise_bools(np.asarray(a)) if a.dtype == bool else a for a in arrays]
        return PipelineTask(self._compiled, self.form_for(arrays, parameters), arrays, parameters)

    def start(self, load: PipelineTask) -> None:
        with (
            implementation_errors(self._implementation),
            checking_result(self._checked, load.arrays),
        ):
            self._conveyor.submit(load)

    def finish(self) -> None:
        with implementation_errors(self._implementation):
            self._conveyor.finish()

    def rest(self) -> None:
        if not self._conveyor.reset(_KEPT_BYTES):
            self._compiled.release()

    def call_on_device(
        self,
        form: CallSignature,
        inputs: Sequence[DeviceArray],
        parameters: Mapping[str, Any],
        outputs: Sequence[DeviceArray] | None,
    ) -> KernelCall:
        """It changes the inputs that the operation updates."""
        with implementation_errors(self._implementation), checking_result(self._checked):
            (buffers := KernelBuffers(self._backend, form)).set_inputs(inputs)
            if outputs is not None:
                buffers.set_outputs(outputs)
            (call := buffers.bind(self._compiled, parameters)).run()
            if self._compiled.returns:
                call.use_returned_shapes()
            self._backend.synchronize()
        self._compiled.release()
        return call

    def check_a_row(self, load: PipelineTask) -> None:
        """The small cases cannot know how many frames the real stack has."""
        operation, layout = self._operation, self._layout
        has_rows = operation.by_rows and layout.can_split_rows and not operation.plain_function
        if not has_rows or load.signature in self._checked_forms:
            return
        assert load.results
        height = layout.size_of(load.arrays)[0]
        row = slice(height // 2, height // 2 + 1)
        parts = [each.take_rows(a, row) for each, a in zip(layout.inputs, load.arrays, strict=True)]
        with reference_errors(operation):
            inputs = Inputs(
                tuple(as_reference_inputs(parts, load.signature.inputs)), load.parameters
            )
            problem = solve(replace(operation, derive=None), "a row of your input", inputs)
        got = to_native(layout.output.take_rows(load.results[0], row))
        if got.shape != problem.expectation.wanted.shape:
            raise KernelmatchError(
                f"{operation.name} has by_rows=True, but with these parameters a row of input "
                "does not give a row of output; remove it"
            )
        with implementation_errors(self._implementation):
            if mismatch := problem.mismatch([got]):
                raise WrongResultError("wrong values", problem, mismatch)
        self._checked_forms.add(load.signature)


_kept = lru_cache(maxsize=4)(KernelExecutor)
