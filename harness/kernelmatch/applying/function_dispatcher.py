"""Applying plain functions, each adopted in this process for the arrays that it is given."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakSet

import numpy as np

from kernelmatch.applying.engine import AnyStage
from kernelmatch.applying.error_attribution import ANOTHER, ImplementationError
from kernelmatch.applying.implementation_choice import (
    ChosenImplementation,
    ImplementationPreference,
    InheritedBackendError,
    choose_for_plan,
)
from kernelmatch.applying.kernel_executor import executor_for
from kernelmatch.applying.numpy_executor import NumpyExecutor
from kernelmatch.applying.wrapping_cache import (
    Requirements,
    Specialisation,
    SpecialisationCache,
    adopt_for_numpy,
)
from kernelmatch.backends import backend_class
from kernelmatch.core.arrays import HostInput
from kernelmatch.core.definitions import Operation
from kernelmatch.core.errors import KernelmatchError, UnavailableError
from kernelmatch.core.libraries import BACKENDS, BASELINE_BACKEND
from kernelmatch.core.plain_functions import PlainFunction
from kernelmatch.core.plugin_cwd import in_plugin_cwd
from kernelmatch.core.stated_tolerance import StatedTolerance
from kernelmatch.functions.arguments import BoundArguments
from kernelmatch.functions.loading import Function, load_function
from kernelmatch.functions.user_arguments import (
    UserArguments,
    bind_first_call,
    consumed_settings,
    open_function_calls,
    require_usable_as_stage,
)
from kernelmatch.plugins.catalog import Catalog
from kernelmatch.plugins.chains.implementations import AS_IS, SERIAL
from kernelmatch.plugins.load_cache import load_cached
from kernelmatch.results.tuned_configurations import tuned_configurations_of
from kernelmatch.verification.transfers.pipeline import PipelineTask
from kernelmatch.workloads.jobs import JobList, plan_jobs

_T = TypeVar("_T")
Choose = Callable[[Catalog, JobList, ImplementationPreference], ChosenImplementation]

_needing_serial: WeakSet[Operation] = WeakSet()
"""Those on which Numba's parallel=True has failed, so that it is not compiled in every call."""


def function_in_file(plain: PlainFunction) -> Function:
    """It is loaded again after an edit to its file, or to a neighbour that the file imports."""
    path = Path(plain.path).resolve()
    located = PlainFunction(plain.name_in_file or plain.name, str(path))
    with in_plugin_cwd():
        return load_cached(located, [path], partial(load_function, located))


class FunctionDispatcher:
    """One use of `apply` on a plain function, or on a chain that holds some."""

    def __init__(
        self,
        functions: Mapping[PlainFunction, Function],
        given: UserArguments,
        catalog: Catalog,
        wish: ImplementationPreference,
        tolerance: StatedTolerance | None,
        notes: list[str],
        download: Callable[[], UserArguments] | None = None,
    ) -> None:
        """If `given` has stand-ins for device arrays, `download` gives it with their values."""
        self._functions, self._given, self._base = functions, given, catalog
        self._wish, self._notes, self._download = wish, notes, download and cache(download)
        self._first = first = next(iter(functions))
        has_kernels = any(
            own.operation in catalog.pending_functions for own in catalog.user_implementations
        )
        is_numpy = replace(
            wish, backend=wish.backend or BASELINE_BACKEND
        ) == ImplementationPreference(BASELINE_BACKEND)
        is_numpy = is_numpy and not (has_kernels or download)
        self._required = Requirements(not is_numpy, wish.device, tolerance)
        self._calls = open_function_calls(first, functions[first], given, catalog, notes)
        self._arguments = self._arguments_of(first, catalog)
        self._adoptions: dict[PlainFunction, SpecialisationCache] = {}
        self._stages: dict[object, tuple[ChosenImplementation, AnyStage]] = {}
        self._direct: NumpyExecutor | None = None
        if is_numpy and not first.is_stage:
            adoption, results = adopt_for_numpy(first, functions[first], self._arguments)
            self.catalog, adoptions = catalog.with_function(adoption.definitions), [adoption]
            self._direct = NumpyExecutor(adoption.operation, results)
        else:
            self.catalog, adoptions = self._adopt(self._arguments, is_exact=False)
        self.operation = self.catalog.operation(first.chain_name)
        self.form = None if first.is_stage else adoptions[0].info.behaviour.signature
        """Of the first call, where the function stands alone."""
        self.input_places = [
            n for n, v in enumerate(given.inputs) if first.earlier_stages or given.is_input(v)
        ]
        """Which positional arguments are inputs. The others have become defaults."""
        self.plan = self._planned_first(self._unspent(adoptions))
        self._first_try = _kind_of([*self._arguments.arrays.values()]), self.catalog, adoptions[0]
        if self._calls:  # Each call brings its own arrays, so the first file can leave memory.
            self._arguments = self._arguments.without_values()

    def _planned_first(self, settings: Mapping[str, Any]) -> JobList:
        inputs, nodata = [self._given.inputs[n] for n in self.input_places], self._given.nodata
        notes: list[str] = []
        plan = plan_jobs(self.catalog, self.operation, inputs, settings, notes, nodata, self._calls)
        if any(source.path for source in plan.sources):
            self._notes += notes  # An array has no header, so its caller knows that defaults apply.
        return plan

    def choice(self) -> ChosenImplementation:
        """What is tried first."""
        return choose_for_plan(self.catalog, self.plan, self._wish)

    def with_stage(
        self,
        arrays: Sequence[HostInput],
        start: Callable[[ChosenImplementation, AnyStage], PipelineTask],
    ) -> PipelineTask:
        """For the engine: starts a call on a stage that suits its arrays."""
        stored = arrays[: len(self.operation.unconverted_inputs)]
        kind = None if self._direct else _kind_of(stored)
        if kind in self._stages:
            return start(*self._stages[kind])

        def run(choice: ChosenImplementation) -> PipelineTask:
            load = start(choice, stage := self._direct or executor_for(choice))
            self._stages[kind] = choice, stage
            return load

        return run(self.choice()) if self._direct else self.attempt(run, choose_for_plan, stored)

    def attempt(
        self,
        run: Callable[[ChosenImplementation], _T],
        choose: Choose,
        stored: Sequence[HostInput] = (),
    ) -> _T:
        """`stored` are the first stage's arrays, or empty for those that the user gave first.

        Kernels that were made for other shapes go first. If they fail, the function is adopted
        for these very shapes, and only that failure is the user's to see.
        """
        arguments = self._arguments
        if stored:
            arguments = arguments.with_arrays([*map(np.asarray, stored)])
        arrays = [*arguments.arrays.values()]
        if self._first_try[0] == _kind_of(arrays):
            _, catalog, adoption = self._first_try
        else:
            catalog, (adoption, *_) = self._adopt(arguments, is_exact=False)
        if adoption.shapes != tuple(array.shape for array in arrays):
            try:
                return run(choose(catalog, self._planned(catalog), self._wish_for(catalog)))
            except (UnavailableError, InheritedBackendError):
                raise
            except KernelmatchError:
                catalog, _ = self._adopt(arguments, is_exact=True)
        return self._with_or_without_threads(run, choose, catalog)

    def _with_or_without_threads(
        self, run: Callable[[ChosenImplementation], _T], choose: Choose, catalog: Catalog
    ) -> _T:
        plan = self._planned(catalog)
        choice = choose(catalog, plan, self._wish_for(catalog))
        try:
            return run(choice)
        except ImplementationError as error:
            parts = choice.implementation.parts or [choice.implementation]
            if not (self._names_only_a_backend and any(part.name == AS_IS for part in parts)):
                raise
            cause = str(error).partition("\n")[0].removesuffix(f"; {ANOTHER}")
        _needing_serial.add(plan.requested)
        self._notes.append(f"{choice.backend.name}/{SERIAL} is tried, because {cause}")
        return run(choose(catalog, plan, self._wish_for(catalog)))

    def _wish_for(self, catalog: Catalog) -> ImplementationPreference:
        needs_serial = catalog.operation(self._first.chain_name) in _needing_serial
        if needs_serial and self._names_only_a_backend:
            return replace(self._wish, implementation=SERIAL)
        return self._wish

    @property
    def _names_only_a_backend(self) -> bool:
        """Of those that have a serial route. The user has then left the choice within it to us."""
        name = self._wish.backend or ""
        has_serial = name in BACKENDS and bool(backend_class(name).serial_name)
        return has_serial and not (self._wish.implementation or self._wish.run)

    def _planned(self, catalog: Catalog) -> JobList:
        """The same jobs, for choosing among another adoption's implementations."""
        if catalog is self.catalog or not self._calls:
            return self.plan
        operation = catalog.operation(self._first.chain_name)
        return replace(self.plan, requested=operation, operation=operation)

    def _arguments_of(self, plain: PlainFunction, catalog: Catalog) -> BoundArguments:
        calls = self._calls if plain == self._first else ()
        arguments = bind_first_call(plain, self._functions[plain], self._given, catalog, calls)
        if arguments.are_random:
            raise KernelmatchError(f"{plain.name} got no input; give {', '.join(arguments.arrays)}")
        return arguments

    def _adopt(self, first: BoundArguments, is_exact: bool) -> tuple[Catalog, list[Specialisation]]:
        """Each function in turn, since a stage's examples come from the stages before it."""
        catalog, adoptions = self._base, []
        for plain, function in self._functions.items():
            arguments = first if plain == self._first else self._arguments_of(plain, catalog)
            if plain not in self._adoptions:
                self._adoptions[plain] = SpecialisationCache(
                    plain, function, arguments, self._required
                )
            with_values = partial(self._with_values, plain, catalog, arguments)
            is_first_stage = bool(self._calls) and plain == self._first
            adoption = self._adoptions[plain].for_arrays(
                arguments, is_exact or not is_first_stage, with_values
            )
            require_usable_as_stage(plain, adoption.info, catalog, may_keep_its_size=True)
            catalog = catalog.with_function(adoption.definitions)
            adoptions.append(adoption)
        return catalog.with_tuned(
            tuned_configurations_of(self._wish.run) if self._wish.run else ()
        ), adoptions

    def _with_values(
        self, plain: PlainFunction, catalog: Catalog, arguments: BoundArguments
    ) -> BoundArguments:
        if not self._download:
            return arguments
        function, given = self._functions[plain], self._download()
        calls = open_function_calls(plain, function, given, catalog, [])
        return bind_first_call(plain, function, given, catalog, calls)

    def _unspent(self, adoptions: Sequence[Specialisation]) -> dict[str, Any]:
        """A function's parameters are its operation's defaults now, and nothing may retype them."""
        spent = set() if self.operation.stages else set(self.operation.defaults)
        for link in self.operation.stages:
            spent |= set(link.parameter_names.values()) if link.operation.plain_function else set()
        for plain, adoption in zip(self._functions, adoptions, strict=True):
            spent |= {*consumed_settings(plain, adoption.info), *adoption.operation.size_arguments}
        return {name: value for name, value in self._given.settings.items() if name not in spent}


def _kind_of(arrays: Sequence[HostInput]) -> object:
    return tuple((array.shape, array.dtype.newbyteorder("=")) for array in arrays)
