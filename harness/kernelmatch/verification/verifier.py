"""Checks a kernel of any backend against the reference, on probes and on real data."""

import time
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from kernelmatch.backends.base import Backend
from kernelmatch.core.arrays import Array
from kernelmatch.core.decorators import require_callable_with
from kernelmatch.core.definitions import Kernel, Operation
from kernelmatch.core.errors import KernelmatchError, Unsupported
from kernelmatch.core.text import join_names
from kernelmatch.core.units import format_size
from kernelmatch.verification.buffers import CompiledKernel
from kernelmatch.verification.checked_call import POISONS, Caller, Poison, checked_call
from kernelmatch.verification.diagnosis import (
    WrongResultError,
    require_no_stray_writes,
)
from kernelmatch.verification.fault_finder import RETURNS_ADVICE, FaultFinder
from kernelmatch.verification.guarded_buffers import GuardedBuffers
from kernelmatch.verification.loose_tolerance import refuse_loose_tolerance
from kernelmatch.verification.probes import Probes, probes_for
from kernelmatch.verification.problem import MAX_UNCHECKED_SHARE, Problem, UndecidedError
from kernelmatch.verification.races import (
    CallCost,
    require_repeatable,
)

__all__ = ["Verifier", "WrongResultError", "spot_check", "verify_probes"]

_GRACE_SECONDS = 0.25
"""After a wrong result, work on another thread or stream gets this long to finish."""
_MANY_CALLS = 1024
_MANY_CALLS_SECONDS = 0.5

Results = Sequence[Array]


def verify_probes(
    backend: Backend, operation: Operation, kernel: Kernel | CompiledKernel
) -> Probes:
    """Raise WrongResultError unless the kernel is right on the operation's probes."""
    probes = probes_for(operation)
    probes.require_valid_edge_cases()
    refuse_loose_tolerance(operation, probes.ordinary)
    with warnings.catch_warnings():
        backend.settings.silence_small_input_warnings()
        return Verifier(backend, kernel).verify_probes(probes)


def spot_check(backend: Backend, operation: Operation, compiled: CompiledKernel) -> Probes:
    """Check one call on the ordinary probe, for a kernel that has passed all probes before."""
    with warnings.catch_warnings():
        backend.settings.silence_small_input_warnings()
        verifier = Verifier(backend, compiled)
        probes, _ = verifier.verify_ordinary_probe(probes_for(operation), once=True)
        return probes


class Verifier:
    """Checks one kernel. Each method returns if it is right, and raises WrongResultError if not."""

    def __init__(
        self,
        backend: Backend,
        kernel: Kernel | CompiledKernel,
        on_step: Callable[[str], object] = lambda _: None,
    ) -> None:
        self._backend = backend
        self._compiled = kernel if isinstance(kernel, CompiledKernel) else CompiledKernel(kernel)
        self._on_step = on_step
        self._faults = FaultFinder(backend, self._compiled, on_step, _GRACE_SECONDS)
        self._cost = CallCost()

    def verify_probes(self, probes: Probes) -> Probes:
        """Check every probe. Return `probes`, or their fallback if the kernel needed that."""
        probes, ordinary = self.verify_ordinary_probe(probes)
        for variation in probes.variations:
            with suppress(Unsupported):
                self._call(ordinary, poison=None)
                self._call_with_new_values(ordinary, variation)
            ordinary.set_problem(probes.ordinary)
        self._faults.passed_probe = probes.ordinary
        small = None
        with self._backend.settings.probing():
            for problem in probes.awkward_shapes:
                buffers = self._check_if_supported(problem)
                small = small or buffers
            for problem in (*probes.edge_cases, *self._step_probes(probes)):
                self._check_if_supported(problem)
            self._call_many_times(small or ordinary)
            self.recheck(small or ordinary)
        self.check(ordinary, probes.refill)
        return probes

    def verify_probes_briefly(self, probes: Probes) -> None:
        """Check the ordinary probe and one call on each other, as suits a tuning search."""
        probes, _ = self.verify_ordinary_probe(probes)
        with self._backend.settings.probing():
            for problem in (*probes.awkward_shapes, *probes.edge_cases, *self._step_probes(probes)):
                with suppress(Unsupported):
                    self.check_once(GuardedBuffers(self._backend, problem))

    def verify_ordinary_probe(
        self, probes: Probes, once: bool = False
    ) -> tuple[Probes, GuardedBuffers]:
        """Check the first ordinary probe that the kernel supports, and return it in its buffers."""
        _require_kernel_arguments(self._compiled, probes.ordinary)
        declined: list[str] = []
        while True:
            try:
                buffers = GuardedBuffers(self._backend, probes.ordinary)
                if once:
                    self.check_once(buffers)
                else:
                    self.check(buffers, probes.refill)
                return probes, buffers
            except UndecidedError:
                # Tiling may have made a matrix singular, which the user's own is not.
                if probes.like_examples is None:
                    raise
                probes = probes.like_examples
            except Unsupported as error:
                declined.append(format_size(probes.ordinary_size))
                if probes.fallback is None:
                    tried = f"it declines each of the probes {join_names(declined, 9)}"
                    raise Unsupported(error.cause, f"{tried}, so it cannot be verified") from None
                probes = probes.fallback

    def verify_parameters(self, probes: Probes) -> list[str]:
        """Raise if the kernel ignores a parameter, and return notes on any other trouble.

        The changed values are our own guesses, so failing on them does not make a kernel wrong.
        """
        notes = []
        for name, change in probes.changed_parameters.items():
            if change is None:
                continue
            ordinary, changed = change
            try:
                got = self._call(GuardedBuffers(self._backend, changed), POISONS[0])
            except Unsupported:
                continue
            except Exception as error:
                notes.append(f"fails on {changed.label} ({type(error).__name__})")
                continue
            if mismatch := changed.mismatch(got):
                if changed.signature == ordinary.signature and ordinary.accepts(got):
                    advice = "Use it, or raise km.Unsupported for values that the kernel lacks"
                    raise WrongResultError(f"ignores {name}", changed, mismatch, got, advice)
                notes.append(f"is wrong on {changed.label}")
        return notes

    def time_unjudged_call(self, buffers: GuardedBuffers) -> float:
        """Return the seconds of a call, which must leave the buffers fit for other kernels."""
        self._on_step(f"making a trial call on {buffers.problem.label}")
        with self._cost:
            checked_call(buffers, self._compiled, POISONS[0])
        require_no_stray_writes(buffers)
        return self._cost.last_seconds

    def check_once(self, buffers: GuardedBuffers) -> None:
        """Check one call on poisoned outputs."""
        self._judge_if_new(buffers, self._call(buffers, POISONS[0], skip_verified=True))

    def check(self, buffers: GuardedBuffers, refill: Problem | None = None) -> Results:
        """Check a call, one on the refill's values, and one behind a blocked stream."""
        self.check_once(buffers)
        if refill is not None:
            original = buffers.problem
            with suppress(Unsupported):
                self._judge(buffers, self._call_with_new_values(buffers, refill))
            buffers.set_problem(original)
        got = self._call(buffers, POISONS[1], block_stream=True)
        self._judge(buffers, got)
        return got

    def check_only_call(self, buffers: GuardedBuffers, caller: Caller) -> Results:
        """Check one call on poisoned outputs, which `caller` makes, for code too slow for more."""
        self._on_step(f"checking {buffers.problem.label}")
        got, _ = checked_call(buffers, self._compiled, POISONS[1], caller=caller)
        self._judge(buffers, got)
        return got

    def check_related(self, buffers: GuardedBuffers, related: Sequence[Problem]) -> None:
        """Check one call on each of the shorter and smaller problems that go with a workload.

        The shorter ones use its buffers, which exposes a step count that was cached with those.
        """
        full = buffers.problem
        # A race would go unseen at the full count, where almost any value passes.
        needs_many_calls = full.unchecked_share > MAX_UNCHECKED_SHARE
        for problem in related:
            with suppress(Unsupported):
                if problem.signature != full.signature:
                    self.check_once(GuardedBuffers(self._backend, problem))
                    continue
                buffers.set_problem(problem)
                try:
                    got = self._call(buffers, POISONS[0])
                    self._judge(buffers, got)
                    if needs_many_calls:
                        self.check_many_calls(buffers, got)
                        needs_many_calls = False
                finally:
                    buffers.set_problem(full)

    def check_many_calls(self, buffers: GuardedBuffers, passed: Results) -> None:
        """Look for a race. Call this straight after `check`, with the results that it returned."""
        require_repeatable(buffers, self._compiled, passed, self._cost, self._on_step)

    def check_last_call(self, buffers: GuardedBuffers) -> None:
        """Check the results that timing left in the buffers. This kernel must have run last."""
        self._on_step(f"checking {buffers.problem.label} after many calls")
        call = buffers.bind_problem(self._compiled)
        got = [] if buffers.matches_verified_results(call) else buffers.read(call)
        self._judge_if_new(buffers, got, after_many_calls=True)

    def recheck(self, buffers: GuardedBuffers) -> None:
        """Check one more call on poisoned outputs, after many calls have been made."""
        got = self._call(buffers, POISONS[1], skip_verified=True)
        self._judge_if_new(buffers, got, after_many_calls=True)

    def _step_probes(self, probes: Probes) -> list[Problem]:
        """After no steps the reference may hand back an input, which a kernel must not return."""
        return [
            problem
            for problem in probes.other_step_counts
            if not (self._compiled.returns and problem.hands_back_an_input)
        ]

    def _check_if_supported(self, problem: Problem) -> GuardedBuffers | None:
        with suppress(Unsupported):
            buffers = GuardedBuffers(self._backend, problem)
            self.check(buffers)
            return buffers
        return None

    def _call(
        self,
        buffers: GuardedBuffers,
        poison: Poison | None,
        block_stream: bool = False,
        skip_verified: bool = False,
    ) -> Results:
        """Return the results of one call, which the next call overwrites."""
        self._on_step(f"checking {buffers.problem.label}")
        with self._cost:
            got, _ = checked_call(buffers, self._compiled, poison, block_stream, skip_verified)
        return got

    def _call_many_times(self, buffers: GuardedBuffers) -> None:
        deadline, last_bytes = time.monotonic() + _MANY_CALLS_SECONDS, b""
        for _ in range(_MANY_CALLS):
            got = self._call(buffers, poison=None)
            got_bytes = b"".join(result.tobytes() for result in got)
            if got_bytes != last_bytes:
                last_bytes = got_bytes
                self._judge(buffers, got, after_many_calls=True)
            if time.monotonic() > deadline:
                return

    def _call_with_new_values(self, buffers: GuardedBuffers, refill: Problem) -> Results:
        """Return the results on the refill's values, or raise if one is the old values' answer."""
        original = buffers.problem
        buffers.set_problem(refill)
        got = [result.copy() for result in self._call(buffers, poison=None)]
        if mismatch := refill.mismatch(got):
            index = mismatch.result_index
            old_answer = replace(original, expectations=(original.expectations[index],))
            if old_answer.accepts([got[index]]):
                self._faults.raise_if_hidden_work(buffers, mismatch, got)
                fault = "a result cached from an earlier call, after new values in the same buffers"
                raise WrongResultError(fault, refill, mismatch, got)
        return got

    def _judge_if_new(
        self, buffers: GuardedBuffers, got: Results, after_many_calls: bool = False
    ) -> None:
        """`got` is empty if the results have the same bits as some that have passed."""
        if not got:
            require_no_stray_writes(buffers)
            return
        self._judge(buffers, got, after_many_calls)
        if buffers.verified_copies:
            buffers.keep_verified_copies(buffers.bind_problem(self._compiled))

    def _judge(self, buffers: GuardedBuffers, got: Results, after_many_calls: bool = False) -> None:
        mismatch = buffers.problem.mismatch(got)
        require_no_stray_writes(buffers)
        if mismatch:
            buffers.problem.refuse_if_undecided(got)
            self._faults.raise_named_fault(buffers, mismatch, got, after_many_calls)


def _require_kernel_arguments(compiled: CompiledKernel, problem: Problem) -> None:
    """Raise if the kernel cannot take the problem's arguments, with advice if `out` is why."""
    names, parameters = [spec.name for spec in problem.signature.inputs], problem.parameters
    has_outputs = bool(problem.signature.outputs)
    gets_out = has_outputs and not compiled.returns

    def require(with_out: bool) -> None:
        arrays = ["out", *names] if with_out else names
        subject, shown = "what an implementation returns", f"({', '.join([*arrays, *parameters])})"
        require_callable_with(compiled.kernel, subject, shown, *arrays, **parameters)

    try:
        require(with_out=gets_out)
    except KernelmatchError as error:
        with suppress(KernelmatchError):
            require(with_out=not gets_out)
            cause = "returns=True" if has_outputs else "a reference that returns nothing"
            advice = RETURNS_ADVICE if gets_out else f"With {cause}, it gets no out"
            error = KernelmatchError(f"{error}. {advice}")
        raise error from None
