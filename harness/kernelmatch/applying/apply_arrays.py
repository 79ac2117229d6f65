"""`km.apply`: NumPy arrays in, a NumPy array out, in the caller's process."""

from __future__ import annotations

import logging
import os
import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from kernelmatch.applying.after_fork import apply_in_worker, one_at_a_time
from kernelmatch.applying.catalog_cache import Plugin, catalog_with
from kernelmatch.applying.device_arrays import (
    apply_on_device,
    choice_where_they_lie,
    downloaded,
    host_placeholder,
    is_on_device,
    require_room_in,
    require_writable,
)
from kernelmatch.applying.engine import ApplyEngine
from kernelmatch.applying.function_dispatcher import FunctionDispatcher, function_in_file
from kernelmatch.applying.implementation_choice import (
    ChosenImplementation,
    ImplementationPreference,
    InheritedBackendError,
    choose_for_plan,
)
from kernelmatch.applying.result_assembler import ResultAssembler
from kernelmatch.core.arrays import Array
from kernelmatch.core.chain import Chain
from kernelmatch.core.definitions import Definition, Implementation, Operation
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.plain_functions import PlainFunction, name_stages
from kernelmatch.core.stated_tolerance import parse_tolerance
from kernelmatch.core.text import pluralise
from kernelmatch.formats.writable_result import materialise
from kernelmatch.functions.arguments import declared_arguments
from kernelmatch.functions.loading import Function
from kernelmatch.functions.user_arguments import UserArguments
from kernelmatch.plugins.catalog import Catalog
from kernelmatch.plugins.pickling import chain_stages_of, function_name, is_plain_function
from kernelmatch.results.records import RunRecord
from kernelmatch.results.tuned_configurations import load_earlier_run, tuned_configurations_of
from kernelmatch.workloads.file_headers import merge_notes
from kernelmatch.workloads.jobs import JobList, plan_jobs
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
    stages = operation.stages if isinstance(operation, Chain) else (operation,)
    own = [each for each in (*stages, implementation) if isinstance(each, Definition)]
    if not all(isinstance(each, str | Operation) or is_plain_function(each) for each in stages):
        raise KernelmatchError(f"{operation!r} is no operation; give its name, or a NumPy function")
    names, functions = name_stages(
        [chain_stages_of(operation, lambda each: PlainFunction(function_name(each)))]
    )
    given = [plugins] if isinstance(plugins, str | os.PathLike | Definition) else list(plugins)
    wish = ImplementationPreference(
        backend,
        implementation.full_name if isinstance(implementation, Implementation) else implementation,
        None if device is None else str(device),
        None if from_run is None else load_earlier_run(from_run),
    )
    awaited = tuple(function.name for function in functions)
    with one_at_a_time(), catalog_with([*given, *own], awaited) as catalog:
        notes: list[str] = []
        passed = [stage for stage in stages if callable(stage) and is_plain_function(stage)]
        loaded = {f: function_in_file(f) if f.path else passed.pop(0) for f in functions}
        name = names[0] if names else functions[0].name
        keywords = _keywords_of(catalog, name, loaded)
        if out is not None and "out" in keywords:
            parameters["out"], out = out, None
        for target in _as_tuple(out):
            require_writable(target)
        call = _Call(arrays, parameters, keywords, wish, _as_tuple(out), notes)
        try:
            if functions:
                results = _apply_functions(catalog, loaded, call)
            else:
                results = _apply_operation(catalog, catalog.operation(name), call)
        except InheritedBackendError:
            named = {"backend": backend, "device": device, "from_run": wish.run, **parameters}
            definitions = operation, implementation, tuple(given)
            made = apply_in_worker(apply, definitions, arrays, named, [*loaded.values()])
            results = _delivered(name, _as_tuple(made), _as_tuple(out))
    for note in merge_notes(notes):
        warnings.warn(note, stacklevel=2)
    return tuple(results) if len(results) > 1 else results[0]


@dataclass(frozen=True)
class _Call:
    """The arguments of `apply`."""

    arrays: Sequence[Any]
    parameters: Mapping[str, Any]
    keywords: Collection[str]
    """The names that the operation takes. Our own options give way to them."""
    wish: ImplementationPreference
    out: tuple[Any, ...]
    notes: list[str]

    def option(self, name: str) -> Any:
        return None if name in self.keywords else self.parameters.get(name)

    def without(self, *options: str) -> dict[str, Any]:
        ours = set(options).difference(self.keywords)
        return {name: value for name, value in self.parameters.items() if name not in ours}

    @property
    def is_on_device(self) -> bool:
        firsts = [array[0] for array in self.arrays if isinstance(array, list | tuple) and array]
        return any(map(is_on_device, [*self.arrays, *firsts, *self.parameters.values(), *self.out]))

    @property
    def nodata(self) -> float | None:
        if (nodata := self.option("nodata")) is None:
            return None
        if not isinstance(nodata, Real):
            raise KernelmatchError(
                f"nodata={nodata!r} is no number; give the value that marks holes"
            )
        if self.is_on_device:
            raise KernelmatchError("nodata= does not take arrays on a device; set the holes to NaN")
        return float(nodata)


def _keywords_of(
    catalog: Catalog, name: str, functions: Mapping[PlainFunction, Function]
) -> set[str]:
    """A function's `out=None` is left out, since it means what ours does."""
    stages = (
        {stage for f in functions for stage in (*f.earlier_stages, *f.later_stages)}
        if functions
        else {name}
    )
    operations = [
        catalog.operation(stage) for stage in stages - catalog.pending_functions if stage.strip()
    ]
    keywords = {key for stage in operations for key in (*stage.defaults, *stage.input_names)}
    declared = (a for plain, f in functions.items() for a in declared_arguments(plain.name, f, 0))
    return keywords | {a.name for a in declared if not (a.name == "out" and a.default is None)}


def _as_tuple(arrays: Any) -> tuple[Any, ...]:
    return () if arrays is None else arrays if isinstance(arrays, tuple) else (arrays,)


def _logged(choice: ChosenImplementation) -> ChosenImplementation:
    for line in choice.describe():
        _log.info("%s", line)
    return choice


def _apply_operation(catalog: Catalog, operation: Operation, call: _Call) -> Sequence[Any]:
    """Stand-ins take the places of arrays on a device while the job is checked."""
    if call.wish.run is not None:
        known, catalog = catalog.notes, catalog.with_tuned(tuned_configurations_of(call.wish.run))
        call.notes.extend(catalog.notes[len(known) :])
    settings = {name: host_placeholder(value) for name, value in call.without("nodata").items()}
    notes: list[str] = []
    plan = plan_jobs(
        catalog, operation, [*map(host_placeholder, call.arrays)], settings, notes, call.nodata
    )
    if any(source.path for source in plan.sources):
        call.notes.extend(notes)  # An array has no header, so its caller knows that defaults apply.
    if call.is_on_device:
        inputs = _inputs_in_order(plan, call.arrays, call.parameters)
        choice = choice_where_they_lie(catalog, plan, call.wish, [*inputs, *call.out])
        return apply_on_device(plan.jobs[0], _logged(choice), inputs, call.out)
    return _computed(
        plan, ApplyEngine(plan, _logged(choose_for_plan(catalog, plan, call.wish))), call
    )


def _apply_functions(
    catalog: Catalog, functions: Mapping[PlainFunction, Function], call: _Call
) -> Sequence[Any]:
    def given(convert: Callable[[Any], Any]) -> UserArguments:
        inputs = [os.fspath(v) if is_path(v) else convert(v) for v in call.arrays]
        settings = {k: convert(v) for k, v in call.without("nodata", "rtol", "atol").items()}
        return UserArguments(inputs, settings, nodata=call.nodata, is_exact=True)

    tolerance = parse_tolerance(call.option("rtol"), call.option("atol"), has_functions=True)
    download = partial(given, downloaded) if call.is_on_device else None
    job = FunctionDispatcher(
        functions, given(host_placeholder), catalog, call.wish, tolerance, call.notes, download
    )
    if call.is_on_device:
        positional = [call.arrays[place] for place in job.input_places]
        inputs = _inputs_in_order(job.plan, positional, call.parameters)
        return job.attempt(
            lambda choice: apply_on_device(job.plan.jobs[0], _logged(choice), inputs, call.out),
            partial(choice_where_they_lie, arrays=[*inputs, *call.out]),
        )
    engine = ApplyEngine(job.plan, _logged(job.choice()), with_stage=job.with_stage)
    results = _computed(job.plan, engine, call)
    if job.form and job.form.returns_scalars and not call.out:
        # The engine carries a tuple of numbers as one array.
        numbers = zip(np.moveaxis(results[0], -1, 0), job.form.outputs, strict=True)
        return [(n if spec.dtype.kind == "c" else n.real).astype(spec.dtype) for n, spec in numbers]
    return results


def _computed(plan: JobList, engine: ApplyEngine, call: _Call) -> Sequence[Array]:
    job = plan.jobs[0]
    is_series = len(plan.jobs) > 1 or job.leading_input.is_series
    with closing(
        engine.result_chunks(None if is_series or job.green_and_blue else call.out)
    ) as work:
        made = ResultAssembler(plan.operation, work)
        calls = [[*map(materialise, values)] for job in plan.jobs for values in made.of(job)]
    if len({tuple(result.shape for result in results) for results in calls}) > 1:
        raise KernelmatchError("the files differ in shape; call km.apply once for each")
    for line in plan.describe_header_parameters():
        _log.info("%s", line)
    if made.frames is not None:
        _log.info("%s used", pluralise(made.frames, "frame"))
    call.notes.extend(note for source in plan.sources for note in source.notes)
    results = [*map(np.stack, zip(*calls, strict=True))] if is_series else calls[0]
    return _delivered(plan.requested.name, results, call.out)


def _delivered(operation: str, results: Sequence[Array], out: tuple[Any, ...]) -> Sequence[Array]:
    if not out:
        return results
    require_room_in(operation, results, out)
    for target, result in zip(out, results, strict=True):
        if target is not result:
            target[...] = result
    return out


def _inputs_in_order(
    plan: JobList, arrays: Sequence[Any], parameters: Mapping[str, Any]
) -> list[Any]:
    """For a call on a device, which takes the caller's arrays as they are."""
    free = [name for name in plan.operation.input_names if name not in parameters]
    if len(free) != len(arrays) or plan.call_count > 1 or plan.jobs[0].green_and_blue:
        raise KernelmatchError(
            f"on a device, {plan.requested.name} takes one array for each input "
            f"({', '.join(free)}); "
            "give a stack as one array, and colours one at a time"
        )
    by_name = {**parameters, **dict(zip(free, arrays, strict=True))}
    return [by_name[name] for name in plan.operation.input_names]
