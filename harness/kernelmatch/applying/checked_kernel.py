"""Compare a kernel's first result for each shape of the user's data with the reference's."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from typing import Any

import numpy as np

from kernelmatch.applying.error_attribution import implementation_errors, reference_errors
from kernelmatch.applying.value_ranges import ValueRange, range_of
from kernelmatch.backends.base import Backend, DeviceArray
from kernelmatch.core import disk_cache
from kernelmatch.core.arrays import Array, HostInput
from kernelmatch.core.call_signature import CallSignature
from kernelmatch.core.definitions import Implementation, Inputs, Operation
from kernelmatch.core.errors import Unsupported
from kernelmatch.core.randomness.reseeding import not_for_caller
from kernelmatch.functions.ports import PORTED
from kernelmatch.verification.buffers import CompiledKernel
from kernelmatch.verification.diagnosis import wrong_values_error
from kernelmatch.verification.guarded_buffers import GuardedBuffers
from kernelmatch.verification.problem import MAX_UNCHECKED_SHARE, Problem, solve
from kernelmatch.verification.related_problems import related_problems
from kernelmatch.verification.return_values import checked_returns
from kernelmatch.verification.subnormals import has_subnormals
from kernelmatch.verification.verifier import Verifier

_Shapes = tuple[tuple[int, ...], ...]
_TUNED = "tuned"
"""Built-in kernels with this name are compiled to keep subnormal numbers, as ports are."""


class CheckedKernel:
    """A wrapper around a kernel that compares its results with the reference's inside `checking`.

    The kernel has one dtype for each input, so only the shapes tell one kind of call from another.
    """

    def __init__(
        self,
        operation: Operation,
        implementation: Implementation,
        backend: Backend,
        compiled: CompiledKernel,
        verification_key: str | None,
        is_trusted: bool,
    ) -> None:
        """With a `verification_key`, the shapes that pass are remembered on disk.

        A built-in kernel `is_trusted`, and is checked only on subnormal inputs that it may flush.
        """
        # Real data gets no time limit, and a call's parameters already include the derived ones.
        reference = operation.plain_function or operation.reference
        self._operation = replace(operation, reference=reference, derive=None)
        self._implementation, self._backend, self._compiled = implementation, backend, compiled
        self._verification_key, self.is_trusted = verification_key, is_trusted
        keeps_subnormals = implementation.name == (_TUNED if is_trusted else PORTED)
        self.may_flush_subnormals = backend.flushes_subnormals and not keeps_subnormals
        as_is_names = backend.as_is_name, backend.serial_name
        self.is_as_is = bool(operation.plain_function) and implementation.name in as_is_names
        """Whether it is unchanged NumPy code in a library with its own overflow and NaN rules."""
        self.passed_ranges: dict[_Shapes, list[ValueRange]] = {}
        """For such code, these are the ranges of input values that have passed, by input shapes."""
        self.cautions: list[str] = []
        """These say what could not be checked. Whoever shows them to the user empties the list."""
        self._passed_shapes: set[_Shapes] = set()
        self._shapes_in_result: set[_Shapes] | None = None
        self._checks_every_call = False

    @contextmanager
    def checking(self, every_call: bool) -> Iterator[None]:
        """Enclose the calls that make one result, such as its bands. They pass only together."""
        compared: set[_Shapes] = set()
        self._shapes_in_result, self._checks_every_call = compared, every_call
        try:
            yield
        finally:
            self._shapes_in_result = None
        self._passed_shapes |= compared
        for shapes in compared:
            if key := self._disk_key(shapes):
                disk_cache.write_entry(key, b"")

    def __call__(self, *args: Any, **parameters: Any) -> object:
        if self._shapes_in_result is None:
            return self._compiled.kernel(*args, **parameters)
        output_count = len(args) - len(self._operation.input_names)
        out, inputs = args[:output_count], args[output_count:]
        shapes = tuple(tuple(array.shape) for array in inputs)
        if not self._checks_every_call and (self.is_trusted or self._has_passed(shapes)):
            return self._compiled.kernel(*args, **parameters)
        returned = self._call_and_compare(out, inputs, parameters)
        self._shapes_in_result.add(shapes)
        return returned

    def _disk_key(self, shapes: _Shapes) -> str | None:
        if not self._verification_key:
            return None
        return hashlib.sha256(f"{self._verification_key}{shapes}".encode()).hexdigest()

    def _has_passed(self, shapes: _Shapes) -> bool:
        if shapes not in self._passed_shapes:
            key = self._disk_key(shapes)
            if key and disk_cache.read_entry(key) is not None:
                self._passed_shapes.add(shapes)
        return shapes in self._passed_shapes

    def _call_and_compare(
        self, out: Sequence[Any], inputs: Sequence[DeviceArray], parameters: Mapping[str, Any]
    ) -> object:
        operation = self._operation
        self._backend.synchronize()
        host_inputs = Inputs(tuple(map(self._copy_to_host, inputs)), parameters)
        # Measuring the tolerance costs a dozen calls, and most results pass without it.
        strict = replace(operation, has_measured_tolerance=False, chain_expectations=None)
        can_be_looser = operation.has_measured_tolerance or operation.chain_expectations
        with reference_errors(operation):
            problem = solve(strict, "your data", host_inputs)
        with not_for_caller():
            returned = self._compiled.kernel(*out, *inputs, **parameters)
        with implementation_errors(self._implementation), not_for_caller():
            results = self._host_results(problem.signature, returned, out, inputs)
            if can_be_looser and not problem.accepts(results):
                problem = solve(operation, "your data", host_inputs)
            if mismatch := problem.mismatch(results):
                problem.refuse_if_undecided(results)
                raise wrong_values_error(problem, mismatch, results)
            if problem.unchecked_share > MAX_UNCHECKED_SHARE:
                self._check_fewer_steps(problem)
        if operation.generators is None:
            return returned
        # That call had the reference's draws, so the caller's result takes another.
        for index in problem.signature.updated_indices if self._backend.has_mutable_arrays else ():
            self._backend.upload(inputs[index], host_inputs.arrays[index])
        return self._compiled.kernel(*out, *inputs, **parameters)

    def _check_fewer_steps(self, problem: Problem) -> None:
        """After a chaotic loop almost any result passes, so the same data must pass earlier."""
        related = related_problems(self._operation, problem)
        verifier = Verifier(self._backend, self._compiled)
        for shorter in related.problems:
            with suppress(Unsupported):
                verifier.check_once(GuardedBuffers(self._backend, shorter))
        self.cautions.append(related.unchecked)

    def _host_results(
        self,
        signature: CallSignature,
        returned: object,
        out: Sequence[Any],
        inputs: Sequence[DeviceArray],
    ) -> list[Array]:
        """Download the kernel's results, in the order and the shapes of the reference's."""
        backend = self._backend
        if self._compiled.returns:
            arrays = checked_returns(backend, signature, returned, inputs)
        else:
            arrays = list(out[0] if out and isinstance(out[0], tuple) else out)
        if backend.has_mutable_arrays:
            arrays += [inputs[index] for index in signature.updated_indices]
        backend.synchronize()
        results = [self._copy_to_host(array) for array in arrays]
        if signature.returns_scalars and self._compiled.packs_scalars:
            results = [np.asarray(number) for number in results[0]]
        pairs = zip(results, signature.results, strict=True)
        return [result.reshape(spec.shape) for result, spec in pairs]

    def _copy_to_host(self, array: DeviceArray) -> Array:
        if isinstance(array, np.ndarray | np.generic):
            return np.array(array, order="C")
        shape, _, dtype = self._backend.arrays.layout_of(array)
        copy = np.empty(shape, dtype)
        if copy.size:  # An empty array may have no buffer.
            self._backend.download(copy, array)
        return copy


@contextmanager
def checking_result(
    kernels: Sequence[CheckedKernel], host_inputs: Sequence[HostInput] = ()
) -> Iterator[None]:
    """Enclose the computing of one result, and have each kernel check it if that is due.

    Besides new shapes, a check is due on subnormal inputs that a kernel may flush, and on values
    beyond those that unchanged NumPy code has passed with.
    """
    may_flush = any(kernel.may_flush_subnormals for kernel in kernels)
    is_subnormal = may_flush and any(has_subnormals(np.asarray(array)) for array in host_inputs)
    as_is_kernels = [kernel for kernel in kernels if kernel.is_as_is]
    ranges = [range_of(np.asarray(array)) for array in host_inputs] if as_is_kernels else []
    shapes = tuple(array.shape for array in host_inputs)
    with ExitStack() as stack:
        for kernel in kernels:
            passed = kernel.passed_ranges.get(shapes, ranges)
            has_new_values = kernel.is_as_is and not all(map(ValueRange.covers, passed, ranges))
            would_flush = is_subnormal and kernel.may_flush_subnormals
            stack.enter_context(kernel.checking(every_call=has_new_values or would_flush))
        yield
    for kernel in as_is_kernels:
        passed = kernel.passed_ranges.get(shapes, ranges)
        kernel.passed_ranges[shapes] = list(map(ValueRange.union, passed, ranges))
