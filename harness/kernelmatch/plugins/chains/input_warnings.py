"""What a chain's stages doubt about the user's data."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from kernelmatch.core.arrays import Array
from kernelmatch.core.definitions import FileInfo, Link, Operation
from kernelmatch.verification.chain_stages import arguments_of, run_stage, with_derived
from kernelmatch.verification.evaluate import call_with

_ROWS = 16


def rows_to_doubt(operation: Operation) -> slice:
    """Later stages only get their inputs from the references, which are too slow for it all."""
    if not operation.links or operation.reach is None:
        return slice(None)
    return slice(_ROWS + 2 * operation.reach)


def chain_doubts(
    links: Sequence[Link],
    names: Sequence[str],
    *inputs: Array,
    files: Mapping[str, FileInfo],
    **parameters: Any,
) -> Iterator[tuple[str, str]]:
    """What a stage says of a result that it is handed is said of the chain's first input."""
    last = max(number for number, link in enumerate(links) if link.operation.doubts)
    results: tuple[Array, ...] = ()
    for number, link in enumerate(links[: last + 1]):
        stage, arrays = link.operation, arguments_of(link, results, inputs)
        if stage.doubts:
            outer = [*(names[0] for _ in link.dtypes), *link.others(names)]
            known = dict(zip(stage.input_names, outer, strict=True))
            seen, own = (
                [arrays[0][0] if link.is_mapped else arrays[0], *arrays[1:]],
                link.own(parameters),
            )
            own = with_derived(link, seen, own) if link.derives_each_call else own
            own["files"] = {name: files[known[name]] for name in known}
            yield from ((known[name], text) for name, text in call_with(stage.doubts, seen, own))
        if number < last:
            results = run_stage(link, arrays, parameters).results
