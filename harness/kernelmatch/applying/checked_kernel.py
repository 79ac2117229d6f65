"""Comparing a kernel's first result for each shape of the user's data with the reference's."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any

import numpy as np

from kernelmatch.applying.error_attribution import implementation_errors, reference_errors
from kernelmatch.applying.value_ranges import ValueRange, range_of
from kernelmatch.backends.base import Backend, DeviceArray
from kernelmatch.core import disk_cache as cache
from kernelmatch.core.arrays import Array, HostInput
from kernelmatch.core.call_signature import CallSignature
from kernelmatch.core.definitions import Implementation, Inputs, Operation
from kernelmatch.functions.definitions import PORTED
from kernelmatch.verification.buffers import CompiledKernel
from kernelmatch.verification.diagnosis import wrong_values_error
from kernelmatch.verification.problem import solve
from kernelmatch.verification.return_values import checked_returns
from kernelmatch.verification.subnormals import has_subnormals

_Shapes = tuple[tuple[int, ...], ...]
_TUNED = "tuned"
"""Built-in kernels of this name are compiled so as to keep subnormal numbers, as ports are."""


class CheckedKernel:
    """A kernel that compares its results with the reference's while it is `checking`.

    It has one dtype for each input, so only the shapes tell one kind of call from another.
    """

    def __init__(
        self,
        operation: Operation,
        implementation: Implementation,
        backend: Backend,
        compiled: CompiledKernel,
        pass_key: str | None,
        is_trusted: bool,
    ) -> None:
        """A pass is kept on disk under `pass_key`, if there is one.

        A built-in kernel `is_trusted`, and is checked only on inputs that it may flush.
        """
        # A call's parameters include the derived ones, and real data gets no time limit.
        reference = operation.plain_function or operation.reference
        self._operation = replace(operation, reference=reference, derive=None)
        self._implementation, self._backend, self._compiled = implementation, backend, compiled
        self._pass_key, self.is_trusted = pass_key, is_trusted
        keeps_subnormals = implementation.name == (_TUNED if is_trusted else PORTED)
        self.may_flush = backend.flushes_subnormals and not keeps_subnormals
        routes = backend.as_is_name, backend.serial_name
        self.is_route = bool(operation.plain_function) and implementation.name in routes
        """Whether it is NumPy code in a library with other rules, as for overflow or NaN."""
        self.ranges: dict[_Shapes, list[ValueRange]] = {}
        """For a route, by the shapes of a result's inputs: the values on which it has passed."""
        self._passed: set[_Shapes] = set()
        self._being_checked: set[_Shapes] | None = None
        self._checks_every_call = False

    @contextmanager
    def checking(self, every_call: bool) -> Iterator[None]:
        """Around the calls that make one result, such as its bands. They pass only together."""
        self._being_checked, self._checks_every_call = (checked := set[_Shapes]()), every_call
        try:
            yield
        finally:
            self._being_checked = None
        self._passed |= checked
        for key in filter(None, map(self._key, checked)):
            cache.write_entry(key, b"")

    def __call__(self, *arguments: Any, **parameters: Any) -> object:
        if self._being_checked is None:
            return self._compiled.kernel(*arguments, **parameters)
        outputs = len(arguments) - len(self._operation.input_names)
        shapes = tuple(tuple(array.shape) for array in arguments[outputs:])
        if not self._checks_every_call and (self.is_trusted or self._has_passed(shapes)):
            return self._compiled.kernel(*arguments, **parameters)
        returned = self._compared(arguments[:outputs], arguments[outputs:], parameters)
        self._being_checked.add(shapes)
        return returned

    def _key(self, shapes: _Shapes) -> str | None:
        return self._pass_key and hashlib.sha256(f"{self._pass_key}{shapes}".encode()).hexdigest()

    def _has_passed(self, shapes: _Shapes) -> bool:
        if shapes not in self._passed and (key := self._key(shapes)):
            self._passed |= set() if cache.read_entry(key) is None else {shapes}
        return shapes in self._passed

    def _compared(
        self, out: Sequence[Any], inputs: Sequence[DeviceArray], parameters: Mapping[str, Any]
    ) -> object:
        operation = self._operation
        self._backend.synchronize()
        data = Inputs(tuple(map(self._downloaded, inputs)), parameters)
        # A measured tolerance costs a dozen calls, and most results pass without it.
        strict = replace(operation, has_measured_tolerance=False, chain_expectations=None)
        with reference_errors(operation):
            problem = solve(strict, "your data", data)
        returned = self._compiled.kernel(*out, *inputs, **parameters)
        with implementation_errors(self._implementation):
            results = self._results(problem.signature, returned, out, inputs)
            if (
                operation.has_measured_tolerance or operation.chain_expectations
            ) and not problem.accepts(results):
                problem = solve(operation, "your data", data)
            if mismatch := problem.mismatch(results):
                raise wrong_values_error(problem, mismatch, results)
        return returned

    def _results(
        self,
        form: CallSignature,
        returned: object,
        out: Sequence[Any],
        inputs: Sequence[DeviceArray],
    ) -> list[Array]:
        """On the host, as the reference has them."""
        backend = self._backend
        if self._compiled.returns:
            arrays = checked_returns(backend, form, returned, inputs)
        else:
            arrays = [*out[0]] if out and isinstance(out[0], tuple) else [*out]
        if backend.has_mutable_arrays:
            arrays += [inputs[place] for place in form.updated_indices]
        backend.synchronize()
        results = [*map(self._downloaded, arrays)]
        if form.returns_scalars and self._compiled.packs_scalars:
            results = [np.asarray(number) for number in results[0]]
        pairs = zip(results, form.results, strict=True)
        return [result.reshape(spec.shape) for result, spec in pairs]

    def _downloaded(self, array: DeviceArray) -> Array:
        if isinstance(array, np.ndarray | np.generic):
            return np.array(array, order="C")
        shape, _, dtype = self._backend.arrays.layout_of(array)
        self._backend.download(copy := np.empty(shape, dtype), array)
        return copy


@contextmanager
def checking_result(
    kernels: Sequence[CheckedKernel], on_host: Sequence[HostInput] = ()
) -> Iterator[None]:
    """Around one result. It is checked again if its inputs are unlike those that have passed."""
    is_at_risk = any(kernel.may_flush for kernel in kernels)
    has_any = is_at_risk and any(has_subnormals(np.asarray(array)) for array in on_host)
    routes = [kernel for kernel in kernels if kernel.is_route]
    ranges = [range_of(np.asarray(array)) for array in on_host] if routes else []
    shapes = tuple(array.shape for array in on_host)
    with ExitStack() as stack:
        for kernel in kernels:
            passed = kernel.ranges.get(shapes, ranges)
            is_beyond = kernel.is_route and not all(map(ValueRange.covers, passed, ranges))
            stack.enter_context(kernel.checking(is_beyond or (has_any and kernel.may_flush)))
        yield
    for kernel in routes:
        kernel.ranges[shapes] = [*map(ValueRange.joined, kernel.ranges.get(shapes, ranges), ranges)]
