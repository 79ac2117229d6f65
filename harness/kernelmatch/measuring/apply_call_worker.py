"""What `km.apply` costs a program that calls it again and again."""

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

_MOST_CALLS, _ENOUGH_SECONDS = 50, 0.2


class ApplyCallWorker:
    """The subject of a fresh worker, so that its first call imports and compiles as a user's."""

    def __init__(self, step: ReportStep) -> None:
        step("calling km.apply in a fresh process")

    def measure(
        self,
        row: Stages,
        sources: PluginSources,
        inputs: Sequence[Any],
        keywords: Mapping[str, Any],
    ) -> tuple[float, float]:
        """The seconds of the first call, and the median of those after it."""
        stages = [load_function(s) if isinstance(s, PlainFunction) else s for s in row]
        subject = Chain(tuple(stages)) if stages[1:] else stages[0]
        plugins = [*sources.paths, *(pickle.loads(sources.pickled) if sources.pickled else ())]

        def call() -> float:
            began = time.perf_counter()
            apply(subject, *inputs, plugins=plugins, **keywords)
            return time.perf_counter() - began

        first, later = call(), [call()]
        while len(later) < _MOST_CALLS and sum(later) < _ENOUGH_SECONDS:
            later.append(call())
        return first, statistics.median(later)
