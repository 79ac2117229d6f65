"""Collects the warnings that a chain's stages give about the user's data (their `doubts=`)."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from kernelmatch.core.arrays import Array
from kernelmatch.core.definitions import ChainStage, FileInfo, Operation
from kernelmatch.verification.chain_stages import (
    run_stage,
    stage_arguments,
    with_derived_parameters,
)
from kernelmatch.verification.evaluate import call_with_accepted

_CHECKED_ROWS = 16


def rows_checked_for_warnings(operation: Operation) -> slice:
    """Return the rows of the inputs that an operation's warnings are based on.

    A later stage's inputs come from the references, which are too slow to run on a whole raster.
    """
    if not operation.stages or operation.halo_rows is None:
        return slice(None)
    return slice(_CHECKED_ROWS + 2 * operation.halo_rows)


def chain_input_warnings(
    stages: Sequence[ChainStage],
    input_names: Sequence[str],
    *inputs: Array,
    files: Mapping[str, FileInfo],
    **parameters: Any,
) -> Iterator[tuple[str, str]]:
    """Yield each warning with the name of the chain's input that it is about.

    A warning about an earlier stage's result is put down to the chain's first input.
    """
    last = max(index for index, stage in enumerate(stages) if stage.operation.doubts)
    results: tuple[Array, ...] = ()
    for index, stage in enumerate(stages[: last + 1]):
        arrays = stage_arguments(stage, results, inputs)
        if find_warnings := stage.operation.doubts:
            piped_names = [input_names[0]] * len(stage.piped_dtypes)
            sources = [*piped_names, *stage.extra_inputs(input_names)]
            chain_names = dict(zip(stage.operation.input_names, sources, strict=True))
            args = [arrays[0][0] if stage.runs_per_frame else arrays[0], *arrays[1:]]
            kwargs = stage.to_stage_parameters(parameters)
            if stage.derives_each_call:
                kwargs = with_derived_parameters(stage, args, kwargs)
            kwargs["files"] = {name: files[source] for name, source in chain_names.items()}
            for name, warning in call_with_accepted(find_warnings, args, kwargs):
                yield chain_names[name], warning
        if index < last:
            results = run_stage(stage, arrays, parameters).results
