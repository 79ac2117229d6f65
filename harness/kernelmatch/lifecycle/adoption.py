"""Turning the plain functions of a selection into plug-ins, in a worker, before anything else."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace

from kernelmatch.adopting.adopter import Adopter
from kernelmatch.base.errors import KernelmatchError
from kernelmatch.base.progress import Progress
from kernelmatch.model.failure import WorkerError
from kernelmatch.model.selection import DEFAULT_TIMEOUT, Selection
from kernelmatch.workers.crew import Crew
from kernelmatch.workers.worker import Worker


def adopt(
    crew: Crew,
    selection: Selection,
    progress: Progress | None = None,
    environment: Mapping[str, str] | None = None,
) -> Selection:
    """The same selection in terms of operations, whose datasets hold the examples."""
    functions = list(dict.fromkeys(selection.functions))
    if not functions:
        return selection
    names = [each.name for each in functions]
    if twice := [name for name in names if [*names, *selection.operations].count(name) > 1]:
        raise KernelmatchError(f"two things to run are named {twice[0]}; run them one at a time")
    if selection.inputs and selection.operations:
        raise KernelmatchError(
            f"the function {names[0]} takes its inputs as they are stored, and the operation "
            f"{selection.operations[0]} in its own way; run them one at a time"
        )
    adopted = {}
    with adopter(crew, selection, environment) as worker:
        for each in functions:
            (progress or Progress()).announce(f"{each.name}: calling it, and writing its ports")
            adopted[each.name] = worker.call(Adopter.adopt, each, crew.new_folder())
    taken = {name for each in adopted.values() for name in each.not_parameters}
    plugins = (*selection.sources.paths, *(each.plugin for each in adopted.values()))
    return replace(
        selection,
        sources=replace(selection.sources, paths=plugins),
        operations=(*selection.operations, *adopted),
        inputs=(),
        nodata=None if selection.inputs else selection.nodata,
        settings={k: v for k, v in selection.settings.items() if k not in taken},
        functions=(),
        adopted=adopted,
    )


@contextmanager
def adopter(
    crew: Crew, selection: Selection, environment: Mapping[str, str] | None = None
) -> Iterator[Worker[Adopter]]:
    """A failure here is the function's or its examples', so it is a usage error."""
    worker: Worker[Adopter] = crew.spawn(environment)
    try:
        worker.timeout = max(selection.timeout, DEFAULT_TIMEOUT)
        worker.build(Adopter, selection)
        worker.timeout = selection.timeout
        yield worker
    except WorkerError as error:
        raise KernelmatchError(str(error)) from None
    worker.stop()
