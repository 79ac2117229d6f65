"""The entry point for `--scheduler`. It imports Dask only when it is called."""

from importlib.util import find_spec
from pathlib import Path

from kernelmatch.cluster.job_bundle import JobBundle
from kernelmatch.cluster.result import ClusterResult
from kernelmatch.core.errors import KernelmatchError, install_hint
from kernelmatch.core.progress import Progress
from kernelmatch.core.selection import Command, Selection


def execute_on_cluster(
    command: Command,
    selection: Selection,
    scheduler: object,
    folder: Path | None,
    progress: Progress,
) -> ClusterResult:
    """Run a command on every Dask worker, and raise KernelmatchError if no case was run.

    Each worker's run file in `folder` grows as its cases finish.
    """
    if not find_spec("distributed"):
        raise KernelmatchError(f"--scheduler needs Dask; {install_hint('cluster')}")
    if folder and not folder.is_dir() and (folder.exists() or folder.suffix == ".json"):
        raise KernelmatchError(
            f"with --scheduler, --out gets a run file for each worker; name a folder, not {folder}"
        )
    from kernelmatch.cluster.connection import connect
    from kernelmatch.cluster.dispatch import ClusterDispatcher

    bundle = JobBundle(command, selection)
    with connect(scheduler) as client:
        return ClusterDispatcher(client, folder, progress).run(bundle)
