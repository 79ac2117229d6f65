"""`km.apply`: NumPy arrays in, a NumPy array out, in the caller's process."""

from __future__ import annotations

import logging
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from functools import lru_cache
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from kernelmatch.applying.choice import Choice, InheritedBackendError, Wish, choice_for
from kernelmatch.applying.engine import Engine
from kernelmatch.applying.forked import apply_in_worker, one_at_a_time
from kernelmatch.applying.on_device import (
    apply_on_device,
    choice_where_they_lie,
    is_on_device,
    require_room_in,
    stand_in,
)
from kernelmatch.applying.results import Results
from kernelmatch.base.arrays import Array
from kernelmatch.base.errors import KernelmatchError
from kernelmatch.base.text import count
from kernelmatch.base.workdir import in_plugins_folder
from kernelmatch.formats.result import whole
from kernelmatch.model.chain import Chain
from kernelmatch.model.definitions import Definition, Implementation, Operation
from kernelmatch.model.functions import PlainFunction, placed
from kernelmatch.model.sources import Sources
from kernelmatch.plugins.carrying import is_plain_function, name_of, row_of
from kernelmatch.plugins.catalog import Catalog, load_catalog
from kernelmatch.runs.records import RunRecord
from kernelmatch.runs.tuned import earlier_run, tuned_in
from kernelmatch.workloads.jobs import Worklist, list_jobs
from kernelmatch.workloads.metadata import condensed
from kernelmatch.workloads.opening import open_inputs

Plugin = str | os.PathLike[str] | Definition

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

    The implementation is compiled and verified on small cases once in each process.

    operation: a name, a decorated operation, a chain, or a plain NumPy function.
    arrays: the inputs in order, of any dtype and memory order; masked values count as NaN.
        A stack may be a list of frames. A file name may stand for an array. Given arrays on a
        GPU, it runs there and returns such arrays.
    backend, implementation, device: what to run it on; by default, the CPU.
    from_run: a run or its file, whose fastest implementation with transfer is used, as tuned.
    plugins: files, folders, or decorated operations and implementations.
    out: an array to put the result in, or a tuple of them.
    parameters: the operation's own, such as `dx=30`; or inputs by name, such as `dark=0`; or
        `nodata`, the value that marks holes, unless the operation has a parameter of that name.
    """
    stages = operation.stages if isinstance(operation, Chain) else (operation,)
    own = [each for each in (*stages, implementation) if isinstance(each, Definition)]
    if not all(isinstance(each, str | Operation) or is_plain_function(each) for each in stages):
        raise KernelmatchError(f"{operation!r} is no operation; give its name, or a NumPy function")
    names, functions = placed([row_of(operation, lambda each: PlainFunction(name_of(each)))])
    given = [plugins] if isinstance(plugins, str | os.PathLike | Definition) else list(plugins)
    wish = Wish(
        backend,
        implementation.full_name if isinstance(implementation, Implementation) else implementation,
        None if device is None else str(device),
        None if from_run is None else earlier_run(from_run),
    )
    with one_at_a_time():
        inputs, values = list(arrays), dict(parameters)
        catalog = _catalog([*given, *own], tuple(each.name for each in functions))
        if functions:
            from kernelmatch.applying.functions import adopt_for_arrays

            passed = [each for each in stages if callable(each) and is_plain_function(each)]
            catalog, inputs, values = adopt_for_arrays(
                functions, passed, catalog, arrays, values, wish
            )
        chosen = catalog.operation(names[0] if names else functions[0].name)
        notes: list[str] = []
        if wish.run is not None:
            known, catalog = catalog.notes, catalog.with_tuned(tuned_in(wish.run))
            notes += catalog.notes[len(known) :]

        if out is not None and "out" in (*chosen.defaults, *chosen.input_names):
            values["out"], out = out, None
        for each in _as_tuple(out):
            if not (is_on_device(each) or (isinstance(each, np.ndarray) and each.flags.writeable)):
                raise KernelmatchError(
                    "out must be an array that can be written to, or a tuple of them"
                )
        try:
            firsts = [each[0] for each in inputs if isinstance(each, list | tuple) and each]
            is_remote = any(
                map(is_on_device, [*inputs, *firsts, *values.values(), *_as_tuple(out)])
            )
            compute = _compute_on_device if is_remote else _compute
            results = compute(catalog, chosen, inputs, values, wish, _as_tuple(out), notes)
        except InheritedBackendError:
            named = {"backend": backend, "device": device, "from_run": wish.run, **parameters}
            named |= {"out": values["out"]} if "out" in values else {}
            made = apply_in_worker(apply, (operation, implementation, tuple(given)), arrays, named)
            results = _delivered(chosen, _as_tuple(made), _as_tuple(out))
    for note in condensed(notes):
        warnings.warn(note, stacklevel=2)
    return tuple(results) if len(results) > 1 else results[0]


def _as_tuple(arrays: Any) -> tuple[Any, ...]:
    return () if arrays is None else arrays if isinstance(arrays, tuple) else (arrays,)


def _listed(
    catalog: Catalog,
    operation: Operation,
    arrays: Sequence[Any],
    parameters: Mapping[str, Any],
    notes: list[str],
) -> Worklist:
    settings = dict(parameters)
    nodata = None if "nodata" in operation.defaults else settings.pop("nodata", None)
    if not isinstance(nodata, Real | None):
        raise KernelmatchError(f"nodata={nodata!r} is no number; give the value that marks holes")
    holes = None if nodata is None else float(nodata)
    assumed: list[str] = []
    opened = open_inputs(catalog, operation, arrays, settings, notes, holes)
    plan = list_jobs(catalog, operation, opened, assumed)
    if any(source.path for source in plan.sources):
        notes += assumed  # An array has no header, so its caller knows that defaults apply.
    return plan


def _logged(choice: Choice) -> Choice:
    for line in choice.describe():
        _log.info("%s", line)
    return choice


def _compute(
    catalog: Catalog,
    operation: Operation,
    arrays: Sequence[Any],
    parameters: Mapping[str, Any],
    wish: Wish,
    out: tuple[Any, ...],
    notes: list[str],
) -> Sequence[Array]:
    plan = _listed(catalog, operation, arrays, parameters, notes)
    engine, job = Engine(plan, _logged(choice_for(catalog, plan, wish))), plan.jobs[0]
    is_series = len(plan.jobs) > 1 or job.lead.is_series
    with closing(engine.work(None if is_series or job.green_and_blue else out)) as work:
        made = Results(plan.operation, work)
        calls = [[*map(whole, values)] for each in plan.jobs for values in made.of(each)]
    if len({tuple(each.shape for each in call) for call in calls}) > 1:
        raise KernelmatchError("the files differ in shape; call km.apply once for each")
    for line in plan.settled():
        _log.info("%s", line)
    if made.frames is not None:
        _log.info("%s used", count(made.frames, "frame"))
    notes += [note for source in plan.sources for note in source.notes]
    results = [*map(np.stack, zip(*calls, strict=True))] if is_series else calls[0]
    return _delivered(operation, results, out)


def _delivered(
    operation: Operation, results: Sequence[Array], out: tuple[Any, ...]
) -> Sequence[Array]:
    if not out:
        return results
    require_room_in(operation, results, out)
    for target, result in zip(out, results, strict=True):
        if target is not result:
            target[...] = result
    return out


def _compute_on_device(
    catalog: Catalog,
    operation: Operation,
    arrays: Sequence[Any],
    parameters: Mapping[str, Any],
    wish: Wish,
    out: tuple[Any, ...],
    notes: list[str],
) -> Sequence[Any]:
    """Stand-ins take the arrays' places while the job is checked as any other is."""
    if "nodata" in parameters and "nodata" not in operation.defaults:
        raise KernelmatchError("nodata= does not take arrays on a device; set the holes to NaN")
    named = {name: stand_in(value) for name, value in parameters.items()}
    plan = _listed(catalog, operation, [*map(stand_in, arrays)], named, notes)
    free = [name for name in plan.operation.input_names if name not in parameters]
    if len(free) != len(arrays) or plan.calls > 1 or plan.jobs[0].green_and_blue:
        raise KernelmatchError(
            f"on a device, {operation.name} takes one array for each input ({', '.join(free)}); "
            "give a stack as one array, and colours one at a time"
        )
    by_name = {**parameters, **dict(zip(free, arrays, strict=True))}
    inputs = [by_name[name] for name in plan.operation.input_names]
    choice = _logged(choice_where_they_lie(catalog, plan, wish, [*inputs, *out]))
    return apply_on_device(plan.jobs[0], choice, inputs, out)


def _catalog(plugins: Sequence[Plugin], awaited: tuple[str, ...] = ()) -> Catalog:
    paths = tuple(str(Path(p).resolve()) for p in plugins if not isinstance(p, Definition))
    loaded = _loaded(paths, awaited)
    own = [each for each in dict.fromkeys(plugins) if isinstance(each, Definition)]
    if not own:
        return loaded
    catalog = loaded.copy()
    for each in own:
        if isinstance(each, Implementation):  # The caller's takes the place of its namesake.
            catalog.own.add(each.id)
            catalog.implementations.pop(each.id, None)
    catalog.add(own)
    return catalog


@lru_cache(maxsize=16)
@in_plugins_folder()
def _loaded(paths: tuple[str, ...], awaited: tuple[str, ...] = ()) -> Catalog:
    """Kept, because compiled kernels are found by the objects that a load makes."""
    return load_catalog(Sources(paths), awaited)
