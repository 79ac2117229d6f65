"""What `km.apply` costs a program that calls it again and again."""

import pickle
import statistics
import time
from collections.abc import Mapping, Sequence
from typing import Any

from kernelmatch.applying.arrays import apply
from kernelmatch.core.chain import Chain
from kernelmatch.core.plain_functions import PlainFunction, Row
from kernelmatch.core.plugin_sources import Sources
from kernelmatch.core.workers.worker import Step
from kernelmatch.functions.finding import load_function

_MOST_CALLS, _ENOUGH_SECONDS = 50, 0.2


class RepeatedCalls:
    """The subject of a fresh worker, so that its first call imports and compiles as a user's."""

    def __init__(self, step: Step) -> None:
        step("calling km.apply in a fresh process")

    def measure(
        self, row: Row, sources: Sources, inputs: Sequence[Any], keywords: Mapping[str, Any]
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
