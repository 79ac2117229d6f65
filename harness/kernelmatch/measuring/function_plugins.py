"""Turns the plain functions of a selection into plug-ins, in a worker, before a run is planned."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.failure import WorkerError
from kernelmatch.core.ids import ImplementationId
from kernelmatch.core.libraries import BACKENDS, BASELINE_BACKEND
from kernelmatch.core.plain_functions import ALL_RIVALS, WrappedFunction, without_text_arguments
from kernelmatch.core.progress import Progress
from kernelmatch.core.selection import DEFAULT_TIMEOUT, Selection, is_selected
from kernelmatch.core.workers.group import WorkerGroup
from kernelmatch.core.workers.worker import Worker
from kernelmatch.functions.examples import is_data
from kernelmatch.functions.function_worker import FunctionWorker


def wrap_functions(
    workers: WorkerGroup,
    selection: Selection,
    progress: Progress | None = None,
    environment: Mapping[str, str] | None = None,
) -> Selection:
    """Return the same selection, with an operation in place of each plain function.

    The examples of a function that is not in a chain become its operation's dataset.
    """
    functions = list(dict.fromkeys(selection.functions))
    if not functions:
        return selection
    progress = progress or Progress()
    standalone = [function.name for function in functions if not function.is_stage]
    _require_compatible(selection, [function.name for function in functions], standalone)
    wrapped = {}
    with function_worker(workers, selection, environment) as worker:
        for function in functions:
            progress.start_phase(f"{function.name}: calling it, and writing its ports")
            wrapped[function.name] = worker.call(
                FunctionWorker.wrap, function, workers.new_folder()
            )
        plugins = (*selection.sources.paths, *(result.plugin for result in wrapped.values()))
        for chain in dict.fromkeys(f.chain_name for f in functions if f.is_stage):
            stages = [wrapped[f.name] for f in functions if f.chain_name == chain]
            wrapped[chain] = worker.call(FunctionWorker.wrap_chain, chain, stages)
    consumed = {name for result in wrapped.values() for name in result.consumed_settings}
    # A chain reads its inputs as any operation does. Numbers among them have become defaults.
    inputs = () if standalone else tuple(filter(is_data, without_text_arguments(selection.inputs)))
    return replace(
        selection,
        sources=replace(selection.sources, paths=plugins),
        operations=(*selection.operations, *standalone),
        inputs=inputs,
        nodata=None if selection.inputs and not inputs else selection.nodata,
        settings={
            name: value for name, value in selection.settings.items() if name not in consumed
        },
        implementations=_with_rivals_named(selection, wrapped),
        functions=(),
        rivals=(),
        wrapped_functions=wrapped,
    )


def _with_rivals_named(
    selection: Selection, wrapped: Mapping[str, WrappedFunction]
) -> tuple[str, ...]:
    """Return the selected implementations, with ALL_RIVALS spelt out."""
    names = selection.implementations
    if ALL_RIVALS not in names or not selection.rivals:
        return names
    baselines = (ImplementationId(name, BASELINE_BACKEND, "plain") for name in wrapped)
    ids = [*baselines, *(rival for function in wrapped.values() for rival in function.rivals)]
    if not (
        own_code := [own.short_name for own in ids if is_selected(own, selection.backends, ())]
    ):
        raise KernelmatchError(f"no rival runs in {selection.backends[0]}; leave --backend out")
    return (*own_code, *(name for name in names if name != ALL_RIVALS))


def _require_compatible(selection: Selection, functions: list[str], standalone: list[str]) -> None:
    """Raise if these functions cannot share a run with each other or with the operations."""
    for name in functions:
        if [*functions, *selection.operations].count(name) > 1:
            raise KernelmatchError(f"two things to run are named {name}; run them one at a time")
    if selection.inputs and selection.operations and standalone:
        if word := next((word for word in selection.operations if word in BACKENDS), None):
            raise KernelmatchError(f"{word!r} is a backend, not an operation; say --backend {word}")
        raise KernelmatchError(
            f"the function {standalone[0]} takes its inputs as they are stored, and the operation "
            f"{selection.operations[0]} in its own way; run them one at a time"
        )


@contextmanager
def function_worker(
    workers: WorkerGroup, selection: Selection, environment: Mapping[str, str] | None = None
) -> Iterator[Worker[FunctionWorker]]:
    """Start a `FunctionWorker`. Its failures are the function's fault, and become usage errors."""
    worker: Worker[FunctionWorker] = workers.spawn(environment, imports=[FunctionWorker.__module__])
    try:
        worker.timeout = max(selection.timeout, DEFAULT_TIMEOUT)
        worker.build(FunctionWorker, selection)
        worker.timeout = selection.timeout
        yield worker
    except WorkerError as error:
        raise KernelmatchError(str(error)) from None
    worker.stop()
