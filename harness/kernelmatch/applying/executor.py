"""Define what the engine needs from the object that runs one implementation on the user's data."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol

from kernelmatch.core.arrays import HostInput
from kernelmatch.core.call_signature import ArraySpec
from kernelmatch.verification.transfers.pipeline import PipelineTask


class Executor(Protocol):
    """Runs calls of one implementation. See `KernelExecutor` and `NumpyExecutor`."""

    @property
    def checks_user_data(self) -> bool:
        """Whether first results on the user's data are compared with the reference's."""

    def check_parameters(self, parameters: Mapping[str, Any]) -> None:
        """Raise if the implementation is wrong with these parameters."""

    def input_specs(self, arrays: Sequence[HostInput]) -> list[ArraySpec]:
        """Return the shapes of these arrays, with the dtypes that the implementation takes."""

    def make_task(self, arrays: Sequence[HostInput], parameters: Mapping[str, Any]) -> PipelineTask:
        """Describe one call, without starting it."""

    def submit(self, task: PipelineTask) -> None:
        """Start the call. It may not be done until later calls are submitted, or until `finish`."""

    def finish(self) -> None:
        """Wait until every submitted call is done."""

    def pop_cautions(self) -> list[str]:
        """Return what could not be checked in the calls since this was last asked."""

    def check_middle_row(self, task: PipelineTask) -> None:
        """Raise if a finished call's middle row is wrong, where a row can be checked alone."""

    def release(self) -> None:
        """Free the buffers, unless they are small enough to keep for the next `km.apply`."""
