"""Why the winner is no faster, and how many calls pay for its transfer and its compile."""

from __future__ import annotations

import math
from dataclasses import dataclass

from kernelmatch.core.scopes import (
    FIRST_CALL,
    JOB,
    KERNEL,
    RESIDENT,
    STAGED,
    WITHOUT_TRANSFER,
    scope_named,
)
from kernelmatch.core.units import format_seconds, format_three_digits
from kernelmatch.reports.machines import OperationSummary
from kernelmatch.reports.ranking import beats, rank, rank_roundtrip
from kernelmatch.reports.summaries import RESIDENT_FIRST, CaseSummary, WorkloadSummary
from kernelmatch.reports.verdict.decision import Decision
from kernelmatch.reports.wording import format_percent

NEAR_CEILING = 0.7
# A kernel this short is mostly the cost of starting one, whatever share of a copy it reaches.
LAUNCH_FLOOR_S = 10e-6
# A first call that costs less than this extra compiled nothing.
LEAST_COMPILE_S = 5e-3


def calls_to_repay(cost: float, saving: float) -> int:
    return math.floor(cost / saving) + 1


@dataclass(frozen=True)
class Payback:
    """How many calls of `entry`, each of which saves time over `rival`, repay a cost."""

    entry: CaseSummary
    rival: CaseSummary
    cost: float
    saving: float
    calls: int
    unit: str = "call"


def transfer_payback(contest: WorkloadSummary) -> Payback | None:
    """Only where the GPU wins on resident data and the transfer takes that away."""
    resident, trip = rank(contest, *RESIDENT_FIRST), rank_roundtrip(contest)
    if not (resident and resident.best_cpu and trip) or trip.gpu_wins:
        return None
    cpu, scope, paybacks = resident.best_cpu, resident.scope, []
    for gpu in resident.gpus_that_beat(cpu):
        if trip.scope in gpu.times:
            copies = max(0.0, gpu.median(trip.scope) - gpu.median(scope))
            saving = cpu.median(scope) - gpu.median(scope)
            # One call is the round trip itself, which has just been found not to win.
            calls = max(2, calls_to_repay(copies, saving))
            paybacks.append(Payback(gpu, cpu, copies, saving, calls))
    return min(paybacks, key=lambda payback: payback.calls, default=None)


def first_call_contest(study: OperationSummary) -> WorkloadSummary | None:
    """A sweep measures first calls at its smallest size only, so look beyond the headline."""
    same_run = [each for each in study.summaries if each.run is study.primary.run]
    return next((c for c in (study.primary, *same_run) if c.timed(FIRST_CALL)), None)


def compile_times(study: OperationSummary) -> dict[str, float]:
    """By name: what a first call takes beyond a steady one."""
    measured = first_call_contest(study)
    return (
        {entry.name: _start_up(entry) for entry in measured.timed(FIRST_CALL)} if measured else {}
    )


def compile_payback(study: OperationSummary, decision: Decision) -> Payback | None:
    """For what the verdict names: a GPU against the best CPU code, or a CPU against NumPy."""
    winner, ranking, scope = decision.recommendation.entry, decision.ranking, decision.ranking.scope
    rival = ranking.best_cpu if winner.is_gpu else ranking.numpy
    cost = compile_times(study).get(winner.name, 0)
    if not (rival and beats(winner, rival, scope)) or cost < LEAST_COMPILE_S:
        return None
    saving = rival.median(scope) - winner.median(scope)
    unit = "timed job" if scope == JOB else "call"
    return Payback(winner, rival, cost, saving, calls_to_repay(cost, saving), unit)


def _start_up(entry: CaseSummary) -> float:
    steady = next((entry.median(scope) for scope in RESIDENT_FIRST if scope in entry.times), 0.0)
    return max(0.0, entry.median(FIRST_CALL) - steady)


def limit(contest: WorkloadSummary) -> str | None:
    """What holds back the fastest implementation, and the fastest on a GPU once it must copy."""
    without, trip = rank(contest, *WITHOUT_TRANSFER), rank_roundtrip(contest)
    winner = (without.best_gpu or without.fastest) if without else None
    # Of kernels that tie, people would take the one that is quickest to call.
    called = rank(contest, RESIDENT)
    rival = called.best_gpu if called else None
    if winner and rival and KERNEL in winner.times.keys() & rival.times.keys():
        winner = winner if beats(winner, rival, KERNEL) else rival
    sentences = [
        _kernel_limit(winner) if winner else None,
        _transfer_limit(contest, trip.best_gpu, trip.scope) if trip and trip.best_gpu else None,
    ]
    return " ".join(filter(None, sentences)) or None


def _kernel_limit(entry: CaseSummary) -> str | None:
    if KERNEL not in entry.times:
        return None
    kernel = entry.median(KERNEL)
    if entry.is_gpu and RESIDENT in entry.times and entry.median(RESIDENT) > 2 * kernel:
        return (
            f"Launch cost: {entry.name} works for {format_seconds(kernel)} of a "
            f"{format_seconds(entry.median('resident'))} call."
        )
    if kernel < LAUNCH_FLOOR_S:
        cost = "Launch cost" if entry.is_gpu else "The cost of a call"
        return f"{cost}: {entry.name} works for only {format_seconds(kernel)}."
    if entry.ceiling_share is None or entry.gb_per_s is None:
        return None
    if "beyond_ceiling" in entry.flags(KERNEL):
        return None  # The copy was evidently no ceiling, so it explains nothing.
    cause = (
        "Memory bandwidth"
        if entry.ceiling_share >= NEAR_CEILING
        else "Arithmetic or the access pattern, not bandwidth"
    )
    work = (
        f"does {format_three_digits(entry.gflop_per_s)} GFLOP/s and " if entry.gflop_per_s else ""
    )
    return (
        f"{cause}: {entry.name} {work}moves {format_three_digits(entry.gb_per_s)} GB/s, "
        f"{format_percent(entry.ceiling_share)} of a plain copy's rate."
    )


def _transfer_limit(contest: WorkloadSummary, entry: CaseSummary, trip: str) -> str | None:
    work = next((entry.median(scope) for scope in RESIDENT_FIRST if scope in entry.times), None)
    if work is None or (copies := entry.median(trip) - work) <= work:
        return None
    workload = contest.workload
    nbytes = workload.nbytes - sum(each.nbytes for each in workload.inputs if each.is_setup)
    nbytes = sum(workload.min_transfer_bytes) if trip == STAGED else nbytes
    share = min(0.99, copies / entry.median(trip))
    return (
        f"{scope_named(trip).condition.capitalize()}, the bus: copies take "
        f"{'over ' if share == 0.99 else ''}{format_percent(share)} of the round trip, "
        f"at {format_three_digits(nbytes / copies / 1e9)} GB/s."
    )
