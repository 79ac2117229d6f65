"""This fact says what limits the winner: launch cost, memory bandwidth, arithmetic or the bus."""

from __future__ import annotations

from collections.abc import Iterator

from kernelmatch.core.scopes import KERNEL, RESIDENT, STAGED, WITHOUT_TRANSFER, scope_named
from kernelmatch.core.units import format_three_digits
from kernelmatch.reports.ranking import beats, rank, rank_roundtrip
from kernelmatch.reports.summaries import CaseSummary, WorkloadSummary
from kernelmatch.reports.verdict.model import Fact
from kernelmatch.reports.wording import format_percent

MIN_BANDWIDTH_BOUND_SHARE = 0.7
# A shorter kernel is mostly the cost of starting one, whatever share of a copy's rate it reaches.
MAX_LAUNCH_BOUND_SECONDS = 10e-6


def bottleneck_facts(summary: WorkloadSummary) -> Iterator[Fact]:
    """Name the bottleneck of the fastest kernel, and that of the fastest round trip on a GPU."""
    sentences = _kernel_bottleneck(summary), _transfer_bottleneck(summary)
    yield Fact(topic="Limited by", finding=" ".join(filter(None, sentences)))


def _fastest_kernel(summary: WorkloadSummary) -> CaseSummary | None:
    """Prefer a GPU and, among kernels that tie, the one that is quickest to call."""
    if (ranking := rank(summary, *WITHOUT_TRANSFER)) is None:
        return None
    fastest = ranking.best_gpu or ranking.fastest
    resident = rank(summary, RESIDENT)
    quickest_call = resident.best_gpu if resident else None
    if quickest_call and KERNEL in fastest.times and KERNEL in quickest_call.times:
        return fastest if beats(fastest, quickest_call, KERNEL) else quickest_call
    return fastest


def _kernel_bottleneck(summary: WorkloadSummary) -> str:
    entry = _fastest_kernel(summary)
    if entry is None or KERNEL not in entry.times:
        return ""
    kernel_seconds = entry.median(KERNEL)
    if entry.is_gpu and RESIDENT in entry.times and entry.median(RESIDENT) > 2 * kernel_seconds:
        return (
            f"Launch cost: {entry.name} works for {entry.time_text(KERNEL)} of a "
            f"{entry.time_text(RESIDENT)} call."
        )
    if kernel_seconds < MAX_LAUNCH_BOUND_SECONDS:
        cause = "Launch cost" if entry.is_gpu else "The cost of a call"
        return f"{cause}: {entry.name} works for only {entry.time_text(KERNEL)}."
    if entry.ceiling_share is None or entry.gb_per_s is None:
        return ""
    if "beyond_ceiling" in entry.flags(KERNEL):
        return ""  # The copy was evidently no ceiling, so it explains nothing.
    if entry.ceiling_share >= MIN_BANDWIDTH_BOUND_SHARE:
        cause = "Memory bandwidth"
    elif summary.workload.has_uncounted_steps:
        return ""  # Each step may move the arrays again, at the full rate.
    else:
        cause = "Arithmetic or the access pattern, not bandwidth"
    rates = f"moves {format_three_digits(entry.gb_per_s)} GB/s"
    if entry.gflop_per_s:
        rates = f"does {format_three_digits(entry.gflop_per_s)} GFLOP/s and {rates}"
    share = format_percent(entry.ceiling_share)
    return f"{cause}: {entry.name} {rates}, {share} of a plain copy's rate."


def _transfer_bottleneck(summary: WorkloadSummary) -> str:
    """Blame the bus if copies take over half of the best GPU round trip."""
    ranking = rank_roundtrip(summary)
    if not (ranking and ranking.best_gpu) or ranking.best_gpu.call_seconds is None:
        return ""
    roundtrip_seconds = ranking.best_gpu.median(ranking.scope)
    copy_seconds = roundtrip_seconds - ranking.best_gpu.call_seconds
    if copy_seconds <= ranking.best_gpu.call_seconds:
        return ""
    workload = summary.workload
    if ranking.scope == STAGED:
        nbytes = sum(workload.min_transfer_bytes)
    else:
        nbytes = workload.nbytes - sum(array.nbytes for array in workload.inputs if array.is_setup)
    share = copy_seconds / roundtrip_seconds
    return (
        f"{scope_named(ranking.scope).condition.capitalize()}, the bus: copies take "
        f"{'over 99%' if share >= 0.99 else format_percent(share)} of the round trip, "
        f"at {format_three_digits(nbytes / copy_seconds / 1e9)} GB/s."
    )
