"""Checks that an operation's own definition can tell a right kernel from a wrong one."""

from collections.abc import Iterator, Mapping
from typing import Any

from kernelmatch.core.definitions import Operation
from kernelmatch.core.text import join_names
from kernelmatch.plugins.implementation_record import docstring_summary
from kernelmatch.results.records import OperationRecord
from kernelmatch.verification.halo import require_true_halo
from kernelmatch.verification.loose_tolerance import refuse_loose_tolerance
from kernelmatch.verification.probes import Probes, probes_for
from kernelmatch.verification.problem import MEASURED_DESCRIPTION, describe_tolerance
from kernelmatch.verification.shape_inference import infer_shape_rule


def check_operation(
    operation: Operation, settings: Mapping[str, Any], notes: list[str]
) -> tuple[OperationRecord, Probes | None]:
    """Return the operation's record and its probes, and add notes on where its checks are weak.

    Raise if its edge cases, its tolerance or its halo would make the checks false or empty.
    """
    summary = docstring_summary(operation.reference)
    if operation.known_shape_rule:  # It cannot be run on small inputs.
        return OperationRecord(operation.name, summary, MEASURED_DESCRIPTION), None
    probes = probes_for(operation, settings)
    probes.require_valid_edge_cases()
    refuse_loose_tolerance(operation, probes.ordinary)
    require_true_halo(operation, infer_shape_rule(operation, settings=settings), settings)
    notes += _notes_on_weak_checks(operation, probes)
    tolerance = describe_tolerance(operation, probes.ordinary)
    return OperationRecord(operation.name, summary, tolerance), probes


def _notes_on_weak_checks(operation: Operation, probes: Probes) -> Iterator[str]:
    name = operation.name
    if probes.skipped:
        yield (
            f"{name} was not probed at {', '.join(probes.skipped)}, "
            "which its generator or reference does not accept, or where it reads unset memory"
        )
    if probes.refill is None and not probes.variations:
        advice = "make its generator vary more" if operation.input_names else "it takes no array"
        yield (
            f"no other inputs of {name} were found that change its answer, so a cached "
            f"result would pass; {advice}"
        )
    if operation.stages:  # The parameters of a chain are tried on each stage alone.
        return
    untested = [
        parameter
        for parameter, changed in probes.changed_parameters.items()
        if changed is None and operation.defaults[parameter] is not None
    ]
    if untested:
        yield (
            f"no other value of {join_names(untested)} was found that changes the answer of "
            f"{name}, so a kernel that ignores it would pass; try some with --vary"
        )
