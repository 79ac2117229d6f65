"""The cases that the selection has in the old code, and that today's plan lacks."""

from __future__ import annotations

from kernelmatch.core.selection import is_selected
from kernelmatch.core.text import join_names
from kernelmatch.regression.findings import Finding
from kernelmatch.regression.inventory import Inventory
from kernelmatch.regression.versions import CodeVersion
from kernelmatch.workloads.plan import Plan


def missing_cases(
    old: CodeVersion, then: Inventory, new: CodeVersion, now: Inventory, plan: Plan
) -> list[Finding]:
    """A removed implementation may pass. One that remains without its workload may not."""
    selection, findings = new.selection, []
    for name in sorted(then.names):
        is_named = name.operation in (selection.operations or [name.operation])
        if not (is_named and is_selected(name, selection.backends, selection.implementations)):
            continue
        if name not in now.names:
            findings.append(Finding(name, "", "", "removed"))
        elif name in then.own and (why := _lost_workloads(name.operation, old, then, new, plan)):
            findings.append(Finding(name, "", "", "skipped", why, not_compared=True))
    return findings


def _lost_workloads(
    operation: str, old: CodeVersion, then: Inventory, new: CodeVersion, plan: Plan
) -> str:
    """Empty if the operation still runs on all that was asked for and that it ran on before."""
    selection = new.selection
    datasets = then.datasets[operation].intersection(selection.datasets)
    ranks = {len(size) for size in selection.sizes}
    if (selection.datasets and not datasets) or (ranks and then.ranks[operation] not in ranks):
        return ""
    workloads = [w for part in plan.operations for w in part.workloads if w.operation == operation]
    if selection.datasets and (lost := datasets - {workload.dataset for workload in workloads}):
        return f"it no longer runs on the dataset {join_names(sorted(lost))}"
    before, after = (version.selection.wrapped_functions.get(operation) for version in (old, new))
    is_resized = bool(ranks) or selection.preset == "sweep"
    became_fixed = before and after and before.is_resizable and not after.is_resizable
    has_rank = any(len(workload.size or ()) == then.ranks[operation] for workload in workloads)
    if (is_resized and became_fixed) or (ranks and not has_rank):
        return "it no longer takes the sizes that were asked for"
    return ""
