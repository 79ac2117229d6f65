"""`km.apply`: NumPy arrays in, a NumPy array out, in the caller's process."""

from __future__ import annotations

import logging
import os
import warnings
from collections.abc import Callable, Sequence
from functools import lru_cache
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from kernelmatch.applying.choice import InheritedBackendError, Wish
from kernelmatch.applying.engine import Engine, choices_for, copies
from kernelmatch.applying.forked import apply_in_worker, one_at_a_time
from kernelmatch.applying.jobs import list_jobs
from kernelmatch.base.arrays import Array
from kernelmatch.base.errors import KernelmatchError
from kernelmatch.base.text import count
from kernelmatch.base.workdir import in_plugins_folder
from kernelmatch.formats.result import whole
from kernelmatch.formats.source import Source
from kernelmatch.model.definitions import Definition, Implementation, Operation
from kernelmatch.model.functions import function_in
from kernelmatch.model.sources import Sources
from kernelmatch.plugins.catalog import Catalog, load_catalog
from kernelmatch.runs.records import RunRecord
from kernelmatch.runs.runfile import load
from kernelmatch.runs.tuned import tuned_in
from kernelmatch.workloads.binding import check_single
from kernelmatch.workloads.inputs import sources_of
from kernelmatch.workloads.metadata import condensed

Plugin = str | os.PathLike[str] | Definition

_log = logging.getLogger("kernelmatch")


def apply(
    operation: str | Operation | Callable[..., Any],
    /,
    *arrays: Any,
    backend: str | None = None,
    implementation: str | Implementation | None = None,
    device: str | int | None = None,
    from_run: RunRecord | str | os.PathLike[str] | None = None,
    plugins: Plugin | Sequence[Plugin] = (),
    **parameters: Any,
) -> Any:
    """Run an operation on arrays and return its result as a new NumPy array.

    Several results come as a tuple. Inputs that it updates come last, and yours stay as they are.

    The implementation is compiled and verified on small cases once in each process.

    operation: a name, a decorated operation, or a plain NumPy function, whose arguments follow.
    arrays: the inputs in order, of any dtype and memory order; masked values count as NaN.
        A stack may be a list of frames. A file name may stand for an array.
    backend, implementation, device: what to run it on; by default, the CPU.
    from_run: a run or its file, whose fastest implementation with transfer is used, as tuned.
    plugins: files, folders, or decorated operations and implementations.
    parameters: the operation's own, such as `dx=30`; or inputs by name, such as `dark=0`; or
        `nodata`, the value that marks holes, unless the operation has a parameter of that name.
    """
    own = [each for each in (operation, implementation) if isinstance(each, Definition)]
    given = [plugins] if isinstance(plugins, str | os.PathLike | Definition) else list(plugins)
    wish = Wish(
        backend,
        implementation.full_name if isinstance(implementation, Implementation) else implementation,
        None if device is None else str(device),
        from_run if from_run is None or isinstance(from_run, RunRecord) else load(from_run),
    )
    with one_at_a_time():
        inputs, values = list(arrays), dict(parameters)
        if isinstance(operation, Operation) or (
            isinstance(operation, str) and not function_in(operation)
        ):
            catalog = _catalog([*given, *own])
            chosen = operation if isinstance(operation, Operation) else catalog.operation(operation)
        else:
            from kernelmatch.applying.functions import adopt_for_arrays

            chosen, adopted, inputs, values = adopt_for_arrays(operation, arrays, values, wish)
            catalog = _catalog([*given, *own], adopted)
        notes: list[str] = []
        if wish.run is not None:
            known, catalog = catalog.notes, catalog.with_tuned(tuned_in(wish.run))
            notes += catalog.notes[len(known) :]
        try:
            result = _compute(catalog, chosen, inputs, values, wish, notes)
        except InheritedBackendError:
            named = {"backend": backend, "device": device, "from_run": wish.run, **parameters}
            return apply_in_worker(apply, (operation, implementation, tuple(given)), arrays, named)
    for note in condensed(notes):
        warnings.warn(note, stacklevel=2)
    return result


def _compute(
    catalog: Catalog,
    operation: Operation,
    arrays: Sequence[Any],
    parameters: dict[str, Any],
    wish: Wish,
    notes: list[str],
) -> Array | tuple[Array, ...]:
    named: dict[str, Sequence[Source] | float] = {}
    for name in set(operation.input_names) & set(parameters):
        given = parameters.pop(name)
        is_number = isinstance(given, Real)
        named[name] = (
            float(given) if is_number else sources_of(catalog, operation, [given], notes, name)
        )
    nodata = None if "nodata" in operation.defaults else parameters.pop("nodata", None)
    if not isinstance(nodata, Real | None):
        raise KernelmatchError(f"nodata={nodata!r} is no number; give the value that marks holes")
    holes = None if nodata is None else float(nodata)
    sources = sources_of(catalog, operation, arrays, notes)
    assumed: list[str] = []
    plan = list_jobs(catalog, operation, sources, named, parameters, assumed, holes)
    if any(source.path for source in plan.sources):
        notes += assumed  # An array has no header, so its caller knows that defaults apply.
    for job in plan.jobs:
        if job.lead.first.path is None and not job.lead.first.colour:
            check_single(plan.operations[0], job.feeds)
    several = len(plan.jobs) > 1
    if several and any(source.path is None for source in sources):
        raise KernelmatchError(
            f"{plan.operations[0].name} takes one array as {plan.jobs[0].lead.name}, but got "
            f"{len(sources)}; call it once for each, and give parameters by name"
        )
    choices = choices_for(catalog, plan, wish)
    for choice in choices:
        _log.info("%s", choice.describe())
    engine = Engine(choices)
    if several or plan.jobs[0].lead.is_series:
        calls = [copies(each) for job in plan.jobs for each in engine.results(job)]
        if len({tuple(each.shape for each in call) for call in calls}) > 1:
            raise KernelmatchError("the files differ in shape; call km.apply once for each")
        results = tuple(map(np.stack, zip(*calls, strict=True)))
    else:
        (values,) = engine.results(plan.jobs[0])
        results = tuple(map(whole, values))
    for line in plan.settled():
        _log.info("%s", line)
    if engine.frames is not None:
        _log.info("%s used", count(engine.frames, "frame"))
    notes += [note for source in plan.sources for note in source.notes]
    return results if len(results) > 1 else results[0]


def _catalog(plugins: Sequence[Plugin], adopted: tuple[Definition, ...] = ()) -> Catalog:
    paths = tuple(str(Path(p).resolve()) for p in plugins if not isinstance(p, Definition))
    loaded = _loaded(paths, adopted)
    own = [each for each in dict.fromkeys(plugins) if isinstance(each, Definition)]
    if not own:
        return loaded
    catalog = Catalog(dict(loaded.operations), dict(loaded.implementations), dict(loaded.datasets))
    for each in own:
        if isinstance(each, Implementation):  # The caller's takes the place of its namesake.
            catalog.implementations.pop(each.id, None)
    catalog.add(own)
    return catalog


@lru_cache(maxsize=16)
@in_plugins_folder()
def _loaded(paths: tuple[str, ...], adopted: tuple[Definition, ...] = ()) -> Catalog:
    """Kept, because compiled kernels are found by the objects that a load makes."""
    return load_catalog(Sources(paths), adopted)
