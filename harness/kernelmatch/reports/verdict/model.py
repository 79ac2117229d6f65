"""These classes hold a verdict's words, ready for any output format."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from kernelmatch.reports.machines import OperationSummary
from kernelmatch.reports.wording import TopicLine

# "undecided" means that the times cannot settle the question. With "verified" and "problems" there
# are no times to go by, and they say whether every implementation passed.
AnswerKind = Literal["gpu", "depends", "cpu", "no-gpu", "undecided", "verified", "problems"]


@dataclass(frozen=True)
class Answer:
    """An answer is the sentence that a verdict opens with, and its kind."""

    kind: AnswerKind
    text: str


@dataclass(frozen=True)
class Fact:
    """A fact is one thing that a run shows. It has a reason, a finding, or both.

    The reason is a short line under the headline, which is always shown. The finding adds detail,
    and appears under its topic on the page, in summary.md and with --verbose.
    """

    reason: str = ""
    topic: str = ""
    finding: str = ""


@dataclass(frozen=True)
class NextStep:
    """A next step is the command that a verdict ends with."""

    introduction: str
    """The line above the command, which names anything that the user must fill in."""
    command: str
    alternative: NextStep | None = None
    """Another step that suits some users, which is shown first."""

    @property
    def choices(self) -> list[NextStep]:
        if self.alternative is None:
            return [self]
        introduction = self.introduction.replace("Next", "Or", 1)
        return [self.alternative, NextStep(introduction, self.command)]


@dataclass(frozen=True)
class Verdict:
    """A verdict is what one machine's runs say about one operation."""

    operation: OperationSummary
    subject: str
    """The operation's label, with the limit on threads if there was one."""
    answer: Answer
    reasons: list[str]
    caution: str
    """One line with every reason to doubt the answer. It is empty if there is none."""
    next_step: NextStep
    findings: list[TopicLine]

    @property
    def headline(self) -> str:
        return f"{self.subject}: {self.answer.text}"
