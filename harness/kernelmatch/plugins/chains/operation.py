"""The one operation that a row of them makes."""

from collections import namedtuple
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from kernelmatch.core.arrays import Array
from kernelmatch.core.definitions import ChainStage, FileInfo, Operation
from kernelmatch.core.ids import STAGE_SEPARATOR
from kernelmatch.core.plugin_cwd import in_plugin_cwd
from kernelmatch.plugins.chains.generators import FEW_FRAMES, chain_generator
from kernelmatch.plugins.chains.input_warnings import chain_input_warnings
from kernelmatch.plugins.chains.tolerance import chain_expectations
from kernelmatch.plugins.chains.wiring import wire
from kernelmatch.verification.chain_stages import derive_chain_parameters, run_stages
from kernelmatch.verification.shape_inference import fixed_shape_rule, shape_rule_of


@lru_cache(maxsize=64)
@in_plugin_cwd()
def compose_chain(*stages: Operation) -> Operation:
    """Kept, because compiled kernels are found by their operation. Chains among them are opened."""
    stages = tuple(s for each in stages for s in [x.operation for x in each.stages] or [each])
    wiring = wire(stages)
    links, first, last = tuple(wiring.links), stages[0], stages[-1]
    names = shape_rule_of(last).result_names
    several: Any = namedtuple("Results", names, rename=True)  # type: ignore[misc]

    def reference(*inputs: Array, **parameters: Any) -> Any:
        results = run_stages(links, inputs, parameters)
        return several(*results) if len(results) > 1 else results[0]

    reference.__doc__ = ", then ".join(
        x.operation.name + " of each frame" * x.runs_per_frame for x in links
    )
    reaches = [_reach(link) for link in links]
    reach = None if None in reaches else sum(filter(None, reaches))
    derives = any(x.operation.derive and not x.derives_each_call for x in links)
    reads_headers = first.input_names and any(each.file_parameters for each in stages)
    chain = replace(
        first,
        name=STAGE_SEPARATOR.join(each.name for each in stages),
        reference=reference,
        input_names=tuple(wiring.input_names),
        defaults=wiring.defaults,
        inputs=chain_generator(links, first.inputs, FEW_FRAMES),
        rtol=0.0,
        atol=0.0,
        edge_cases={},
        derive=partial(derive_chain_parameters, links) if derives else None,
        bytes_moved=None,
        flops=None,
        reference_size=next(x for x in links if not x.runs_per_frame).operation.reference_size,
        updates=(),
        has_measured_tolerance=False,
        by_rows=reach == 0,
        halo=reach or None,
        file_parameters=partial(_file_parameters, links) if reads_headers else None,
        columns=last.columns,
        nodata=last.nodata,
        doubts=partial(chain_input_warnings, links, tuple(wiring.input_names))
        if any(each.doubts for each in stages)
        else None,
        known_shape_rule=None,
        plain_function=None,
        stages=links,
        chain_expectations=partial(chain_expectations, links),
    )
    return (
        replace(chain, known_shape_rule=fixed_shape_rule(chain))
        if first.known_shape_rule
        else chain
    )


def _reach(link: ChainStage) -> int | None:
    is_divisible = shape_rule_of(link.operation).can_split_rows and not link.derives_each_call
    return link.operation.halo_rows if is_divisible else None


def _file_parameters(links: Sequence[ChainStage], *files: FileInfo) -> dict[str, Any]:
    """What a stage hands on keeps the header of the chain's first input, as a written file does."""
    found: dict[str, Any] = {}
    for link in links:
        if link.operation.file_parameters:
            own = [*files[:1] * len(link.piped_dtypes), *link.extra_inputs(files)]
            found |= link.to_chain_parameters(link.operation.file_parameters(*own))
    return found
