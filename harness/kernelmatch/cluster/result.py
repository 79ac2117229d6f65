"""What a command on a cluster comes to."""

from dataclasses import dataclass

from kernelmatch.results.records import RunRecord


@dataclass(frozen=True)
class ClusterResult:
    runs: dict[str, RunRecord]
    """By the worker's name, which is its file's."""
    missing: list[str]
    """What was not done, on which device, and why."""
    idle_workers: list[str]
    """The workers that have no case, and so no run."""
    runs_by_device: list[tuple[str, RunRecord]]
    """Each device with its workers' runs joined: for their statuses, never for their times."""
