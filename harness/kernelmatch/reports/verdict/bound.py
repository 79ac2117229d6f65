"""These facts give the most that any GPU could gain, as limited by the bus or by reading files."""

from __future__ import annotations

from collections.abc import Iterator

from kernelmatch.core.scopes import JOB, PINNED
from kernelmatch.core.units import format_bytes, format_seconds
from kernelmatch.reports.ranking import Ranking, baseline_name, rank, rank_roundtrip
from kernelmatch.reports.summaries import RESIDENT_FIRST
from kernelmatch.reports.verdict.decision import Decision
from kernelmatch.reports.verdict.model import Fact
from kernelmatch.reports.wording import first_that_fits, format_percent, format_ratio

BUS = "PCIe 5"
# This is the rate in each direction of 16 lanes, with 128b/130b coding and no other overhead.
BUS_BYTES_PER_SECOND = 16 * 32e9 / 8 * 128 / 130


def bound_facts(decision: Decision) -> Iterator[Fact]:
    """Give at most one bound: that of the bus if no GPU was timed, or else that of reading."""
    bus, reading = _bus_fact(decision), _reading_fact(decision)
    if bus:
        yield bus
    if reading:
        yield Fact(topic=reading.topic, finding=reading.finding) if bus else reading


def _bus_fact(decision: Decision) -> Fact | None:
    summary = decision.summary
    if any(entry.is_gpu and entry.times for entry in summary.entries):
        return None
    ranking = rank_roundtrip(summary) or rank(summary, PINNED, *RESIDENT_FIRST)
    # The upload and the download can run at once, so only the larger one counts.
    nbytes = max(summary.workload.min_transfer_bytes)
    if not (ranking and nbytes):
        return None
    seconds = nbytes / BUS_BYTES_PER_SECOND
    bound = f"with transfer on {BUS}, {_no_gpu_can_exceed(decision, ranking, seconds)}"
    if seconds >= ranking.fastest.median(ranking.scope):
        bound += ", so none wins"
    return Fact(
        first_that_fits(f"A bound, not measured: {bound}.", f"A bound: {bound}."),
        "Bound",
        f"Not a measurement. A call must send {format_bytes(nbytes)} one way, which takes at least "
        f"{format_seconds(seconds)} on 16 lanes of {BUS}, even if the card computes in no time. "
        "Each older generation of PCIe has half the rate, and real cards reach less. The bound "
        "does not apply to data that stays on the card, or to a GPU that shares the CPU's memory.",
    )


def _reading_fact(decision: Decision) -> Fact | None:
    summary = decision.summary
    job, measured_seconds, ranking = summary.job, summary.reading_seconds, rank(summary, JOB)
    if not (job and measured_seconds and ranking):
        return None
    fastest = ranking.fastest
    # Noise can make reading alone seem to take longer than the whole job.
    seconds = min(measured_seconds, fastest.median(JOB))
    finding = (
        f"Reading and decoding alone take {format_seconds(measured_seconds)}, "
        f"{format_percent(seconds / fastest.median(JOB))} of {fastest.name}'s "
        f"{fastest.time_text(JOB)}. Jobs leave out start-up and compiling."
    )
    if job.calls < job.all_calls:
        finding += (
            f" They were timed on {job.calls:,} of {job.all_calls:,} frames or sets of files."
        )
    return Fact(
        f"Reading alone takes {format_seconds(seconds)}, "
        f"so from files to files {_no_gpu_can_exceed(decision, ranking, seconds)}.",
        "Reading",
        finding,
    )


def _no_gpu_can_exceed(decision: Decision, ranking: Ranking, min_seconds: float) -> str:
    """Word the bound as a speed-up over NumPy, or over the best CPU code in a run without NumPy."""
    baseline = ranking.numpy or ranking.best_cpu or ranking.fastest
    name = baseline_name(baseline, decision.recommended) if ranking.numpy else baseline.name
    speedup = format_ratio(baseline.median(ranking.scope) / min_seconds)
    return f"no GPU can be over {speedup} as fast as {name}"
