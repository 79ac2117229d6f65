"""The one verifier, for every backend."""

import threading
import time
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from kernelmatch.backends.base import Backend
from kernelmatch.base.arrays import Array
from kernelmatch.bench.faults import (
    WrongResultError,
    locate,
    name_wrong_values,
    require_intact,
)
from kernelmatch.bench.rig import Rig
from kernelmatch.model.definitions import Kernel, Operation, require_arguments
from kernelmatch.operations.compare import (
    Mismatch,
    describe_elements,
    differing_bits,
    find_mismatch,
)
from kernelmatch.operations.probes import Probes, probes_for, refuse_vacuous_tolerance
from kernelmatch.operations.problem import Problem

__all__ = ["Verifier", "WrongResultError", "screen"]

_HOLD_SECONDS = 2e-3
_GRACE_SECONDS = 0.25
_RACE_TRIES = 20
_MANY_CALLS = 1024
_MANY_CALLS_SECONDS = 0.5
_UNSEEN_WORK = "work left on another stream or thread, where the clock misses it"
_UNSEEN_ADVICE = (
    "Use the default stream or device.queue, or make another wait for it before starting and be "
    "waited for after; join threads before returning"
)


def screen(
    backend: Backend,
    operation: Operation,
    kernel: Kernel,
    settings: Mapping[str, Any] | None = None,
) -> None:
    """Raise WrongResultError unless the kernel is right on all of the operation's probes."""
    probes = probes_for(operation, settings)
    refuse_vacuous_tolerance(operation, probes.ordinary)
    with warnings.catch_warnings():
        backend.allow_small_inputs()
        Verifier(backend, kernel).screen(probes)


class Verifier:
    """Checks one kernel. Each method returns if it is right, and raises WrongResultError if not."""

    def __init__(
        self, backend: Backend, kernel: Kernel, on_step: Callable[[str], object] = lambda _: None
    ) -> None:
        self._backend, self._kernel, self._on_step = backend, kernel, on_step
        self._passed_before: Problem | None = None
        self._threads_before = set(threading.enumerate())

    def screen(self, probes: Probes) -> None:
        names, parameters = ["out", *probes.ordinary.names], probes.ordinary.parameters
        what, form = "what an implementation returns", f"({', '.join([*names, *parameters])})"
        require_arguments(self._kernel, what, form, *names, **parameters)
        rig = Rig(self._backend, probes.ordinary)
        self.check(rig, probes.refilled)
        for variation in probes.variations:
            self._result(rig, poison=None)
            self._require_fresh(rig, variation)
            rig.load(probes.ordinary)
        self._passed_before = probes.ordinary
        for problem in (*probes.shapes, *probes.edge_cases):
            self.check(Rig(self._backend, problem))
        small = Rig(self._backend, probes.shapes[0]) if probes.shapes else rig
        self._call_many_times(small)
        self.recheck(small)
        self.check(rig, probes.refilled)

    def check(self, rig: Rig, refill: Problem | None = None) -> None:
        """Call on a poisoned output, then again on another poison and behind a busy device."""
        first_poison, second_poison = _poisons(rig)
        self._judge(rig, self._result(rig, first_poison))
        if refill is not None:
            original = rig.problem
            self._judge(rig, self._require_fresh(rig, refill))
            rig.load(original)
        self._judge(rig, self._result(rig, second_poison, held=True))

    def judge_last_call(self, rig: Rig) -> None:
        """Of many. This kernel must be the one that ran last."""
        self._on_step(f"checking {rig.problem.label} after many calls")
        self._judge(rig, rig.read_output(), late=True)

    def recheck(self, rig: Rig) -> None:
        """After many calls, one more on a poisoned output."""
        self._judge(rig, self._result(rig, _poisons(rig)[1]), late=True)

    def _result(self, rig: Rig, poison: int | None, held: bool = False) -> Array:
        """The output of one call. The next call overwrites the returned array."""
        self._on_step(f"checking {rig.problem.label}")
        backend = self._backend
        timeline = backend.timeline() if held else None
        if timeline:
            snapshot = backend.block(rig.host_output.nbytes)
            # Work that does not queue behind the hold runs before the poison, which wipes it out.
            timeline.hold(_HOLD_SECONDS)
        if poison is not None:
            backend.fill(rig.output, poison)
        if not timeline:
            backend.wait()
        with np.errstate(all="ignore"):
            rig.call_of(self._kernel)()
        if not timeline:
            return rig.read_output()
        # Queued where the stop event would be, so it holds only what the clock would have seen.
        backend.copy(snapshot, rig.output)
        backend.wait()
        backend.read_bytes(rig.host_output.reshape(-1).view(np.uint8), snapshot, 0)
        return rig.host_output

    def _call_many_times(self, rig: Rig) -> None:
        self._on_step(f"calling many times on {rig.problem.label}")
        call, deadline = rig.call_of(self._kernel), time.monotonic() + _MANY_CALLS_SECONDS
        passed = b""
        for _ in range(_MANY_CALLS):
            with np.errstate(all="ignore"):
                call()
            got = rig.read_output()
            if got.tobytes() != passed:
                passed = got.tobytes()
                self._judge(rig, got, late=True)
            if time.monotonic() > deadline:
                return

    def _require_fresh(self, rig: Rig, refill: Problem) -> Array:
        """Load new values and call. Returns the result, unless it is the old values' answer."""
        original = rig.problem
        rig.load(refill)
        got = self._result(rig, poison=None).copy()
        mismatch = find_mismatch(got, refill.expectation)
        if mismatch and not find_mismatch(got, original.expectation):
            self._require_seen_work(rig, mismatch, got)
            fault = "a result cached from an earlier call, after new values in the same buffers"
            raise WrongResultError(fault, refill, mismatch, got)
        return got

    def _judge(self, rig: Rig, got: Array, late: bool = False) -> None:
        mismatch = find_mismatch(got, rig.problem.expectation)
        require_intact(rig)
        if mismatch is None:
            return
        got = got.copy()
        self._require_seen_work(rig, mismatch, got)
        if late or self._has_gone_wrong():
            fault = "right at first but wrong after many calls"
            raise WrongResultError(fault, rig.problem, mismatch, got)
        self._require_overwriting(rig)
        raise WrongResultError(name_wrong_values(mismatch), rig.problem, mismatch, got)

    # The rest runs only after a failure, to find its name.

    def _is_right(self, rig: Rig, poison: int | None) -> bool:
        return find_mismatch(self._result(rig, poison), rig.problem.expectation) is None

    def _has_gone_wrong(self) -> bool:
        with suppress(Exception):  # A failure here must not replace the one being named.
            if self._passed_before is not None:
                rig = Rig(self._backend, self._passed_before)
                return not self._is_right(rig, _poisons(rig)[0])
        return False

    def _settle(self) -> None:
        time.sleep(_GRACE_SECONDS)
        for thread in set(threading.enumerate()) - self._threads_before:
            if not thread.name.startswith("ThreadPoolExecutor"):
                thread.join(10 * _GRACE_SECONDS * (not thread.daemon))

    def _require_seen_work(self, rig: Rig, mismatch: Mismatch, got: Array) -> None:
        """Raise if the result is right whenever it is given time, but not when the clock stops."""
        self._settle()
        for poison in _poisons(rig):
            self._result(rig, poison)
            self._settle()
            if find_mismatch(rig.read_output(), rig.problem.expectation):
                return
        for _ in range(_RACE_TRIES):
            early = self._result(rig, _poisons(rig)[1], held=True)
            if find_mismatch(early, rig.problem.expectation):
                raise WrongResultError(_UNSEEN_WORK, rig.problem, mismatch, got, _UNSEEN_ADVICE)
        fault = "right on some calls and wrong on others, as with a race, a cache or another thread"
        raise WrongResultError(fault, rig.problem, mismatch, got)

    def _require_overwriting(self, rig: Rig) -> None:
        """Raise if the result depends on what the output held before."""
        problem = rig.problem
        if self._is_right(rig, poison=0):
            again = self._result(rig, poison=None)
            if mismatch := find_mismatch(again, problem.expectation):
                fault, advice = "output accumulated from call to call", "Clear it in each call"
                raise WrongResultError(fault, problem, mismatch, again.copy(), advice)
        untouched = np.ones(rig.host_output.shape, bool)
        for poison in _poisons(rig):
            got = self._result(rig, poison).copy()
            poisoned = np.full(got.nbytes, poison, np.uint8).view(got.dtype).reshape(got.shape)
            untouched &= ~differing_bits(got, poisoned)
        if untouched.any():
            mismatch = describe_elements(got, problem.expectation, np.flatnonzero(untouched))
            fault = f"output left unwritten{locate(untouched)}"
            raise WrongResultError(fault, problem, mismatch, got)


def _poisons(rig: Rig) -> tuple[int, int]:
    """Two byte patterns, since any one of them is the right answer to something."""
    return (1, 0) if rig.host_output.dtype.kind == "b" else (0xFF, 0x7E)
