"""The way in. Dask is imported only once it is asked for."""

from importlib.util import find_spec
from pathlib import Path

from kernelmatch.cluster.job_bundle import Command, JobBundle
from kernelmatch.cluster.result import ClusterResult
from kernelmatch.core.errors import KernelmatchError, install_hint
from kernelmatch.core.progress import Progress
from kernelmatch.core.selection import Selection


def execute_on_cluster(
    command: Command,
    selection: Selection,
    scheduler: object,
    folder: Path | None,
    progress: Progress,
) -> ClusterResult:
    """Raises if no case was run. Each worker's run file in `folder` grows as cases finish."""
    if not find_spec("distributed"):
        raise KernelmatchError(f"--scheduler needs Dask; {install_hint('cluster')}")
    if folder and not folder.is_dir() and (folder.exists() or folder.suffix == ".json"):
        raise KernelmatchError(
            f"with --scheduler, --out gets a run file for each worker; name a folder, not {folder}"
        )
    from kernelmatch.cluster.dispatch import Dispatch
    from kernelmatch.cluster.remote import connected

    luggage = JobBundle(command, selection)
    with connected(scheduler) as client:
        return Dispatch(client, folder, progress).carry_out(luggage)
