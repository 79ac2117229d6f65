"""The keys that identify implementations, workloads and parts of a plan."""

from typing import NamedTuple

STAGE_SEPARATOR = "+"
"""It joins the stages in a chain's name, as in hsv+histogram2d."""


class ImplementationId(NamedTuple):
    """Identifies an implementation. It prints as log10/cupy/tuned."""

    operation: str
    backend: str
    name: str
    configuration: str = ""
    """Text such as "group=64 rows=2", if it is built with other values than the catalog's."""

    @property
    def without_configuration(self) -> "ImplementationId":
        return self._replace(configuration="")

    @property
    def short_name(self) -> str:
        return f"{self.backend}/{self.name}"

    def __str__(self) -> str:
        return f"{self.operation}/{self.short_name}"


class WorkloadId(NamedTuple):
    """Identifies a workload within a run."""

    operation: str
    dataset: str
    size: str
    variant: str = ""
    """The values that `--vary` gave it, such as "dtype=float64"."""

    @property
    def data_label(self) -> str:
        """The dataset and the variant, which the workloads of one sweep have in common."""
        return f"{self.dataset} ({self.variant})" if self.variant else self.dataset


class PlanShare(NamedTuple):
    """The smallest part of a plan that a Dask worker takes on.

    It holds every size and implementation, because they must be compared on one machine.
    """

    operation: str
    variant: str

    def __str__(self) -> str:
        return f"{self.operation} ({self.variant})" if self.variant else self.operation
