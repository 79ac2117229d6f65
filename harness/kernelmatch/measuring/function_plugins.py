"""Turning the plain functions of a selection into plug-ins, in a worker, before anything else."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.failure import WorkerError
from kernelmatch.core.libraries import BACKENDS
from kernelmatch.core.progress import Progress
from kernelmatch.core.selection import DEFAULT_TIMEOUT, Selection
from kernelmatch.core.workers.group import WorkerGroup
from kernelmatch.core.workers.worker import Worker
from kernelmatch.functions.examples import is_data
from kernelmatch.functions.function_worker import FunctionWorker


def wrap_functions(
    crew: WorkerGroup,
    selection: Selection,
    progress: Progress | None = None,
    environment: Mapping[str, str] | None = None,
) -> Selection:
    """The same selection in terms of operations, where a lone one's dataset has its examples."""
    functions = list(dict.fromkeys(selection.functions))
    if not functions:
        return selection
    names = [each.name for each in functions]
    if twice := [name for name in names if [*names, *selection.operations].count(name) > 1]:
        raise KernelmatchError(f"two things to run are named {twice[0]}; run them one at a time")
    alone = [each.name for each in functions if not each.is_stage]
    if selection.inputs and selection.operations and alone:
        if word := next((word for word in selection.operations if word in BACKENDS), None):
            raise KernelmatchError(f"{word!r} is a backend, not an operation; say --backend {word}")
        raise KernelmatchError(
            f"the function {alone[0]} takes its inputs as they are stored, and the operation "
            f"{selection.operations[0]} in its own way; run them one at a time"
        )
    adopted = {}
    with function_worker(crew, selection, environment) as worker:
        for each in functions:
            (progress or Progress()).start_phase(f"{each.name}: calling it, and writing its ports")
            adopted[each.name] = worker.call(FunctionWorker.wrap, each, crew.new_folder())
        plugins = (*selection.sources.paths, *(each.plugin for each in adopted.values()))
        for chain in dict.fromkeys(each.chain_name for each in functions if each.is_stage):
            stages = [adopted[each.name] for each in functions if each.chain_name == chain]
            adopted[chain] = worker.call(FunctionWorker.wrap_chain, chain, stages)
    taken = {name for each in adopted.values() for name in each.consumed_settings}
    # A chain reads its inputs as any operation does. Numbers among them have become defaults.
    inputs = () if alone else tuple(filter(is_data, selection.inputs))
    return replace(
        selection,
        sources=replace(selection.sources, paths=plugins),
        operations=(*selection.operations, *alone),
        inputs=inputs,
        nodata=None if selection.inputs and not inputs else selection.nodata,
        settings={k: v for k, v in selection.settings.items() if k not in taken},
        functions=(),
        wrapped_functions=adopted,
    )


@contextmanager
def function_worker(
    crew: WorkerGroup, selection: Selection, environment: Mapping[str, str] | None = None
) -> Iterator[Worker[FunctionWorker]]:
    """A failure here is the function's or its examples', so it is a usage error."""
    worker: Worker[FunctionWorker] = crew.spawn(environment)
    try:
        worker.timeout = max(selection.timeout, DEFAULT_TIMEOUT)
        worker.build(FunctionWorker, selection)
        worker.timeout = selection.timeout
        yield worker
    except WorkerError as error:
        raise KernelmatchError(str(error)) from None
    worker.stop()
