"""What a chain's stages doubt about the user's data."""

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

_ROWS = 16


def rows_checked_for_warnings(operation: Operation) -> slice:
    """Later stages only get their inputs from the references, which are too slow for it all."""
    if not operation.stages or operation.halo_rows is None:
        return slice(None)
    return slice(_ROWS + 2 * operation.halo_rows)


def chain_input_warnings(
    links: Sequence[ChainStage],
    names: Sequence[str],
    *inputs: Array,
    files: Mapping[str, FileInfo],
    **parameters: Any,
) -> Iterator[tuple[str, str]]:
    """What a stage says of a result that it is handed is said of the chain's first input."""
    last = max(number for number, link in enumerate(links) if link.operation.doubts)
    results: tuple[Array, ...] = ()
    for number, link in enumerate(links[: last + 1]):
        stage, arrays = link.operation, stage_arguments(link, results, inputs)
        if stage.doubts:
            outer = [*(names[0] for _ in link.piped_dtypes), *link.extra_inputs(names)]
            known = dict(zip(stage.input_names, outer, strict=True))
            seen, own = (
                [arrays[0][0] if link.runs_per_frame else arrays[0], *arrays[1:]],
                link.to_stage_parameters(parameters),
            )
            own = with_derived_parameters(link, seen, own) if link.derives_each_call else own
            own["files"] = {name: files[known[name]] for name in known}
            yield from (
                (known[name], text) for name, text in call_with_accepted(stage.doubts, seen, own)
            )
        if number < last:
            results = run_stage(link, arrays, parameters).results
