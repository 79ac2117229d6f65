"""Assembles a verdict from the facts on each subject."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from kernelmatch.reports.machines import Machine, OperationSummary
from kernelmatch.reports.verdict.bottleneck import bottleneck_facts
from kernelmatch.reports.verdict.bound import bound_facts
from kernelmatch.reports.verdict.call_log import call_log_reasons
from kernelmatch.reports.verdict.cautions import caution_line, find_cautions
from kernelmatch.reports.verdict.decision import Decision, decide
from kernelmatch.reports.verdict.headline import answer_from_checks, answer_from_times
from kernelmatch.reports.verdict.model import Fact, Verdict
from kernelmatch.reports.verdict.next_step import choose_next_step
from kernelmatch.reports.verdict.other_workloads import (
    break_even_facts,
    other_dataset_facts,
    same_input_facts,
)
from kernelmatch.reports.verdict.payback import compile_facts, transfer_facts
from kernelmatch.reports.verdict.speed import call_facts, scope_winner_facts, tie_facts
from kernelmatch.reports.verdict.through_apply import apply_reasons, untimed_apply_reason
from kernelmatch.reports.wording import WIDTH, TopicLine


def build_verdicts(machine: Machine) -> list[Verdict]:
    """Return a verdict for each operation that the machine ran."""
    return [_build_verdict(machine, operation) for operation in machine.operations]


def _build_verdict(machine: Machine, operation: OperationSummary) -> Verdict:
    summary = operation.primary
    thread_limit = summary.run.environment.thread_limit
    subject = f"{operation.label}, --threads {thread_limit}" if thread_limit else operation.label

    decision = decide(summary, operation.compile_seconds)
    if decision:
        answer = answer_from_times(decision, max_width=WIDTH - len(f"{subject}: "))
    else:
        answer = answer_from_checks(operation.in_primary_run)
    if summary.workload.cautions and answer.kind != "problems":
        answer = replace(answer, kind="undecided")

    facts = list(_facts(machine, operation, decision))
    reasons = [fact.reason for fact in facts if fact.reason] if decision else []
    cautions = list(find_cautions(operation, decision))
    findings = [TopicLine(fact.topic, fact.finding) for fact in facts if fact.finding]
    findings += [TopicLine("Caution", caution.finding) for caution in cautions]
    return Verdict(
        operation,
        subject,
        answer,
        reasons=[*reasons, *call_log_reasons(summary, decision)],
        caution=caution_line(cautions),
        next_step=choose_next_step(operation, decision),
        findings=findings,
    )


def _facts(
    machine: Machine, operation: OperationSummary, decision: Decision | None
) -> Iterator[Fact]:
    """Yield the facts in the order in which they are shown."""
    summary = operation.primary
    yield from scope_winner_facts(summary)
    if decision:
        yield from call_facts(decision)
        yield from tie_facts(decision)
        yield from _start_up_facts(operation, decision)
    yield from transfer_facts(summary)
    yield from break_even_facts(operation)
    if decision:
        yield from bound_facts(decision)
    yield from bottleneck_facts(summary)
    yield from other_dataset_facts(operation)
    yield from same_input_facts(machine, operation)


def _start_up_facts(operation: OperationSummary, decision: Decision) -> Iterator[Fact]:
    """Say what is left of the gain in `apply` if that was timed, or else what compiling costs."""
    if decision.recommends_numpy:
        return
    compiling = list(compile_facts(decision, operation.compile_seconds))
    if decision.recommended.is_rival:  # The user calls it directly.
        yield from compiling
    elif reasons := list(apply_reasons(decision)):
        yield from (Fact(reason) for reason in reasons)
        yield from (replace(fact, reason="") for fact in compiling)
    else:
        yield from compiling or [Fact(untimed_apply_reason(decision))]
