"""Repeats a call of `km.apply` on new values, without planning it again.

Planning takes milliseconds. Its outcome depends on the function's code, the parameters and the
layouts of the arrays, so a call in which those are all the same goes straight to the executor.
"""

from __future__ import annotations

import logging
import os
import threading
import warnings
from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np

from kernelmatch.applying.code_key import CodeSnapshot
from kernelmatch.applying.dispatcher import Dispatcher
from kernelmatch.applying.implementation_choice import ChosenImplementation, is_plain_call
from kernelmatch.applying.kernel_executor import KernelExecutor, kernel_executor_for
from kernelmatch.applying.result_assembler import unpack_scalars
from kernelmatch.core.arrays import Array, normalise_bools
from kernelmatch.core.call_signature import ArraySpec
from kernelmatch.core.fingerprint import FingerprintError
from kernelmatch.functions.ports import PORTED
from kernelmatch.results.records import RunRecord
from kernelmatch.verification.transfers.pipeline import PipelineTask
from kernelmatch.workloads.value_warnings import MissingValueCounter

_MAX_REMEMBERED = 64
_NUMBER_TYPES = (bool, int, float, complex, type(None))
_log = logging.getLogger("kernelmatch")


class CallKey(NamedTuple):
    """A function, with everything about its call but the values in the arrays."""

    function: FunctionType
    details: Hashable
    run: Any
    """The run that it was chosen from, by its id. This keeps the id from passing to another."""

    @property
    def hashable(self) -> Hashable:
        return self.function, self.details, id(self.run)


@dataclass(frozen=True)
class _PlannedCall:
    """What planning made of a call."""

    key: CallKey
    snapshot: CodeSnapshot
    choice: ChosenImplementation
    task: PipelineTask
    """It holds no arrays."""
    positions: Sequence[int]
    """For each input, its position among the caller's arguments."""
    scalar_outputs: Sequence[ArraySpec]
    subject: str
    """What a warning calls its first input."""


_planned: dict[Hashable, _PlannedCall] = {}


def call_key(
    function: object, args: Sequence[Any], kwargs: Mapping[str, Any], options: tuple[Any, ...]
) -> CallKey | None:
    """Return None unless it is a plain function of NumPy's arrays and numbers, in some library.

    `options` has the backend, the implementation, the device and the run.
    """
    *names, run = options
    if type(function) is not FunctionType or options == (None,) * len(options):
        return None
    if not all(isinstance(name, str | int | None) for name in names):
        return None
    layouts = [*map(_layout_of, args), *map(_layout_of, kwargs.values())]
    if None in layouts or not isinstance(run, RunRecord | None):
        return None
    # Only the main thread reuses executors, and a forked child must not use its parent's.
    if threading.current_thread() is not threading.main_thread():
        return None
    return CallKey(function, (os.getpid(), *names, *kwargs, *layouts), run)


def _layout_of(value: Any) -> Hashable:
    """Text gets None, since it may name a file."""
    kind = type(value)
    if kind is np.ndarray:
        return value.dtype, value.shape, value.strides
    if kind in _NUMBER_TYPES or isinstance(value, np.number | np.bool_):
        return repr(value)
    is_numbers = kind is tuple and all(type(_layout_of(item)) is str for item in value)
    return repr(value) if is_numbers else None


def snapshot_of(key: CallKey) -> CodeSnapshot | None:
    with suppress(FingerprintError):  # Such a function is compiled in every call.
        return CodeSnapshot(key.function)
    return None


def remember_call(
    key: CallKey,
    snapshot: CodeSnapshot,
    given: Sequence[Any],
    dispatcher: Dispatcher,
    choice: ChosenImplementation,
    task: PipelineTask,
) -> None:
    """Remember a call that has succeeded, if its task was all that it did."""
    operation, plan = choice.operation, dispatcher.plan
    is_one_call = plan.call_count == 1 and not plan.jobs[0].green_and_blue
    if not is_one_call or is_plain_call(operation, choice.implementation):
        return
    if operation.generators is not None or operation.has_computed_lengths:
        return
    layouts = [getattr(value, "__array_interface__", None) for value in given]
    inputs = [getattr(array, "__array_interface__", {}) for array in task.arrays]
    if not all(layouts.count(own) == 1 for own in inputs):
        return  # Planning has made or converted an input, or one array was given twice.
    positions, bare = [*map(layouts.index, inputs)], replace(task, arrays=(), results=None)
    subject = plan.jobs[0].leading_input.first_source.name
    _planned[key.hashable] = _PlannedCall(
        key, snapshot, choice, bare, positions, dispatcher.scalar_outputs, subject
    )
    for oldest in list(_planned)[:-_MAX_REMEMBERED]:
        del _planned[oldest]


def repeat_call(key: CallKey, given: Sequence[Any]) -> Sequence[Array] | None:
    """Return the results, or None if the call must be planned. Only planning logs its choice."""
    planned = _planned.get(key.hashable)
    if planned is None or not planned.snapshot.is_current() or _log.isEnabledFor(logging.INFO):
        return None
    arrays, like = [normalise_bools(given[n]) for n in planned.positions], planned.task
    task = PipelineTask(like.compiled, like.signature, arrays, like.parameters)
    executor = kernel_executor_for(planned.choice)
    try:
        results = _results_of(task, executor, planned)
    except Exception:  # Planning will meet it again, and say whose fault it is.
        del _planned[key.hashable]
        return None
    missing = MissingValueCounter(planned.choice.operation)
    missing.add(np.asarray(results[0]))
    for note in (*executor.pop_cautions(), *missing.notes(planned.subject)):
        warnings.warn(note, stacklevel=3)
    return results


def _results_of(
    task: PipelineTask, executor: KernelExecutor, planned: _PlannedCall
) -> Sequence[Any]:
    is_port = planned.choice.implementation.name == PORTED
    is_ready = (own.flags.carray and own.dtype.isnative for own in map(np.asarray, task.arrays))
    if is_port and planned.choice.backend.shares_host_memory and all(is_ready):
        results = executor.call_port_on_host(task)
        return [number[()] for number in results] if planned.scalar_outputs else results
    try:
        executor.submit(task)
        executor.finish()
    finally:
        executor.release()
    assert task.results
    if planned.scalar_outputs:
        return unpack_scalars(task.results[0], planned.scalar_outputs)
    return task.results
