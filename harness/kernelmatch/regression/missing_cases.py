"""Finds the selected cases that the base has and the head's plan lacks."""

from __future__ import annotations

from kernelmatch.core.selection import is_selected
from kernelmatch.core.text import join_names
from kernelmatch.regression.findings import Finding
from kernelmatch.regression.inventory import Inventory
from kernelmatch.regression.versions import CodeVersion
from kernelmatch.workloads.plan import Plan


def missing_cases(
    base: CodeVersion,
    base_inventory: Inventory,
    head: CodeVersion,
    head_inventory: Inventory,
    plan: Plan,
) -> list[Finding]:
    """A removed implementation lets the gate pass. One that has lost a workload does not."""
    selection, findings = head.selection, []
    for name in sorted(base_inventory.implementations):
        if selection.operations and name.operation not in selection.operations:
            continue
        if not is_selected(name, selection.backends, selection.implementations):
            continue
        if name not in head_inventory.implementations:
            findings.append(Finding(name, "", "", "removed"))
        elif name not in base_inventory.installed:
            reason = _describe_lost_workloads(name.operation, base, base_inventory, head, plan)
            if reason:
                findings.append(Finding(name, "", "", "skipped", reason, not_compared=True))
    return findings


def _describe_lost_workloads(
    operation: str, base: CodeVersion, base_inventory: Inventory, head: CodeVersion, plan: Plan
) -> str:
    """Return "" if the head runs on all the requested datasets and sizes that the base did."""
    selection, base_rank = head.selection, base_inventory.ranks[operation]
    base_datasets = base_inventory.datasets[operation].intersection(selection.datasets)
    ranks = {len(size) for size in selection.sizes}
    if (selection.datasets and not base_datasets) or (ranks and base_rank not in ranks):
        return ""  # The base did not run on this selection either.
    planned = [
        workload
        for operation_plan in plan.operations
        for workload in operation_plan.workloads
        if workload.operation == operation
    ]
    if lost := base_datasets - {workload.dataset for workload in planned}:
        return f"it no longer runs on the dataset {join_names(sorted(lost))}"
    before = base.selection.wrapped_functions.get(operation)
    after = head.selection.wrapped_functions.get(operation)
    is_resized = bool(ranks) or selection.preset == "sweep"
    became_fixed = before and after and before.is_resizable and not after.is_resizable
    keeps_rank = any(len(workload.size or ()) == base_rank for workload in planned)
    if (is_resized and became_fixed) or (ranks and not keeps_rank):
        return "it no longer takes the sizes that were asked for"
    return ""
