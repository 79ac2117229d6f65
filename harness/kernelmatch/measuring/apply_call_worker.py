"""Times `km.apply` as a program that calls it repeatedly would see it."""

import pickle
import statistics
import time
from collections.abc import Mapping, Sequence
from typing import Any

from kernelmatch.applying.apply_arrays import apply
from kernelmatch.core.chain import Chain
from kernelmatch.core.plain_functions import PlainFunction, Stages
from kernelmatch.core.plugin_sources import PluginSources
from kernelmatch.core.workers.worker import ReportStep
from kernelmatch.functions.loading import load_function

_MAX_CALLS = 50
_MAX_SECONDS = 0.2


class ApplyCallWorker:
    """Runs in a fresh process, so that its first call imports and compiles as a user's does."""

    def __init__(self, step: ReportStep) -> None:
        step("calling km.apply in a fresh process")

    def measure(
        self,
        stages: Stages,
        sources: PluginSources,
        inputs: Sequence[Any],
        kwargs: Mapping[str, Any],
    ) -> tuple[float, float]:
        """Return the seconds of the first call, and the median of those after it."""
        loaded = [
            load_function(stage) if isinstance(stage, PlainFunction) else stage for stage in stages
        ]
        subject = Chain(tuple(loaded)) if len(loaded) > 1 else loaded[0]
        plugins = [*sources.paths, *(pickle.loads(sources.pickled) if sources.pickled else ())]

        def call() -> float:
            start = time.perf_counter()
            apply(subject, *inputs, plugins=plugins, **kwargs)
            return time.perf_counter() - start

        first, later = call(), [call()]
        while len(later) < _MAX_CALLS and sum(later) < _MAX_SECONDS:
            later.append(call())
        return first, statistics.median(later)
