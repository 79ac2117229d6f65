"""The one verifier, for every backend."""

import threading
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from kernelmatch.backends.base import Backend
from kernelmatch.core.arrays import Array
from kernelmatch.core.decorators import require_callable_with
from kernelmatch.core.definitions import Kernel, Operation
from kernelmatch.core.errors import KernelmatchError, Unsupported
from kernelmatch.core.text import join_names
from kernelmatch.core.units import format_size
from kernelmatch.verification.buffers import CompiledKernel
from kernelmatch.verification.checked_call import POISONS, ZEROS, Poison, checked_call, poison_byte
from kernelmatch.verification.compare import Mismatch, describe_elements, differing_bits, identical
from kernelmatch.verification.diagnosis import (
    WrongResultError,
    describe_location,
    require_no_stray_writes,
    wrong_values_error,
)
from kernelmatch.verification.guarded_buffers import GuardedBuffers
from kernelmatch.verification.loose_tolerance import refuse_loose_tolerance
from kernelmatch.verification.probes import Probes, probes_for
from kernelmatch.verification.problem import Problem
from kernelmatch.verification.races import INTERMITTENT, WORN_OUT, CallCost, require_repeatable

__all__ = ["Verifier", "WrongResultError", "spot_check", "verify_probes"]

_GRACE_SECONDS = 0.25
_RACE_TRIES = 20
_MANY_CALLS = 1024
_MANY_CALLS_SECONDS = 0.5
_UNSEEN_WORK = "work left on another stream or thread, where the clock misses it"
_UNSEEN_ADVICE = (
    "Use the default stream or device.queue, or make another wait for it before starting and be "
    "waited for after; join threads before returning"
)
_RETURNS_ADVICE = "If it returns its result, declare it with @km.implementation(..., returns=True)"

Results = Sequence[Array]


def spot_check(backend: Backend, operation: Operation, compiled: CompiledKernel) -> Probes:
    """One call on the ordinary probe, for a kernel that has passed `screen` before."""
    with warnings.catch_warnings():
        backend.settings.silence_small_input_warnings()
        return Verifier(backend, compiled).verify_ordinary_probe(probes_for(operation), once=True)[
            0
        ]


def verify_probes(
    backend: Backend,
    operation: Operation,
    kernel: Kernel | CompiledKernel,
    settings: Mapping[str, Any] | None = None,
) -> Probes:
    """Raise WrongResultError unless the kernel is right on the operation's probes."""
    probes = probes_for(operation, settings)
    probes.require_valid_edge_cases()
    refuse_loose_tolerance(operation, probes.ordinary)
    with warnings.catch_warnings():
        backend.settings.silence_small_input_warnings()
        return Verifier(backend, kernel).verify_probes(probes)


class Verifier:
    """Checks one kernel. Each method returns if it is right, and raises WrongResultError if not."""

    def __init__(
        self,
        backend: Backend,
        kernel: Kernel | CompiledKernel,
        on_step: Callable[[str], object] = lambda _: None,
    ) -> None:
        self._backend, self._on_step = backend, on_step
        self._compiled = kernel if isinstance(kernel, CompiledKernel) else CompiledKernel(kernel)
        self._passed_before: Problem | None = None
        self._threads_before = set(threading.enumerate())
        self._returned: object = None
        self._cost = CallCost()

    def verify_probes(self, probes: Probes) -> Probes:
        """Returns those that it used."""
        probes, rig = self.verify_ordinary_probe(probes)
        for variation in probes.variations:
            with suppress(Unsupported):
                self._result(rig, poison=None)
                self._require_fresh(rig, variation)
            rig.set_problem(probes.ordinary)
        self._passed_before, small = probes.ordinary, rig
        with self._backend.settings.probing():
            for problem in (*probes.awkward_shapes, *probes.edge_cases):
                with suppress(Unsupported):
                    self.check(other := GuardedBuffers(self._backend, problem))
                    if small is rig and any(problem is p for p in probes.awkward_shapes):
                        small = other
            self._call_many_times(small)
            self.recheck(small)
        self.check(rig, probes.refill)
        return probes

    def verify_ordinary_probe(
        self, probes: Probes, once: bool = False
    ) -> tuple[Probes, GuardedBuffers]:
        """On the first ordinary probe that the kernel supports."""
        self._require_signature(probes.ordinary)
        declined: list[str] = []
        while True:
            try:
                rig = GuardedBuffers(self._backend, probes.ordinary)
                self.check_once(rig) if once else self.check(rig, probes.refill)
                return probes, rig
            except Unsupported as why:
                declined.append(format_size(probes.ordinary_size))
                if probes.fallback is None:
                    tried = f"it declines each of the probes {join_names(declined, 9)}"
                    raise Unsupported(why.cause, f"{tried}, so it cannot be verified") from None
                probes = probes.fallback

    def verify_probes_briefly(self, probes: Probes) -> None:
        """As `screen`, for one of many configurations: one call on each further probe."""
        probes, _ = self.verify_ordinary_probe(probes)
        with self._backend.settings.probing():
            for problem in (*probes.awkward_shapes, *probes.edge_cases):
                with suppress(Unsupported):
                    self.check_once(GuardedBuffers(self._backend, problem))

    def verify_parameters(self, probes: Probes) -> list[str]:
        """Raise if it ignores one. The values are our own guesses, so other trouble is a note."""
        first, notes = probes.ordinary, []
        for name, other in probes.changed_parameters.items():
            if other is None:
                continue
            try:
                got = self._result(GuardedBuffers(self._backend, other), POISONS[0])
            except Unsupported:
                continue
            except Exception as error:
                notes.append(f"fails on {other.label} ({type(error).__name__})")
                continue
            if mismatch := other.mismatch(got):
                if other.signature == first.signature and first.accepts(got):
                    advice = "Use it, or raise km.Unsupported for values that the kernel lacks"
                    raise WrongResultError(f"ignores {name}", other, mismatch, got, advice)
                notes.append(f"is wrong on {other.label}")
        return notes

    def check_once(self, rig: GuardedBuffers) -> None:
        self._judge_if_new(rig, self._result(rig, POISONS[0], if_new=True))

    def check(self, rig: GuardedBuffers, refill: Problem | None = None) -> Results:
        """Call on poisoned outputs, then again on another poison and behind a busy device."""
        self.check_once(rig)
        if refill is not None:
            original = rig.problem
            with suppress(Unsupported):
                self._judge(rig, self._require_fresh(rig, refill))
            rig.set_problem(original)
        self._judge(rig, got := self._result(rig, POISONS[1], held=True))
        return got

    def check_many_calls(self, rig: GuardedBuffers, passed: Results) -> None:
        """Straight after `check`, with its results. A race may need the full size to show."""
        require_repeatable(rig, self._compiled, passed, self._cost, self._on_step)

    def check_last_call(self, rig: GuardedBuffers) -> None:
        """Of many. This kernel must be the one that ran last."""
        self._on_step(f"checking {rig.problem.label} after many calls")
        call = rig.bind_problem(self._compiled)
        self._judge_if_new(
            rig, [] if rig.matches_verified_results(call) else rig.read(call), late=True
        )

    def recheck(self, rig: GuardedBuffers) -> None:
        """After many calls, one more on poisoned outputs."""
        self._judge_if_new(rig, self._result(rig, POISONS[1], if_new=True), late=True)

    def _require_signature(self, problem: Problem) -> None:
        names, parameters = [each.name for each in problem.signature.inputs], problem.parameters
        returns, has_outputs = self._compiled.returns, bool(problem.signature.outputs)

        def require(arrays: list[str]) -> None:
            what, form = "what an implementation returns", f"({', '.join([*arrays, *parameters])})"
            require_callable_with(self._compiled.kernel, what, form, *arrays, **parameters)

        wanted, other = (["out", *names], names)[:: 1 if has_outputs and not returns else -1]
        try:
            require(wanted)
        except KernelmatchError as error:
            with suppress(KernelmatchError):
                require(other)
                takes_none = "returns=True" if has_outputs else "a reference that returns nothing"
                advice = _RETURNS_ADVICE if other is names else f"With {takes_none}, it gets no out"
                error = KernelmatchError(f"{error}. {advice}")
            raise error from None

    def _result(
        self, rig: GuardedBuffers, poison: Poison | None, held: bool = False, if_new: bool = False
    ) -> Results:
        """Of one call. The next call overwrites them."""
        self._on_step(f"checking {rig.problem.label}")
        with self._cost:
            got, self._returned = checked_call(rig, self._compiled, poison, held, if_new)
        return got

    def _call_many_times(self, rig: GuardedBuffers) -> None:
        deadline, passed = time.monotonic() + _MANY_CALLS_SECONDS, b""
        for _ in range(_MANY_CALLS):
            got = self._result(rig, poison=None)
            if (now := b"".join(each.tobytes() for each in got)) != passed:
                passed = now
                self._judge(rig, got, late=True)
            if time.monotonic() > deadline:
                return

    def _require_fresh(self, rig: GuardedBuffers, refill: Problem) -> Results:
        """Load new values and call. Returns the results, unless one is the old values' answer."""
        original = rig.problem
        rig.set_problem(refill)
        got = _copies(self._result(rig, poison=None))
        if mismatch := refill.mismatch(got):
            old = original.expectations[mismatch.result]
            if replace(original, expectations=(old,)).accepts([got[mismatch.result]]):
                self._require_seen_work(rig, mismatch, got)
                fault = "a result cached from an earlier call, after new values in the same buffers"
                raise WrongResultError(fault, refill, mismatch, got)
        return got

    def _judge_if_new(self, rig: GuardedBuffers, got: Results, late: bool = False) -> None:
        """There are no results if they are, bit for bit, some that have passed."""
        if not got:
            require_no_stray_writes(rig)
            return
        self._judge(rig, got, late)
        if rig.verified_copies:
            rig.keep_verified_copies(rig.bind_problem(self._compiled))

    def _judge(self, rig: GuardedBuffers, got: Results, late: bool = False) -> None:
        mismatch = rig.problem.mismatch(got)
        require_no_stray_writes(rig)
        if mismatch is None:
            return
        got = _copies(got)
        self._require_seen_work(rig, mismatch, got)
        if late or self._has_gone_wrong():
            raise WrongResultError(WORN_OUT, rig.problem, mismatch, got)
        if mismatch.result >= len(rig.signature.outputs):
            self._require_updating(rig, mismatch, got)
        elif not self._compiled.returns:
            self._require_overwriting(rig, mismatch.result)
        raise wrong_values_error(rig.problem, mismatch, got)

    # The rest runs only after a failure, to find its name.

    def _has_gone_wrong(self) -> bool:
        with suppress(Exception):  # A failure here must not replace the one being named.
            if (before := self._passed_before) is not None:
                return not before.accepts(
                    self._result(GuardedBuffers(self._backend, before), POISONS[0])
                )
        return False

    def _settle(self) -> None:
        time.sleep(_GRACE_SECONDS)
        for thread in set(threading.enumerate()) - self._threads_before:
            if not thread.name.startswith("ThreadPoolExecutor"):
                thread.join(10 * _GRACE_SECONDS * (not thread.daemon))

    def _require_seen_work(self, rig: GuardedBuffers, mismatch: Mismatch, got: Results) -> None:
        """Raise if the result is right whenever it is given time, but not when the clock stops."""
        self._settle()
        for poison in POISONS:
            self._result(rig, poison)
            self._settle()
            if not rig.problem.accepts(rig.read(rig.bind_problem(self._compiled))):
                return
        for _ in range(_RACE_TRIES):
            if not rig.problem.accepts(self._result(rig, POISONS[1], held=True)):
                raise WrongResultError(_UNSEEN_WORK, rig.problem, mismatch, got, _UNSEEN_ADVICE)
        raise WrongResultError(INTERMITTENT, rig.problem, mismatch, got)

    def _require_updating(self, rig: GuardedBuffers, mismatch: Mismatch, got: Results) -> None:
        place = rig.signature.updated_indices[mismatch.result - len(rig.signature.outputs)]
        if identical(got[mismatch.result], rig.problem.arrays[place]):
            fault = f"left {rig.signature.inputs[place].name} unchanged"
            advice = "Write into it, as `y[...] = ` and `y += ` do and `y = ` does not"
            advice = advice if self._backend.has_mutable_arrays else "Return its new values"
            raise WrongResultError(fault, rig.problem, mismatch, got, advice)

    def _require_overwriting(self, rig: GuardedBuffers, place: int) -> None:
        """Raise if a result depends on what its output held before."""
        problem = rig.problem
        if problem.accepts(self._result(rig, ZEROS)):
            again = _copies(self._result(rig, poison=None))
            if mismatch := problem.mismatch(again):
                fault, advice = "output accumulated from call to call", "Clear it in each call"
                raise WrongResultError(fault, problem, mismatch, again, advice)
        untouched = np.ones(rig.signature.outputs[place].shape, bool)
        for poison in POISONS:
            got = _copies(self._result(rig, poison))
            own = got[place]
            poisoned = np.full(own.nbytes, poison_byte(poison, own.dtype), np.uint8).view(own.dtype)
            untouched &= ~differing_bits(own, poisoned.reshape(own.shape))
        if untouched.any():
            found = describe_elements(own, problem.expectations[place], np.flatnonzero(untouched))
            fault, advice = f"output left unwritten{describe_location(untouched)}", ""
            if untouched.all() and self._returned_a_result(rig):
                fault, advice = "returned its result and left `out` unwritten", _RETURNS_ADVICE
            raise WrongResultError(fault, problem, replace(found, result=place), got, advice)

    def _returned_a_result(self, rig: GuardedBuffers) -> bool:
        """Not an output that it hands back, as `np.add(x, y, out=out[0])` does."""
        value, backend = self._returned, self._backend
        if backend.arrays.is_array(value):
            outputs = rig.bind_problem(self._compiled).outputs
            return not any(backend.arrays.starts_in(value, each) for each in outputs)
        return isinstance(value, tuple | np.ndarray | np.generic | int | float | complex)


def _copies(results: Results) -> Results:
    return [each.copy() for each in results]
