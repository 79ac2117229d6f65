"""Why a case is not `ok`."""

from dataclasses import dataclass
from typing import Literal

from kernelmatch.core.ids import ImplementationId

Status = Literal["ok", "wrong", "failed", "unavailable"]
FAULT_STATUSES = ("wrong", "failed")
"""The statuses that count against an implementation."""

FailureKind = Literal[
    "wrong", "error", "crash", "timeout", "absent", "unsupported", "no_such_device", "unattributed"
]
"""`unattributed`: one of several rivals spoilt the buffers that they share."""
_STATUSES: dict[FailureKind, Status] = {
    "wrong": "wrong",
    "absent": "unavailable",
    "unsupported": "unavailable",
    "no_such_device": "unavailable",
}


@dataclass(frozen=True)
class Failure:
    kind: FailureKind
    cause: str
    detail: str = ""
    fix: str = ""
    fault: str = ""
    """The name of what a wrong result did, whatever the input on which it showed."""
    result_png: str = ""
    difference_png: str = ""
    stage: ImplementationId | None = None
    """Of a chain: the part that failed, where that is known."""
    automatic: bool = False
    """Whether the fault is in a route or a port that nobody wrote, and so fails no run."""

    @property
    def status(self) -> Status:
        return _STATUSES.get(self.kind, "failed")

    @property
    def reason(self) -> str:
        return "; ".join(filter(None, [self.cause, self.fix]))


class WorkerError(Exception):
    """A request did not succeed. Its worker is gone, unless it has been found sound since."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure)
        self.failure = failure

    def __str__(self) -> str:
        return f"{self.failure.reason}\n{self.failure.detail}".strip()
