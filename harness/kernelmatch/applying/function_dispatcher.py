"""Dispatch the calls of a plain function, which is wrapped anew for other dtypes and shapes."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any
from weakref import WeakSet

import numpy as np

from kernelmatch.applying.dispatcher import Chooser, Dispatcher, T, executor_for, plan_with_notes
from kernelmatch.applying.error_attribution import CHOOSE_ANOTHER, ImplementationError
from kernelmatch.applying.executor import Executor
from kernelmatch.applying.implementation_choice import (
    ChosenImplementation,
    ImplementationPreference,
    InheritedBackendError,
    choose_for_plan,
)
from kernelmatch.applying.numpy_executor import NumpyExecutor
from kernelmatch.applying.specialisations import (
    Specialisation,
    SpecialisationCache,
    WrapOptions,
    specialise_for_numpy,
)
from kernelmatch.backends import backend_class
from kernelmatch.core.arrays import HostInput
from kernelmatch.core.definitions import Operation
from kernelmatch.core.errors import KernelmatchError, UnavailableError
from kernelmatch.core.libraries import BACKENDS, BASELINE_BACKEND
from kernelmatch.core.plain_functions import PlainFunction
from kernelmatch.core.randomness.generators import generators_among
from kernelmatch.core.stated_tolerance import StatedTolerance
from kernelmatch.functions.arguments import BoundArguments
from kernelmatch.functions.chain_stage import require_usable_as_stage
from kernelmatch.functions.first_call import bind_first_call, consumed_settings, open_function_calls
from kernelmatch.functions.loading import Function
from kernelmatch.functions.user_arguments import UserArguments
from kernelmatch.plugins.catalog import Catalog
from kernelmatch.plugins.chains.implementations import AS_IS, SERIAL
from kernelmatch.results.tuned_configurations import tuned_configurations_of
from kernelmatch.workloads.jobs import JobList

_needs_serial: WeakSet[Operation] = WeakSet()
"""Numba's parallel=True has failed on these, so it is not compiled again in every call."""


class FunctionDispatcher(Dispatcher):
    """The dispatcher for one `apply` of a plain function, or of a chain that holds some."""

    def __init__(
        self,
        catalog: Catalog,
        functions: Mapping[PlainFunction, Function],
        user: UserArguments,
        preference: ImplementationPreference,
        tolerance: StatedTolerance | None,
        notes: list[str],
        download: Callable[[], UserArguments] | None,
    ) -> None:
        self._base_catalog, self._functions, self._user = catalog, functions, user
        self._preference, self._notes = preference, notes
        self._download = cache(download) if download else None
        self._first = first = next(iter(functions))
        numpy_only = not download and _only_numpy_can_be_chosen(catalog, preference)
        self._options = WrapOptions(numpy_only, preference.device, tolerance)
        self._caches: dict[PlainFunction, SpecialisationCache] = {}
        self._executors: dict[object, tuple[ChosenImplementation, Executor]] = {}
        self._calls = open_function_calls(first, functions[first], user, catalog, notes)
        self._first_arguments = self._bind(first, catalog)

        numpy_executor = None
        if numpy_only and not first.is_stage:
            made, results = specialise_for_numpy(
                first.name, functions[first], self._first_arguments
            )
            catalog, specialisations = catalog.with_function(made.definitions), [made]
            numpy_executor = NumpyExecutor(made.operation, results)
        else:
            catalog, specialisations = self._specialise(self._first_arguments, exact_shapes=False)
        self._first_specialisation = specialisations[0]
        signature = specialisations[0].info.behaviour.signature
        if signature.returns_scalars and not first.is_stage:
            self.scalar_outputs = signature.outputs

        operation = catalog.operation(first.chain_name)
        inputs = self.select_inputs(user.inputs)
        settings = self._remaining_settings(operation, specialisations)
        values = self._first_arguments.values
        settings |= {name: values[name] for name in specialisations[0].changing_parameters}
        settings |= {} if first.is_stage else generators_among(values)
        plan = plan_with_notes(
            catalog, operation, inputs, settings, user.nodata, notes, self._calls
        )
        super().__init__(catalog, plan, preference)
        self._executor = numpy_executor
        if self._calls:  # Each call brings its own arrays, so the first file can leave memory.
            self._first_arguments = self._first_arguments.with_placeholder_arrays()

    def prepare(self) -> None:
        """Do nothing, since which kernels are needed depends on each call's arrays."""

    def select_inputs(self, args: Sequence[Any]) -> Sequence[Any]:
        """Leave out the positional parameters, which have become the operation's defaults."""
        if self._first.earlier_stages:
            return args
        pairs = zip(args, self._user.inputs, strict=True)
        return [arg for arg, value in pairs if self._user.is_input(value)]

    def with_executor(
        self, arrays: Sequence[HostInput], run: Callable[[ChosenImplementation, Executor], T]
    ) -> T:
        if self._executor:
            return super().with_executor(arrays, run)
        # These are the first function's own inputs. There are none if the chain supplies them.
        own_arrays = arrays[: len(self.plan.requested.unconverted_inputs)]
        key = _shapes_and_dtypes(own_arrays)
        if key in self._executors:
            return run(*self._executors[key])

        def run_and_remember(choice: ChosenImplementation) -> T:
            executor = executor_for(choice)
            result = run(choice, executor)
            self._executors[key] = choice, executor
            return result

        arguments = self._first_arguments
        if own_arrays:
            arguments = arguments.with_arrays([np.asarray(array) for array in own_arrays])
        return self._run_for(arguments, choose_for_plan, run_and_remember)

    def with_choice(self, choose: Chooser, run: Callable[[ChosenImplementation], T]) -> T:
        return self._run_for(self._first_arguments, choose, run)

    def _run_for(
        self, arguments: BoundArguments, choose: Chooser, run: Callable[[ChosenImplementation], T]
    ) -> T:
        """Try kernels that were made for other shapes first, to save compiling.

        If they fail, the function is wrapped for exactly these shapes, and the user sees only the
        outcome of that.
        """
        arrays, first_arrays = arguments.arrays.values(), self._first_arguments.arrays.values()
        if _shapes_and_dtypes(arrays) == _shapes_and_dtypes(first_arrays):
            catalog, specialisation = self._catalog, self._first_specialisation
        else:
            catalog, (specialisation, *_) = self._specialise(arguments, exact_shapes=False)
        if not specialisation.is_made_for(arguments):
            try:
                return run(self._choose_in(catalog, choose))
            except (UnavailableError, InheritedBackendError):
                raise
            except KernelmatchError:
                catalog, _ = self._specialise(arguments, exact_shapes=True)
        return self._run_with_serial_fallback(catalog, choose, run)

    def _run_with_serial_fallback(
        self, catalog: Catalog, choose: Chooser, run: Callable[[ChosenImplementation], T]
    ) -> T:
        choice = self._choose_in(catalog, choose)
        try:
            return run(choice)
        except ImplementationError as error:
            parts = choice.implementation.parts or [choice.implementation]
            if not (self._may_choose_serial and any(part.name == AS_IS for part in parts)):
                raise
            cause = str(error).partition("\n")[0].removesuffix(f"; {CHOOSE_ANOTHER}")
        _needs_serial.add(self._plan_in(catalog).requested)
        self._notes.append(f"{choice.backend.name}/{SERIAL} is tried, because {cause}")
        return run(self._choose_in(catalog, choose))

    def _choose_in(self, catalog: Catalog, choose: Chooser) -> ChosenImplementation:
        preference = self._preference
        if self._may_choose_serial and catalog.operation(self._first.chain_name) in _needs_serial:
            preference = replace(preference, implementation=SERIAL)
        return choose(catalog, self._plan_in(catalog), preference)

    @property
    def _may_choose_serial(self) -> bool:
        """Whether the user named a backend that has a serial mode, and left the rest to us."""
        name = self._preference.backend or ""
        has_serial = name in BACKENDS and bool(backend_class(name).serial_name)
        return has_serial and not (self._preference.implementation or self._preference.run)

    def _plan_in(self, catalog: Catalog) -> JobList:
        """Return the same jobs for the operation of another specialisation."""
        if catalog is self._catalog or not self._calls:
            return self.plan
        operation = catalog.operation(self._first.chain_name)
        return replace(self.plan, requested=operation, operation=operation)

    def _bind(self, plain: PlainFunction, catalog: Catalog) -> BoundArguments:
        calls = self._calls if plain == self._first else ()
        arguments = bind_first_call(plain, self._functions[plain], self._user, catalog, calls)
        if arguments.are_random:
            raise KernelmatchError(f"{plain.name} got no input; give {', '.join(arguments.arrays)}")
        return arguments

    def _specialise(
        self, first_arguments: BoundArguments, exact_shapes: bool
    ) -> tuple[Catalog, list[Specialisation]]:
        """Wrap each function in turn, since a stage's examples come from the stages before it."""
        catalog, specialisations = self._base_catalog, []
        for plain, function in self._functions.items():
            is_first = plain == self._first
            arguments = first_arguments if is_first else self._bind(plain, catalog)
            if plain not in self._caches:
                self._caches[plain] = SpecialisationCache(plain, function, arguments, self._options)
            gets_user_arrays = is_first and bool(self._calls)
            made = self._caches[plain].get(
                arguments,
                exact_shapes=exact_shapes or not gets_user_arrays,
                load_examples=partial(self._with_real_values, plain, catalog, arguments),
            )
            require_usable_as_stage(plain, made.info, catalog, is_never_resized=True)
            catalog = catalog.with_function(made.definitions)
            specialisations.append(made)
        run = self._preference.run
        return catalog.with_tuned(tuned_configurations_of(run) if run else ()), specialisations

    def _with_real_values(
        self, plain: PlainFunction, catalog: Catalog, arguments: BoundArguments
    ) -> BoundArguments:
        """Return the arguments, bound again to downloaded values if they are placeholders."""
        if not self._download:
            return arguments
        function, user = self._functions[plain], self._download()
        calls = open_function_calls(plain, function, user, catalog, [])
        return bind_first_call(plain, function, user, catalog, calls)

    def _remaining_settings(
        self, operation: Operation, specialisations: Sequence[Specialisation]
    ) -> dict[str, Any]:
        """Drop the functions' parameters, now defaults, since the planner would retype them."""
        consumed = set() if operation.stages else set(operation.defaults)
        for stage in operation.stages:
            if stage.operation.plain_function:
                consumed.update(stage.parameter_names.values())
        for plain, made in zip(self._functions, specialisations, strict=True):
            consumed.update(consumed_settings(plain, made.info))
        return {name: value for name, value in self._user.settings.items() if name not in consumed}


def _only_numpy_can_be_chosen(catalog: Catalog, preference: ImplementationPreference) -> bool:
    """Return whether the user has neither asked for another library nor written a kernel."""
    has_kernels = any(
        own.operation in catalog.pending_functions for own in catalog.user_implementations
    )
    defaults = ImplementationPreference(), ImplementationPreference(BASELINE_BACKEND)
    return preference in defaults and not has_kernels


def _shapes_and_dtypes(arrays: Iterable[HostInput]) -> object:
    return tuple((array.shape, array.dtype.newbyteorder("=")) for array in arrays)
