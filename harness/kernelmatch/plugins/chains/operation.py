"""Builds the single `Operation` that stands for a chain of operations."""

from collections import namedtuple
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

from kernelmatch.core.arrays import Array
from kernelmatch.core.definitions import ChainStage, FileInfo, Operation
from kernelmatch.core.ids import STAGE_SEPARATOR
from kernelmatch.core.plugin_cwd import in_plugin_cwd
from kernelmatch.plugins.chains.generators import GENERATED_FRAME_COUNT, chain_generator
from kernelmatch.plugins.chains.input_warnings import chain_input_warnings
from kernelmatch.plugins.chains.tolerance import chain_expectations
from kernelmatch.plugins.chains.wiring import wire_stages
from kernelmatch.verification.chain_stages import derive_chain_parameters, run_stages
from kernelmatch.verification.shape_inference import fixed_shape_rule, shape_rule_of


@lru_cache(maxsize=64)
@in_plugin_cwd()
def compose_chain(*parts: Operation) -> Operation:
    """Return the operation that runs these in turn. A part that is a chain gives its stages.

    The same parts give the same object, because compiled kernels are looked up by it.
    """
    operations: list[Operation] = []
    for part in parts:
        operations += [stage.operation for stage in part.stages] or [part]
    first, last = operations[0], operations[-1]
    wiring = wire_stages(operations)
    stages, input_names = tuple(wiring.stages), tuple(wiring.input_names)
    halo_rows = _total_halo_rows(stages)
    derives = any(stage.operation.derive and not stage.derives_each_call for stage in stages)
    reads_headers = first.input_names and any(operation.file_parameters for operation in operations)
    has_warnings = any(operation.doubts for operation in operations)
    sizing_stage = next(stage for stage in stages if not stage.runs_per_frame)
    chain = replace(
        first,
        name=STAGE_SEPARATOR.join(operation.name for operation in operations),
        reference=_chain_reference(stages),
        input_names=input_names,
        defaults=wiring.defaults,
        inputs=chain_generator(stages, first.inputs, GENERATED_FRAME_COUNT),
        rtol=0.0,
        atol=0.0,
        edge_cases={},
        derive=partial(derive_chain_parameters, stages) if derives else None,
        bytes_moved=None,
        flops=None,
        reference_size=sizing_stage.operation.reference_size,
        updates=(),
        has_measured_tolerance=False,
        by_rows=halo_rows == 0,
        halo=halo_rows or None,
        file_parameters=partial(_file_parameters, stages) if reads_headers else None,
        columns=last.columns,
        nodata=last.nodata,
        doubts=partial(chain_input_warnings, stages, input_names) if has_warnings else None,
        known_shape_rule=None,
        plain_function=None,
        is_jitted=False,
        generators=None,  # Each stage is reseeded by itself.
        stages=stages,
        chain_expectations=partial(chain_expectations, stages),
    )
    if first.known_shape_rule:
        return replace(chain, known_shape_rule=fixed_shape_rule(chain))
    return chain


def _chain_reference(stages: Sequence[ChainStage]) -> Callable[..., Any]:
    result_names = shape_rule_of(stages[-1].operation).result_names
    results_class: Any = namedtuple("Results", result_names, rename=True)  # type: ignore[misc]

    def reference(*inputs: Array, **parameters: Any) -> Any:
        results = run_stages(stages, inputs, parameters)
        return results_class(*results) if len(results) > 1 else results[0]

    reference.__doc__ = ", then ".join(
        f"{stage.operation.name} of each frame" if stage.runs_per_frame else stage.operation.name
        for stage in stages
    )
    return reference


def _total_halo_rows(stages: Sequence[ChainStage]) -> int | None:
    """Return the sum of the stages' halos, or None if any stage cannot run in bands."""
    total = 0
    for stage in stages:
        can_split = shape_rule_of(stage.operation).can_split_rows and not stage.derives_each_call
        if not can_split or stage.operation.halo_rows is None:
            return None
        total += stage.operation.halo_rows
    return total


def _file_parameters(stages: Sequence[ChainStage], *files: FileInfo) -> dict[str, Any]:
    """Return the parameters that the stages take from file headers.

    A piped result keeps the header of the chain's first input, as a written file would.
    """
    parameters: dict[str, Any] = {}
    for stage in stages:
        if stage.operation.file_parameters:
            stage_files = [files[0]] * len(stage.piped_dtypes) + stage.extra_inputs(files)
            parameters |= stage.to_chain_parameters(stage.operation.file_parameters(*stage_files))
    return parameters
