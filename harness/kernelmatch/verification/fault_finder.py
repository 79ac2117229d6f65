"""Finds the cause of a wrong result, by calling the kernel again under other conditions."""

import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NoReturn

import numpy as np

from kernelmatch.backends.base import Backend
from kernelmatch.core.arrays import Array
from kernelmatch.verification.buffers import CompiledKernel
from kernelmatch.verification.checked_call import POISONS, ZEROS, Poison, checked_call, poison_byte
from kernelmatch.verification.compare import Mismatch, differing_bits, identical, mismatch_at
from kernelmatch.verification.diagnosis import (
    WrongResultError,
    describe_location,
    wrong_values_error,
)
from kernelmatch.verification.guarded_buffers import GuardedBuffers
from kernelmatch.verification.problem import Problem
from kernelmatch.verification.races import (
    INTERMITTENT,
    WRONG_AFTER_MANY_CALLS,
)

_HIDDEN_WORK_TRIES = 20
_HIDDEN_WORK = "work left on another stream or thread, where the clock misses it"
_HIDDEN_WORK_ADVICE = (
    "Use the default stream or device.queue, or make another wait for it before starting and be "
    "waited for after; join threads before returning"
)
RETURNS_ADVICE = "If it returns its result, declare it with @km.implementation(..., returns=True)"

Results = Sequence[Array]


class FaultFinder:
    """Tells apart late work, stale state, missing writes and wrong values, for one kernel."""

    def __init__(
        self,
        backend: Backend,
        compiled: CompiledKernel,
        on_step: Callable[[str], object],
        grace_seconds: float,
    ) -> None:
        """Make it before the kernel's first call, so that it can tell the kernel's threads."""
        self._backend = backend
        self._compiled = compiled
        self._on_step = on_step
        self._grace_seconds = grace_seconds
        self._threads_at_start = set(threading.enumerate())
        self._last_returned: object = None
        self.passed_probe: Problem | None = None
        """A probe that the kernel has passed. If it fails that now, it keeps state."""

    def raise_named_fault(
        self, buffers: GuardedBuffers, mismatch: Mismatch, got: Results, after_many_calls: bool
    ) -> NoReturn:
        """Raise WrongResultError for the first cause that explains the mismatch."""
        got = _copies(got)  # The calls below overwrite the originals.
        self.raise_if_hidden_work(buffers, mismatch, got)
        if after_many_calls or self._fails_passed_probe():
            raise WrongResultError(WRONG_AFTER_MANY_CALLS, buffers.problem, mismatch, got)
        if mismatch.result_index >= len(buffers.signature.outputs):
            self._raise_if_not_updated(buffers, mismatch, got)
        elif not self._compiled.returns:
            self._raise_if_accumulated(buffers)
            self._raise_if_unwritten(buffers, mismatch.result_index)
        raise wrong_values_error(buffers.problem, mismatch, got)

    def _fails_passed_probe(self) -> bool:
        with suppress(Exception):  # An error here must not replace the fault that is being named.
            if (probe := self.passed_probe) is not None:
                got = self._call(GuardedBuffers(self._backend, probe), POISONS[0])
                return not probe.accepts(got)
        return False

    def _wait_for_background_work(self) -> None:
        time.sleep(self._grace_seconds)
        for thread in set(threading.enumerate()) - self._threads_at_start:
            if not (thread.daemon or thread.name.startswith("ThreadPoolExecutor")):
                thread.join(10 * self._grace_seconds)

    def raise_if_hidden_work(
        self, buffers: GuardedBuffers, mismatch: Mismatch, got: Results
    ) -> None:
        """Raise if the result is right whenever it is given time, but not when the clock stops."""
        problem = buffers.problem
        self._wait_for_background_work()
        for poison in POISONS:
            self._call(buffers, poison)
            self._wait_for_background_work()
            if not problem.accepts(buffers.read(buffers.bind_problem(self._compiled))):
                return
        for _ in range(_HIDDEN_WORK_TRIES):
            if not problem.accepts(self._call(buffers, POISONS[1], block_stream=True)):
                raise WrongResultError(_HIDDEN_WORK, problem, mismatch, got, _HIDDEN_WORK_ADVICE)
        raise WrongResultError(INTERMITTENT, problem, mismatch, got)

    def _raise_if_not_updated(
        self, buffers: GuardedBuffers, mismatch: Mismatch, got: Results
    ) -> None:
        signature = buffers.signature
        index = signature.updated_indices[mismatch.result_index - len(signature.outputs)]
        if identical(got[mismatch.result_index], buffers.problem.arrays[index]):
            fault = f"left {signature.inputs[index].name} unchanged"
            advice = "Return its new values"
            if self._backend.has_mutable_arrays:
                advice = "Write into it, as `y[...] = ` and `y += ` do and `y = ` does not"
            raise WrongResultError(fault, buffers.problem, mismatch, got, advice)

    def _raise_if_accumulated(self, buffers: GuardedBuffers) -> None:
        """Raise if the kernel is right on zeroed outputs, but wrong when it is called again."""
        problem = buffers.problem
        if problem.accepts(self._call(buffers, ZEROS)):
            got = _copies(self._call(buffers, poison=None))
            if mismatch := problem.mismatch(got):
                fault, advice = "output accumulated from call to call", "Clear it in each call"
                raise WrongResultError(fault, problem, mismatch, got, advice)

    def _raise_if_unwritten(self, buffers: GuardedBuffers, index: int) -> None:
        """Raise if some elements of this output still hold the poison, whichever one is used."""
        problem = buffers.problem
        unwritten = np.ones(buffers.signature.outputs[index].shape, bool)
        for poison in POISONS:
            got = _copies(self._call(buffers, poison))
            output = got[index]
            poisoned = np.full(output.nbytes, poison_byte(poison, output.dtype), np.uint8)
            unwritten &= ~differing_bits(output, poisoned.view(output.dtype).reshape(output.shape))
        if not unwritten.any():
            return
        mismatch = mismatch_at(output, problem.expectations[index], np.flatnonzero(unwritten))
        fault, advice = f"output left unwritten{describe_location(unwritten)}", ""
        if unwritten.all() and self._returned_a_result(buffers):
            fault, advice = "returned its result and left `out` unwritten", RETURNS_ADVICE
        raise WrongResultError(fault, problem, replace(mismatch, result_index=index), got, advice)

    def _returned_a_result(self, buffers: GuardedBuffers) -> bool:
        """An output that is handed back, as by `np.add(x, y, out=out[0])`, does not count."""
        value, backend = self._last_returned, self._backend
        if backend.arrays.is_array(value):
            outputs = buffers.bind_problem(self._compiled).outputs
            return not any(backend.arrays.starts_in(value, output) for output in outputs)
        return isinstance(value, tuple | np.ndarray | np.generic | int | float | complex)

    def _call(
        self, buffers: GuardedBuffers, poison: Poison | None, block_stream: bool = False
    ) -> Results:
        self._on_step(f"checking {buffers.problem.label}")
        got, self._last_returned = checked_call(buffers, self._compiled, poison, block_stream)
        return got


def _copies(results: Results) -> Results:
    return [result.copy() for result in results]
