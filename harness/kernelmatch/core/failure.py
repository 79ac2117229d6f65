"""The status of a case, and the description of why it is not `ok`."""

from dataclasses import dataclass
from typing import Literal

from kernelmatch.core.ids import ImplementationId

Status = Literal["ok", "wrong", "failed", "unavailable"]
FAULT_STATUSES = ("wrong", "failed")
"""The statuses that count against an implementation."""

FailureKind = Literal[
    "wrong", "error", "crash", "timeout", "absent", "unsupported", "no_such_device", "unattributed",
    "hopeless",
]  # fmt: skip
"""Code branches on these, never on a message. `unattributed` means that one of several cases
corrupted the buffers that they share, and it is not known which. `hopeless` means cut short."""

_STATUS_BY_KIND: dict[FailureKind, Status] = {
    "wrong": "wrong",
    "absent": "unavailable",
    "unsupported": "unavailable",
    "no_such_device": "unavailable",
    "hopeless": "unavailable",
}


@dataclass(frozen=True)
class Failure:
    """Why a case got no time, as plain data that a worker can send to its parent."""

    kind: FailureKind
    cause: str
    """One line that says what happened."""
    detail: str = ""
    """The user's source lines and any compiler log."""
    fix: str = ""
    fault: str = ""
    """For a wrong result, a name for the mistake that is the same on every input."""
    result_png: str = ""
    difference_png: str = ""
    stage: ImplementationId | None = None
    """For a chain, the stage that failed, if that is known."""
    automatic: bool = False
    """Whether the fault is in generated code, such as a port. It then does not fail the run."""

    @property
    def status(self) -> Status:
        return _STATUS_BY_KIND.get(self.kind, "failed")

    @property
    def reason(self) -> str:
        return "; ".join(filter(None, [self.cause, self.fix]))


class WorkerError(Exception):
    """A request to a worker failed. The worker has ended, unless it passed its health check."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure)
        self.failure = failure

    def __str__(self) -> str:
        return f"{self.failure.reason}\n{self.failure.detail}".strip()
