"""The one timing loop."""

import gc
import time
from collections.abc import Iterator
from contextlib import contextmanager

from kernelmatch.bench.clocks import Action, Now, Sampler
from kernelmatch.model.presets import Budget
from kernelmatch.runs.records import Flag, Timing
from kernelmatch.runs.statistics import summarise

TIGHT = 0.005
"""Sampling stops when the median is known to this share of itself."""
NOISY = 0.05
_NOISY_EXTENSION = 4
"""A noisy case gets this many times the budget, since disturbances tend to pass."""
_WARM_UP_CALLS = 3
_USUAL_SAMPLES = 30
_MOST_SAMPLES = 200
_LEAST_SAMPLES = 3


def measure(
    sampler: Sampler, budget: Budget, on_sample: Action = lambda: None, now: Now = time.perf_counter
) -> Timing:
    """Warm up, then sample until the median's interval is tight or the time is up."""
    with collector_paused():
        began = now()
        samples = _warm_up(sampler, budget, now)
        while not _enough(samples, now() - began, budget):
            on_sample()
            samples.append(sampler())
    unsure = len(samples) < _LEAST_SAMPLES or summarise(samples).uncertainty > NOISY
    noisy: tuple[Flag, ...] = ("noisy",) if unsure else ()
    return Timing(tuple(float(f"{each:.5g}") for each in samples), sampler.flags + noisy)


def _warm_up(sampler: Sampler, budget: Budget, now: Now) -> list[float]:
    began = now()
    first = sampler()
    if first > budget.patience / 10:
        # Verification has called it already, and what else warms up is lost in a call this long.
        return [first]
    for _ in range(_WARM_UP_CALLS - 1):
        if now() - began > budget.seconds / 4:
            break
        sampler()
    return []


def _enough(samples: list[float], elapsed: float, budget: Budget) -> bool:
    count = len(samples)
    if count < _LEAST_SAMPLES:
        return count > 0 and elapsed > budget.patience
    if count >= _MOST_SAMPLES or elapsed > _NOISY_EXTENSION * budget.seconds:
        return True
    if elapsed > budget.seconds:
        return summarise(samples).uncertainty <= NOISY
    return count >= _USUAL_SAMPLES and count % 10 == 0 and summarise(samples).uncertainty <= TIGHT


@contextmanager
def collector_paused() -> Iterator[None]:
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
