"""Does what `kernelmatch apply` does in a fresh process, up to the end of its first result."""

from collections.abc import Sequence
from dataclasses import replace

from kernelmatch.applying.apply_files import ApplyRequest, apply_files
from kernelmatch.core.plain_functions import PlainFunction
from kernelmatch.core.plugin_sources import PluginSources
from kernelmatch.core.progress import Progress
from kernelmatch.core.workers.worker import ReportStep


class ApplyCommandWorker:
    """Runs in a process whose whole life is timed, so it may import only what `apply` does."""

    def __init__(self, step: ReportStep) -> None:
        step("applying it in a fresh process")

    def apply(
        self, functions: Sequence[PlainFunction], sources: PluginSources, request: ApplyRequest
    ) -> int:
        """Write the first result, and return how many calls all of the inputs would take."""
        return apply_files(functions, sources, replace(request, max_calls=1), Progress())
