"""What `kernelmatch apply` does in a fresh process, up to the end of its first result."""

import atexit
import gc
from collections.abc import Sequence

from kernelmatch.applying.batch import Request, list_files, write_results
from kernelmatch.applying.choice import choice_for
from kernelmatch.applying.engine import Engine
from kernelmatch.applying.stream import Stream
from kernelmatch.applying.target import Target
from kernelmatch.backends import backend_class
from kernelmatch.base.progress import Progress
from kernelmatch.base.workdir import in_plugins_folder
from kernelmatch.model.functions import PlainFunction
from kernelmatch.model.sources import Sources
from kernelmatch.plugins.catalog import load_catalog
from kernelmatch.workers.worker import Step


class FirstInput:
    """The subject of a worker whose whole life is timed, so it imports only what `apply` does."""

    def __init__(self, step: Step) -> None:
        step("applying it in a fresh process")
        atexit.register(gc.freeze)  # The command skips Python's last collections too.

    def apply(self, functions: Sequence[PlainFunction], sources: Sources, request: Request) -> int:
        """Returns how many calls all of the inputs would take."""
        if functions:
            from kernelmatch.applying.functions import adopt_for_files

            catalog, request = adopt_for_files(functions, request, sources)
        else:
            with in_plugins_folder():
                catalog = load_catalog(sources)
        if request.wish.backend:
            backend_class(request.wish.backend).start_opening(request.wish.device)
        whole = list_files(catalog, request, [])
        plan = whole.first(1)
        target = Target(plan, request.out, request.overwrite, ())
        choice = choice_for(catalog, plan, request.wish)
        write_results(Engine(plan, choice), Stream(plan, choice, Progress()), target)
        return whole.calls
