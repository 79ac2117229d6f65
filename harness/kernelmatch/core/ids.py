"""What tells implementations and workloads apart. A case is one of each."""

from typing import NamedTuple

STAGE_SEPARATOR = "+"
"""Between the stages in a chain's name."""


class ImplementationId(NamedTuple):
    operation: str
    backend: str
    name: str
    configuration: str = ""
    """As group=64 rows=2, where a search builds it with other values than the catalog's."""

    @property
    def without_configuration(self) -> "ImplementationId":
        return self._replace(configuration="")

    @property
    def short_name(self) -> str:
        return f"{self.backend}/{self.name}"

    def __str__(self) -> str:
        return f"{self.operation}/{self.short_name}"


class PlanShare(NamedTuple):
    """The least that a cluster's worker takes on: all of a sweep, and all rivals, stay together."""

    operation: str
    variant: str

    def __str__(self) -> str:
        return f"{self.operation} ({self.variant})" if self.variant else self.operation


class WorkloadId(NamedTuple):
    operation: str
    dataset: str
    size: str
    variant: str = ""
    """The values that `--vary` gave it, as dtype=float64."""

    @property
    def data_label(self) -> str:
        """What it is but for its size."""
        return f"{self.dataset} ({self.variant})" if self.variant else self.dataset
