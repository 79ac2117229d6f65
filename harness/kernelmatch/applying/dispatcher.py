"""Decide which implementation and executor run each call of an `apply`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, TypeVar

from kernelmatch.applying.executor import Executor
from kernelmatch.applying.implementation_choice import (
    ChosenImplementation,
    ImplementationPreference,
    choose_for_plan,
    is_plain_call,
)
from kernelmatch.applying.kernel_executor import kernel_executor_for
from kernelmatch.applying.numpy_executor import NumpyExecutor
from kernelmatch.core.arrays import HostInput
from kernelmatch.core.call_signature import ArraySpec
from kernelmatch.core.definitions import Operation
from kernelmatch.plugins.catalog import Catalog
from kernelmatch.workloads.jobs import JobList, plan_jobs
from kernelmatch.workloads.raw_inputs import RawCallInputs

T = TypeVar("T")
Chooser = Callable[[Catalog, JobList, ImplementationPreference], ChosenImplementation]


class Dispatcher:
    """Runs every call of an operation on one implementation.

    Callers pass in what to do with the choice, so that `FunctionDispatcher` can try another.
    """

    scalar_outputs: Sequence[ArraySpec] = ()
    """A plain function's tuple of numbers travels as one array, and these say how to unpack it."""

    def __init__(
        self, catalog: Catalog, plan: JobList, preference: ImplementationPreference
    ) -> None:
        self.plan = plan
        self._catalog, self._preference = catalog, preference
        self._executor: Executor | None = None

    @cached_property
    def first_choice(self) -> ChosenImplementation:
        return choose_for_plan(self._catalog, self.plan, self._preference)

    def prepare(self) -> None:
        """Compile and verify whatever can be before the first input is read."""
        self._executor = executor_for(self.first_choice)

    def select_inputs(self, args: Sequence[Any]) -> Sequence[Any]:
        """Return those of the user's positional arguments that are inputs."""
        return args

    def with_executor(
        self, arrays: Sequence[HostInput], run: Callable[[ChosenImplementation, Executor], T]
    ) -> T:
        """Call `run` with an implementation that suits these arrays, and with its executor."""
        assert self._executor, "prepare() comes first"
        return run(self.first_choice, self._executor)

    def with_choice(self, choose: Chooser, run: Callable[[ChosenImplementation], T]) -> T:
        """Call `run` with the implementation that `choose` picks for the first call."""
        return run(choose(self._catalog, self.plan, self._preference))


def executor_for(choice: ChosenImplementation) -> Executor:
    if is_plain_call(choice.operation, choice.implementation):
        return NumpyExecutor(choice.operation)
    return kernel_executor_for(choice)


def plan_with_notes(
    catalog: Catalog,
    operation: Operation,
    inputs: Sequence[Any],
    settings: Mapping[str, Any],
    nodata: float | None,
    notes: list[str],
    calls: Sequence[RawCallInputs] = (),
) -> JobList:
    """Plan the jobs, and add the planner's notes to `notes` if any input is a file.

    The notes are about headers. A caller who passes arrays knows that the defaults apply.
    """
    new_notes: list[str] = []
    plan = plan_jobs(catalog, operation, inputs, settings, new_notes, nodata, calls)
    if any(source.path for source in plan.sources):
        notes.extend(new_notes)
    return plan
