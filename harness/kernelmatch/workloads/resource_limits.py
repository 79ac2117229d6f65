"""Refuses workloads that would not fit in host memory or in the temporary folder."""

import shutil
import tempfile
from collections.abc import Mapping

from kernelmatch.core.definitions import Operation
from kernelmatch.core.errors import KernelmatchError
from kernelmatch.core.machine import available_memory
from kernelmatch.core.units import format_bytes

_HOST_COPIES = 5
"""These are the stored copy, a CPU device's, the ordinary and pinned ones, and the reference's."""
_HOST_COPIES_WITH_MEASURED_TOLERANCE = 10


def require_host_resources(
    operation: Operation, bytes_by_size: Mapping[str, int], dataset_count: int
) -> None:
    """Raise unless the largest workload fits in memory, and all of them fit on disk together.

    `bytes_by_size` gives the bytes of the inputs and results, by the size as a message names it.
    """
    if not bytes_by_size:
        return
    largest = max(bytes_by_size, key=lambda size: bytes_by_size[size])
    copies = (
        _HOST_COPIES_WITH_MEASURED_TOLERANCE if operation.has_measured_tolerance else _HOST_COPIES
    )

    def require(resource: str, needed: int, limit: int, fix: str) -> None:
        if needed > limit:
            raise KernelmatchError(
                f"{operation.name} at {largest} needs about {format_bytes(needed)} of {resource}, "
                f"and the limit here is {format_bytes(limit)}; {fix}"
            )

    require(
        "memory",
        needed=copies * bytes_by_size[largest],
        limit=available_memory(),
        fix="choose a smaller size with --size",
    )
    require(
        "space for temporary files",
        needed=dataset_count * sum(bytes_by_size.values()),
        limit=shutil.disk_usage(tempfile.gettempdir()).free,
        fix="choose a smaller size, or point TMPDIR at a larger disk",
    )
