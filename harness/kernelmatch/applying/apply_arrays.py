"""Implement `km.apply`, which takes and returns arrays and runs in the caller's process."""

from __future__ import annotations

import logging
import os
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from kernelmatch.applying.after_fork import apply_in_worker, apply_lock
from kernelmatch.applying.catalog_cache import Plugin, catalog_with
from kernelmatch.applying.device_arrays import download_if_on_device, host_placeholder, is_on_device
from kernelmatch.applying.device_call import apply_on_device, choose_for_device_arrays
from kernelmatch.applying.dispatcher import Dispatcher
from kernelmatch.applying.engine import ApplyEngine
from kernelmatch.applying.forked_draws import CallGenerators, States
from kernelmatch.applying.implementation_choice import (
    ChosenImplementation,
    ImplementationPreference,
    InheritedBackendError,
)
from kernelmatch.applying.out_arrays import copy_into_out, require_writable
from kernelmatch.applying.planning import plan_apply
from kernelmatch.applying.repeated_calls import call_key, remember_call, repeat_call, snapshot_of
from kernelmatch.applying.result_assembler import ResultAssembler, unpack_scalars
from kernelmatch.core.arrays import Array
from kernelmatch.core.chain import Chain
from kernelmatch.core.definitions import Definition, Implementation, Operation
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.flat_function import FlatFunction, users_function
from kernelmatch.core.plain_functions import PlainFunction, name_stages
from kernelmatch.core.stated_tolerance import parse_tolerance
from kernelmatch.core.text import pluralise
from kernelmatch.formats.writable_result import materialise
from kernelmatch.functions.arguments import declared_arguments
from kernelmatch.functions.flattening import FlatCall, FlatteningRules, flatten_call
from kernelmatch.functions.loading import Function, load_function_cached
from kernelmatch.functions.user_arguments import UserArguments
from kernelmatch.plugins.catalog import Catalog
from kernelmatch.plugins.pickling import chain_stages_of, function_name, is_plain_function
from kernelmatch.results.records import RunRecord
from kernelmatch.results.tuned_configurations import load_earlier_run
from kernelmatch.workloads.file_headers import merge_notes
from kernelmatch.workloads.raw_inputs import is_path

_log = logging.getLogger("kernelmatch")


def apply(
    operation: str | Operation | Chain | Callable[..., Any],
    /,
    *arrays: Any,
    backend: str | None = None,
    implementation: str | Implementation | None = None,
    device: str | int | None = None,
    from_run: RunRecord | str | os.PathLike[str] | None = None,
    plugins: Plugin | Sequence[Plugin] = (),
    out: Any = None,
    **parameters: Any,
) -> Any:
    """Run an operation on arrays and return its result as a new NumPy array.

    Several results come as a tuple. Inputs that it updates come last, and yours stay as they are.
    So do your dicts and objects: what a plain function assigns within them is among the results.

    The implementation is compiled and verified once in each process, and again if its code changes.
    Your own code's first result for each shape and dtype is compared with its reference's.

    operation: a name, a decorated operation, a chain, or a plain NumPy function.
    arrays: the inputs in order, of any dtype and memory order; masked values count as NaN.
        A stack may be a list of frames. A file name may stand for an array. Given arrays on a
        GPU, it runs there and returns such arrays.
    backend, implementation, device: what to run it on; by default, the CPU.
    from_run: a run or its file, whose fastest implementation with transfer is used, as tuned.
    plugins: files, folders, or decorated operations and implementations.
    out: an array to put the result in, or a tuple of them.
    parameters: the operation's own, such as `dx=30`; or inputs by name, such as `dark=0`; or
        `nodata`, the value that marks holes, and a plain function's `rtol` and `atol`, unless it
        has a parameter of that name.
    """
    options = backend, implementation, device, from_run
    repeatable = (
        None if plugins or out is not None else call_key(operation, arrays, parameters, options)
    )
    if repeatable:
        with apply_lock():
            if (results := repeat_call(repeatable, [*arrays, *parameters.values()])) is not None:
                return tuple(results) if len(results) > 1 else results[0]
    stages = operation.stages if isinstance(operation, Chain) else (operation,)
    if not all(isinstance(stage, str | Operation) or is_plain_function(stage) for stage in stages):
        raise KernelmatchError(f"{operation!r} is not an operation; give a name or a function")
    names, plain_functions = _named_stages(operation)
    name = names[0] if names else plain_functions[0].name
    plugins = [plugins] if isinstance(plugins, str | os.PathLike | Definition) else list(plugins)
    decorated = [item for item in (*stages, implementation) if isinstance(item, Definition)]
    preference = ImplementationPreference(
        backend,
        implementation.full_name if isinstance(implementation, Implementation) else implementation,
        None if device is None else str(device),
        None if from_run is None else load_earlier_run(from_run),
    )
    notes: list[str] = []
    function_names = tuple(plain.name for plain in plain_functions)
    with apply_lock(), catalog_with([*plugins, *decorated], function_names) as catalog:
        functions = _load_functions(operation, plain_functions)
        own_keywords = _keywords_taken_by(catalog, name, functions)
        if out is not None and "out" in own_keywords:
            parameters["out"], out = out, None
        call, flat = _ApplyCall(arrays, parameters, own_keywords, _as_tuple(out)), None
        if not names and not any(map(is_path, arrays)):
            (plain,) = functions
            flat, call = _flattened(plain.name, functions[plain], call)
            functions[plain] = flat.function
        for target in call.out:
            require_writable(target)
        try:
            dispatcher = _plan(catalog, name, functions, call, preference, notes)
            if call.is_on_device:
                results = _run_on_device(dispatcher, call, notes)
            else:
                _log_choice(dispatcher.first_choice)
                engine = ApplyEngine(dispatcher.plan, dispatcher)
                snapshot = repeatable and snapshot_of(repeatable)
                results = _run_on_host(dispatcher, engine, call, notes)
                if repeatable and snapshot and engine.last_call and not notes:
                    given = [*arrays, *parameters.values()]
                    remember_call(repeatable, snapshot, given, dispatcher, *engine.last_call)
        except InheritedBackendError:
            sent = flat.function if flat and isinstance(flat.function, FlatFunction) else operation
            kwargs = {"backend": backend, "device": device, "from_run": preference.run}
            generators = CallGenerators(functions.values(), call.args, call.kwargs)
            returned, states = apply_in_worker(
                _apply_from_states,
                (sent, implementation, tuple(plugins)),
                (generators.states(), *call.args),
                kwargs | dict(call.kwargs),
                [*map(users_function, functions.values())],
            )
            generators.set_states(states)
            results = copy_into_out(name, _as_tuple(returned), call.out)
    for note in merge_notes(notes):
        warnings.warn(note, stacklevel=2)
    return tuple(results) if len(results) > 1 else results[0]


def _named_stages(operation: Any) -> tuple[Sequence[str], Sequence[PlainFunction]]:
    stages = chain_stages_of(operation, lambda function: PlainFunction(function_name(function)))
    return name_stages([stages])


def _load_functions(
    operation: Any, plain_functions: Sequence[PlainFunction]
) -> dict[PlainFunction, Function]:
    stages = operation.stages if isinstance(operation, Chain) else (operation,)
    objects = (stage for stage in stages if callable(stage) and is_plain_function(stage))
    return {
        plain: load_function_cached(plain) if plain.path else next(objects)
        for plain in plain_functions
    }


def _apply_from_states(
    operation: Any, states: States, /, *args: Any, **kwargs: Any
) -> tuple[Any, States]:
    """Do a forked process's call in its worker, with that process's random states."""
    functions = _load_functions(operation, _named_stages(operation)[1]).values()
    call = partial(apply, operation, *args, **kwargs)
    return CallGenerators(functions, args, kwargs).call_from(states, call)


@dataclass(frozen=True)
class _ApplyCall:
    """The data arguments of one call of `km.apply`."""

    args: Sequence[Any]
    kwargs: Mapping[str, Any]
    operation_keywords: Collection[str]
    """The operation takes these names, so they are not read as our options."""
    out: tuple[Any, ...]

    def option(self, name: str) -> Any:
        return None if name in self.operation_keywords else self.kwargs.get(name)

    def user_arguments(
        self, options: Collection[str], convert: Callable[[Any], Any]
    ) -> UserArguments:
        """Return the arguments without these options of ours, and with every value converted."""
        ours = set(options).difference(self.operation_keywords)
        inputs = [os.fspath(value) if is_path(value) else convert(value) for value in self.args]
        settings = {name: convert(value) for name, value in self.kwargs.items() if name not in ours}
        return UserArguments(inputs, settings, nodata=self._nodata(), keep_types=True)

    @property
    def is_on_device(self) -> bool:
        first_frames = [arg[0] for arg in self.args if isinstance(arg, list | tuple) and arg]
        return any(map(is_on_device, [*self.args, *first_frames, *self.kwargs.values(), *self.out]))

    def _nodata(self) -> float | None:
        nodata = self.option("nodata")
        if nodata is None:
            return None
        if not isinstance(nodata, Real):
            raise KernelmatchError(
                f"nodata={nodata!r} is not a number; give the value that marks holes"
            )
        if self.is_on_device:
            raise KernelmatchError("nodata= does not take arrays on a device; set the holes to NaN")
        return float(nodata)


def _flattened(name: str, function: Function, call: _ApplyCall) -> tuple[FlatCall, _ApplyCall]:
    """Return the flat call, and the same with our own options among its keywords."""
    ours = {"nodata", "rtol", "atol"}.difference(call.operation_keywords)
    options = {key: value for key, value in call.kwargs.items() if key in ours}
    kwargs = {key: value for key, value in call.kwargs.items() if key not in ours}
    rules = FlatteningRules(is_device_array=is_on_device)
    flat = flatten_call(name, function, call.args, kwargs, rules)
    return flat, replace(call, args=flat.args, kwargs={**flat.kwargs, **options})


def _keywords_taken_by(
    catalog: Catalog, name: str, functions: Mapping[PlainFunction, Function]
) -> set[str]:
    """Return the names of the inputs and parameters of the operation, or of a chain's stages."""
    keywords: set[str] = set()
    operation_names = set() if functions else {name}
    for plain in functions:
        operation_names.update(plain.earlier_stages, plain.later_stages)
    for operation_name in operation_names - catalog.pending_functions:
        if operation_name.strip():  # An empty stage gets its own error later.
            operation = catalog.operation(operation_name)
            keywords.update(operation.defaults, operation.input_names)
    for plain, function in functions.items():
        for arg in declared_arguments(plain.name, function, example_count=0):
            # A function's `out=None` means what ours does, so we handle it.
            if not (arg.name == "out" and arg.default is None):
                keywords.add(arg.name)
    return keywords


def _plan(
    catalog: Catalog,
    name: str,
    functions: Mapping[PlainFunction, Function],
    call: _ApplyCall,
    preference: ImplementationPreference,
    notes: list[str],
) -> Dispatcher:
    """Plan the call, with placeholders for any arrays that are on a device."""
    options, tolerance = ["nodata"], None
    if functions:
        options += ["rtol", "atol"]
        tolerance = parse_tolerance(call.option("rtol"), call.option("atol"), has_functions=True)
    user = call.user_arguments(options, host_placeholder)
    download = None
    if call.is_on_device:
        download = partial(call.user_arguments, options, download_if_on_device)
    return plan_apply(catalog, name, functions, user, preference, tolerance, notes, download)


def _run_on_host(
    dispatcher: Dispatcher, engine: ApplyEngine, call: _ApplyCall, notes: list[str]
) -> Sequence[Array]:
    plan, first_job = dispatcher.plan, dispatcher.plan.jobs[0]
    is_series = len(plan.jobs) > 1 or first_job.leading_input.is_series
    is_one_call = not (is_series or first_job.green_and_blue)
    with closing(engine.result_chunks(call.out if is_one_call else None)) as chunks:
        assembler = ResultAssembler(plan.operation, chunks)
        frames = [
            [materialise(result) for result in frame]
            for job in plan.jobs
            for frame in assembler.frames_of(job)
        ]
    if len({tuple(result.shape for result in frame) for frame in frames}) > 1:
        raise KernelmatchError("the files differ in shape; call km.apply once for each")

    for line in plan.describe_header_parameters():
        _log.info("%s", line)
    if assembler.stacked_frames is not None:
        _log.info("%s used", pluralise(assembler.stacked_frames, "frame"))
    notes += [note for source in plan.sources for note in source.notes]

    results = [np.stack(series) for series in zip(*frames, strict=True)] if is_series else frames[0]
    if dispatcher.scalar_outputs and not call.out:
        return unpack_scalars(results[0], dispatcher.scalar_outputs)
    return copy_into_out(plan.requested.name, results, call.out)


def _run_on_device(dispatcher: Dispatcher, call: _ApplyCall, notes: list[str]) -> Sequence[Any]:
    """Make a single call on the caller's arrays as they are, with no reading and no bands."""
    plan, positional = dispatcher.plan, dispatcher.select_inputs(call.args)
    unnamed = [name for name in plan.operation.input_names if name not in call.kwargs]
    if len(unnamed) != len(positional) or plan.call_count > 1 or plan.jobs[0].green_and_blue:
        raise KernelmatchError(
            f"on a device, {plan.requested.name} takes one array for each input "
            f"({', '.join(unnamed)}); give a stack as one array, and colours one at a time"
        )
    by_name = {**call.kwargs, **dict(zip(unnamed, positional, strict=True))}
    inputs = [by_name[name] for name in plan.operation.input_names]

    def run(choice: ChosenImplementation) -> Sequence[Any]:
        _log_choice(choice)
        return apply_on_device(plan.jobs[0], choice, inputs, call.out, notes)

    choose = partial(choose_for_device_arrays, arrays=[*inputs, *call.out])
    return dispatcher.with_choice(choose, run)


def _log_choice(choice: ChosenImplementation) -> None:
    for line in choice.describe():
        _log.info("%s", line)


def _as_tuple(arrays: Any) -> tuple[Any, ...]:
    if arrays is None:
        return ()
    return arrays if isinstance(arrays, tuple) else (arrays,)
