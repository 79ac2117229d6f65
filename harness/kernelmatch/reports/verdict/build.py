"""What a machine's runs say of each operation: a short decision, and the findings behind it."""

from __future__ import annotations

from dataclasses import dataclass, replace

from kernelmatch.reports.machines import Machine, OperationSummary
from kernelmatch.reports.verdict.answer import Answer, answer_for, answer_without_times
from kernelmatch.reports.verdict.cautions import cautions_of
from kernelmatch.reports.verdict.costs import compile_times
from kernelmatch.reports.verdict.decision import decide
from kernelmatch.reports.verdict.findings import TopicLine, findings_of
from kernelmatch.reports.verdict.next_step import NextStep, next_step
from kernelmatch.reports.verdict.reasons import reasons_for
from kernelmatch.reports.wording import WIDTH


@dataclass(frozen=True)
class Verdict:
    operation: OperationSummary
    subject: str
    """The operation, with the limit on threads if there was one."""
    answer: Answer
    reasons: list[str]
    next_step: NextStep
    findings: list[TopicLine]

    @property
    def headline(self) -> str:
        return f"{self.subject}: {self.answer.text}"


def build_verdicts(machine: Machine) -> list[Verdict]:
    return [_verdict(machine, study) for study in machine.operations]


def _verdict(machine: Machine, study: OperationSummary) -> Verdict:
    contest = study.primary
    limit = contest.run.environment.thread_limit
    subject = f"{study.label}, --threads {limit}" if limit else study.label
    if decision := decide(contest, compile_times(study)):
        answer = answer_for(decision, WIDTH - len(f"{subject}: "))
    else:
        answer = answer_without_times([each for each in study.summaries if each.run is contest.run])
    if contest.workload.cautions and answer.choice != "broken":
        answer = replace(answer, choice="open")
    cautions = list(cautions_of(study, decision))
    findings = findings_of(machine, study, decision)
    findings += [TopicLine("Caution", each.text) for each in cautions]
    reasons = reasons_for(study, decision, cautions)
    return Verdict(study, subject, answer, reasons, next_step(study, decision), findings)
