"""The result of a command on a cluster."""

from dataclasses import dataclass

from kernelmatch.results.records import RunRecord


@dataclass(frozen=True)
class ClusterResult:
    """The runs that the Dask workers made, and the work that was left undone."""

    runs: dict[str, RunRecord]
    """Each Dask worker's run, by the name that its run file has."""
    missing: list[str]
    """Lines that say what was not done, on which device, and why."""
    idle_workers: list[str]
    """The names of the Dask workers that ran no case, and so have no run."""
    runs_by_device: list[tuple[str, RunRecord]]
    """Each kind of device, with its workers' runs merged. Use these for statuses only, since
    their times come from different machines."""
