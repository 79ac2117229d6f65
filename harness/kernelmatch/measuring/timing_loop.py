"""The one timing loop: rivals take turns, round after round, so that drift falls on all alike."""

import gc
import random
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from kernelmatch.core.machine import allowed_cores
from kernelmatch.core.presets import SamplingBudget
from kernelmatch.measuring.clocks import ReadClock, Sampler
from kernelmatch.measuring.thread_usage import run_queue_seconds
from kernelmatch.results.records import Flag, Timing
from kernelmatch.results.statistics import summarise

TARGET_UNCERTAINTY = 0.005
"""Sampling stops when every median is known to this share of itself."""
NOISY_UNCERTAINTY = 0.05
_NOISY_EXTENSION = 4
"""A noisy case gets this many times the budget, since disturbances tend to pass."""
_CLOSE = 1.25
"""Rivals within this factor of an unsettled one go on with it."""
_LEAST_ROUNDS = 4
_LEAST_SAMPLES, _USUAL_SAMPLES, _MOST_SAMPLES = 3, 30, 200
_STARVED_SHARE = 0.5
_WARMING_SECONDS = 5e-4
"""After a wait, a call of a few microseconds needs dozens of repeats to reach its usual pace."""


@dataclass(frozen=True)
class TurnLimits:
    """For one turn."""

    seconds: float
    max_samples: int = 1_000_000
    warm_up_below_seconds: float = 0.0
    """A first call shorter than this only warms the caches that the rivals have used."""
    core: int | None = None
    """To start on. On a shared host, one core can run at half the speed of the next."""
    extra_warm_up_seconds: float = 0.0
    """Seconds of further warming, which do not count as the turn's."""


@dataclass(frozen=True)
class TurnResult:
    """What one turn gave."""

    samples: tuple[float, ...]
    flags: tuple[Flag, ...] = ()
    seconds: float = 0.0
    is_starved: bool = False
    """Whether threads waited for a core. Linux sometimes leaves two of OpenMP's on one, and each
    call then reads about 8 ms, with so little spread that it looks trustworthy."""


Competitor = Callable[[TurnLimits], TurnResult]


def sample_turn(
    sampler: Sampler,
    allowance: TurnLimits,
    waited: ReadClock | None = None,
    now: ReadClock = time.perf_counter,
) -> TurnResult:
    """At least one sample."""
    waited_before = waited() if waited else 0.0
    with gc_disabled():
        began, samples = now(), [sampler()]
        if now() - began < allowance.warm_up_below_seconds:
            began += allowance.extra_warm_up_seconds
            while now() - began < _WARMING_SECONDS:
                sampler()
            samples = [sampler()]
        while (
            len(samples) < allowance.max_samples and now() - began + samples[-1] < allowance.seconds
        ):
            samples.append(sampler())
        seconds = now() - began
    starved = waited is not None and waited() - waited_before >= _STARVED_SHARE * seconds
    return TurnResult(tuple(samples), sampler.flags, seconds, starved)


@dataclass
class _Tally:
    rival: Competitor
    stints: list[TurnResult] = field(default_factory=list)
    rounds: list[int] = field(default_factory=list)
    """The number of each stint's."""
    turns_spent: float = 0
    """A long call takes the time of several."""

    @property
    def trusted(self) -> dict[int, TurnResult]:
        """By round."""
        every = dict(zip(self.rounds, self.stints, strict=True))
        calm = {number: stint for number, stint in every.items() if not stint.is_starved}
        return calm if sum(len(s.samples) for s in calm.values()) >= _LEAST_SAMPLES else every

    @property
    def samples(self) -> list[float]:
        return [each for stint in self.trusted.values() for each in stint.samples]

    @property
    def is_noisy(self) -> bool:
        calm = sum(len(stint.samples) for stint in self.stints if not stint.is_starved)
        return calm < _LEAST_SAMPLES or summarise(self.samples).uncertainty > NOISY_UNCERTAINTY

    @property
    def is_tight(self) -> bool:
        is_enough = len(self.samples) >= _USUAL_SAMPLES and not self.is_noisy
        return is_enough and summarise(self.samples).uncertainty <= TARGET_UNCERTAINTY

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    def is_due(self, number: int, patience: float) -> bool:
        """A slow one sits out rounds, so that its few samples still span them all."""
        if len(self.samples) < _LEAST_SAMPLES:
            return sum(stint.seconds for stint in self.stints) <= patience
        return self.turns_spent < number + 0.5


def sample_in_rounds(rivals: Sequence[Competitor], budget: SamplingBudget) -> list[Timing]:
    """Until the medians are tight or the time is up. An error in a rival ends it all."""
    tallies, chance = [_Tally(each) for each in rivals], random.Random(0)
    share, most = budget.seconds / budget.rounds, _MOST_SAMPLES // budget.rounds
    for number in range(_NOISY_EXTENSION * budget.rounds):
        if not (wanted := _unsettled(tallies, number, budget)):
            break
        playing = [each for each in wanted if each.is_due(number, budget.slow_limit_seconds)]
        # Verification has called them already, and what else warms up is lost in a long call.
        warm_below = 3 * share if number else budget.slow_limit_seconds / 10
        allowance = TurnLimits(share, most, warm_below, chance.choice(allowed_cores()))
        for tally in chance.sample(playing, len(playing)):
            tally.stints.append(stint := tally.rival(allowance))
            tally.rounds.append(number)
            tally.turns_spent += max(1, stint.seconds / share)
    return [_timing(each) for each in tallies]


def _unsettled(tallies: list[_Tally], number: int, budget: SamplingBudget) -> list[_Tally]:
    """Those whose medians need more samples, and any that are close enough to be their rivals."""
    if number < min(_LEAST_ROUNDS, budget.rounds):
        return tallies
    is_overtime = number >= budget.rounds
    unsure = [t.median for t in tallies if (t.is_noisy if is_overtime else not t.is_tight)]
    medians = [each.median for each in tallies]
    return [
        each
        for each, median in zip(tallies, medians, strict=True)
        if any(1 / _CLOSE < median / other < _CLOSE for other in unsure)
    ]


def _timing(tally: _Tally) -> Timing:
    flags = [flag for stint in tally.stints for flag in stint.flags] + ["noisy"] * tally.is_noisy
    counts = {number: len(stint.samples) for number, stint in tally.trusted.items()}
    return Timing(
        tuple(float(f"{each:.5g}") for each in tally.samples),
        tuple(dict.fromkeys(flags)),
        tuple(counts.get(number, 0) for number in range(max(counts) + 1)),
    )


def sample_alone(sampler: Sampler, budget: SamplingBudget, on_host: bool = False) -> Timing:
    """Something that has no rival."""
    waited = run_queue_seconds if on_host else None
    return sample_in_rounds([lambda allowance: sample_turn(sampler, allowance, waited)], budget)[0]


@contextmanager
def gc_disabled() -> Iterator[None]:
    enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if enabled:
            gc.enable()
