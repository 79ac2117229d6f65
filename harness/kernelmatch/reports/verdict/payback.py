"""These facts say how many calls it takes to repay the transfer and the compile time."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

from kernelmatch.core.scopes import JOB, scope_named
from kernelmatch.core.text import pluralise
from kernelmatch.core.units import format_seconds
from kernelmatch.reports.ranking import beats, rank, rank_roundtrip
from kernelmatch.reports.summaries import RESIDENT_FIRST, CaseSummary, WorkloadSummary
from kernelmatch.reports.verdict.decision import Decision
from kernelmatch.reports.verdict.model import Fact
from kernelmatch.reports.wording import first_that_fits

# A first call that costs less than this much extra compiled nothing.
MIN_COMPILE_SECONDS = 5e-3


def calls_to_repay(cost: float, saving_per_call: float) -> int:
    """Return the smallest number of calls whose savings exceed the cost."""
    return math.floor(cost / saving_per_call) + 1


def transfer_facts(summary: WorkloadSummary) -> Iterator[Fact]:
    """Say how many calls on resident data repay one upload and one download."""
    resident, roundtrip = rank(summary, *RESIDENT_FIRST), rank_roundtrip(summary)
    if not (resident and resident.best_gpu and resident.best_cpu):
        return
    if not (roundtrip and roundtrip.has_both_sides):
        return
    scope, cpu = resident.scope, resident.best_cpu
    if roundtrip.gpu_wins:
        yield Fact(
            "The GPU repays its transfer in the first call; "
            f"on resident data a call takes {resident.best_gpu.time_text(scope)}."
        )
    elif not resident.gpu_wins:
        yield Fact(
            "The GPU never repays its transfer: even on resident data it does not beat the CPU."
        )
    elif gpus := [gpu for gpu in resident.gpus_that_beat(cpu) if roundtrip.scope in gpu.times]:
        paybacks = [_transfer_payback(gpu, cpu, scope, roundtrip.scope) for gpu in gpus]
        _, soonest = min(paybacks, key=lambda payback: payback[0])
        yield soonest


def _transfer_payback(
    gpu: CaseSummary, cpu: CaseSummary, scope: str, roundtrip_scope: str
) -> tuple[int, Fact]:
    """Return the number of calls after which `gpu` is ahead of `cpu`, and the fact that says so."""
    copy_seconds = max(0.0, gpu.median(roundtrip_scope) - gpu.median(scope))
    saving = cpu.median(scope) - gpu.median(scope)
    # A single call is the round trip itself, which is known not to win.
    calls = max(2, calls_to_repay(copy_seconds, saving))
    repays = f"The GPU repays its transfer from {pluralise(calls, 'call')} on resident data"
    return calls, Fact(
        first_that_fits(f"{repays} ({gpu.name}, {gpu.time_text(scope)} a call).", f"{repays}."),
        "Transfer cost",
        f"On resident data, {gpu.name} saves {format_seconds(saving)} a call over {cpu.name}, and "
        f"the copies cost {format_seconds(copy_seconds)}. To keep data on the GPU, chain "
        "operations (A+B), or give km.apply device arrays.",
    )


def compile_facts(decision: Decision, compile_seconds: Mapping[str, float]) -> Iterator[Fact]:
    """Say how many calls repay compiling: a GPU's over the best CPU code, a CPU's over NumPy."""
    ranking, entry, scope = decision.ranking, decision.recommended, decision.ranking.scope
    other = ranking.best_cpu if entry.is_gpu else ranking.numpy
    cost = compile_seconds.get(entry.name, 0)
    if cost < MIN_COMPILE_SECONDS or other is None or not beats(entry, other, scope):
        return
    saving = other.median(scope) - entry.median(scope)
    unit = "timed job" if scope == JOB else "call"
    calls = pluralise(calls_to_repay(cost, saving), unit)
    caveat = "" if scope == JOB else ", not counting what apply adds to each"
    reason = f"Compiling takes {format_seconds(cost)}, which is repaid from {calls}{caveat}."

    condition = f" {scope_named(scope).condition}" if entry.is_gpu and scope != JOB else ""
    finding = f"{reason} Each {unit}{condition} saves {format_seconds(saving)} over {other.name}."
    if (other_cost := compile_seconds.get(other.name, 0)) > cost / 10:
        finding += f" The {format_seconds(other_cost)} of compiling {other.name} is not subtracted."
    yield Fact(reason, "Compile cost", finding)
