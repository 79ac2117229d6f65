"""Why a case is not `ok`."""

from dataclasses import dataclass

from kernelmatch.runs.records import Status


@dataclass(frozen=True)
class Failure:
    status: Status
    reason: str
    detail: str = ""
    result_png: str = ""
    difference_png: str = ""
    fix: str = ""


class WorkerError(Exception):
    """A request did not succeed. The worker that had it is gone, since it cannot be trusted."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure)
        self.failure = failure

    def __str__(self) -> str:
        return f"{self.failure.reason}\n{self.failure.detail}".strip()
