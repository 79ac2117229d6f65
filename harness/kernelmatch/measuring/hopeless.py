"""Decides when code that was generated from a plain function is not worth waiting for.

A case that is cut short gets no time, so no check is the weaker for it.
"""

import math
from collections.abc import Sequence

from kernelmatch.backends import backend_class
from kernelmatch.core.failure import Failure
from kernelmatch.core.ids import ImplementationId
from kernelmatch.core.selection import Selection, is_selected
from kernelmatch.core.workers.time_limit import TimeLimit
from kernelmatch.measuring.trial import Trial

COMPILE_SECONDS = 30.0
_RECOMPILE_SECONDS = 10.0
"""The probes take several compiles within COMPILE_SECONDS, and the workload only one more."""
MIN_CALL_SECONDS = 1.0
_TIMES_THE_FASTEST = 3
"""The margin is wide because the calls that it compares were made side by side."""
_SLOW_LIBRARY = "the library is too slow to compile or run this code"


def may_be_cut_short(selection: Selection, implementation: ImplementationId) -> bool:
    """Return whether nobody wrote it, and the user has not asked for it by name."""
    function = selection.wrapped_functions.get(implementation.operation)
    names = selection.implementations
    is_named = bool(names) and is_selected(implementation, (), names)
    return function is not None and implementation in function.automatic and not is_named


def is_as_is(implementation: ImplementationId) -> bool:
    backend = backend_class(implementation.backend)
    return implementation.name in (backend.as_is_name, backend.serial_name)


def compile_limit(implementation: ImplementationId) -> TimeLimit | None:
    """Return the limit for compiling and passing the probes. A port has only `--timeout`."""
    if not is_as_is(implementation):
        return None
    return TimeLimit(COMPILE_SECONDS, _SLOW_LIBRARY, _fix(implementation))


def unrolling_failure(implementation: ImplementationId, steps: int) -> Failure | None:
    """Return why not to start compiling, if a loop of this many steps would outlast the limit."""
    seconds = steps * backend_class(implementation.backend).compile_seconds_per_step
    if not is_as_is(implementation) or seconds < _RECOMPILE_SECONDS:
        return None
    cause = f"cut short before compiling, since the library would unroll a loop of {steps:,} steps"
    return Failure("hopeless", cause, fix=_fix(implementation))


def time_port(port: Trial) -> None:
    """Make a port's trial call, and another if its set-up may have raised the others' limit."""
    port.make_trial_call()
    seconds = port.trial_seconds or 0.0
    if MIN_CALL_SECONDS / _TIMES_THE_FASTEST < seconds < port.workload.reference_seconds:
        port.make_trial_call()


def call_limit(trial: Trial, ports: Sequence[Trial]) -> TimeLimit:
    """Return the limit for a call on the workload, given the ports' trial calls.

    A GPU sets no limit for a CPU, nor a CPU for a GPU, since a verdict needs the best of each.
    """
    seconds_by_name = {"NumPy": trial.workload.reference_seconds}
    for port in ports:
        if port.trial_seconds and not port.failure and port.client.is_gpu == trial.client.is_gpu:
            seconds_by_name[port.implementation.short_name] = port.trial_seconds
    fastest = min(seconds_by_name, key=lambda name: seconds_by_name[name])
    seconds = max(MIN_CALL_SECONDS, _TIMES_THE_FASTEST * seconds_by_name[fastest])
    return TimeLimit(seconds, f"{fastest} is far faster", _fix(trial.implementation))


def may_be_slow(trial: Trial) -> bool:
    """Return whether some limit could still cut it short."""
    return not trial.failure and (trial.trial_seconds or math.inf) > MIN_CALL_SECONDS


def cut_short_if_slow(trial: Trial, ports: Sequence[Trial]) -> None:
    """Raise WorkerError if a call outlasts its limit. A first call gets time to compile as well."""
    limit = call_limit(trial, ports)
    if trial.trial_seconds is None:
        trial.make_trial_call(_first_call_limit(trial, limit))
    if (trial.trial_seconds or 0.0) > limit.seconds:
        trial.make_trial_call(limit)


def _first_call_limit(trial: Trial, limit: TimeLimit) -> TimeLimit:
    if not trial.has_probes:
        compile_seconds = COMPILE_SECONDS
    elif backend_class(trial.implementation.backend).compiles_for_shapes:
        compile_seconds = _RECOMPILE_SECONDS
    else:
        return limit
    return limit._replace(seconds=limit.seconds + compile_seconds, reason=_SLOW_LIBRARY)


def _fix(implementation: ImplementationId) -> str:
    return f"to wait for it, name it with --implementation {implementation.short_name}"
