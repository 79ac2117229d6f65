"""The timing loop. Competitors take turns in rounds, so that drift affects them all alike."""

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
"""Sampling stops early when every median is known to this fraction of itself."""
NOISY_UNCERTAINTY = 0.05
_NOISY_BUDGET_FACTOR = 4
"""A noisy case gets this many times the rounds, since disturbances tend to pass."""
_CLOSE_RATIO = 1.25
"""Competitors within this factor of one that needs more samples are sampled along with it."""
_MIN_ROUNDS = 4
_MIN_SAMPLES = 3
_MIN_SAMPLES_TO_STOP_EARLY = 30
_MAX_SAMPLES = 200
_STARVED_FRACTION = 0.5
_WARM_UP_SECONDS = 5e-4
"""After a pause, a call of a few microseconds needs dozens of repeats to reach its usual pace."""


@dataclass(frozen=True)
class TurnLimits:
    """How long one turn may sample, and how it warms up."""

    seconds: float
    max_samples: int = 1_000_000
    warm_up_below_seconds: float = 0.0
    """A first call shorter than this is discarded, since others have just used the caches."""
    core: int | None = None
    """The core to start on. On a shared host, one core can run at half the speed of the next."""
    extra_warm_up_seconds: float = 0.0
    """The length of a further warm-up, which does not count towards `seconds`."""


@dataclass(frozen=True)
class TurnResult:
    """The samples of one turn."""

    samples: tuple[float, ...]
    flags: tuple[Flag, ...] = ()
    seconds: float = 0.0
    is_starved: bool = False
    """Whether threads waited for a core. Linux sometimes leaves two of OpenMP's on one, and each
    call then reads about 8 ms, with so little spread that it looks trustworthy."""


Competitor = Callable[[TurnLimits], TurnResult]
"""A function that takes one turn of whatever is being timed."""


def sample_turn(
    sampler: Sampler,
    limits: TurnLimits,
    read_run_queue: ReadClock | None = None,
    now: ReadClock = time.perf_counter,
) -> TurnResult:
    """Warm up, then take at least one sample. Given `read_run_queue`, also detect starvation."""
    waited_before = read_run_queue() if read_run_queue else 0.0
    with gc_disabled():
        start, samples = now(), [sampler()]
        if now() - start < limits.warm_up_below_seconds:
            start += limits.extra_warm_up_seconds
            while now() - start < _WARM_UP_SECONDS:
                sampler()
            samples = [sampler()]
        while len(samples) < limits.max_samples and now() - start + samples[-1] < limits.seconds:
            samples.append(sampler())
        seconds = now() - start
    is_starved = (
        read_run_queue is not None
        and read_run_queue() - waited_before >= _STARVED_FRACTION * seconds
    )
    return TurnResult(tuple(samples), sampler.flags, seconds, is_starved)


@dataclass
class _TurnHistory:
    """The turns that one competitor has taken so far."""

    competitor: Competitor
    turns: dict[int, TurnResult] = field(default_factory=dict)
    """Its turns, by the number of their round."""
    rounds_used: float = 0
    """Its time so far, counted in rounds. One long call can use up several."""

    @property
    def has_enough_unstarved(self) -> bool:
        counts = (len(turn.samples) for turn in self.turns.values() if not turn.is_starved)
        return sum(counts) >= _MIN_SAMPLES

    @property
    def kept_turns(self) -> dict[int, TurnResult]:
        """The turns that were not starved, or all of them if that would leave too few samples."""
        if not self.has_enough_unstarved:
            return self.turns
        return {number: turn for number, turn in self.turns.items() if not turn.is_starved}

    @property
    def samples(self) -> list[float]:
        return [sample for turn in self.kept_turns.values() for sample in turn.samples]

    @property
    def median(self) -> float:
        return statistics.median(self.samples)

    @property
    def is_noisy(self) -> bool:
        return (
            not self.has_enough_unstarved or summarise(self.samples).uncertainty > NOISY_UNCERTAINTY
        )

    @property
    def is_precise(self) -> bool:
        return (
            len(self.samples) >= _MIN_SAMPLES_TO_STOP_EARLY
            and not self.is_noisy
            and summarise(self.samples).uncertainty <= TARGET_UNCERTAINTY
        )

    def is_due(self, round_number: int, slow_limit_seconds: float) -> bool:
        """Return whether it takes a turn. A slow one skips rounds, so its samples span them all."""
        if len(self.samples) < _MIN_SAMPLES:
            return sum(turn.seconds for turn in self.turns.values()) <= slow_limit_seconds
        return self.rounds_used < round_number + 0.5

    def to_timing(self) -> Timing:
        flags = [flag for turn in self.turns.values() for flag in turn.flags]
        if self.is_noisy:
            flags.append("noisy")
        counts = {number: len(turn.samples) for number, turn in self.kept_turns.items()}
        return Timing(
            tuple(map(round_sample, self.samples)),
            tuple(dict.fromkeys(flags)),
            tuple(counts.get(number, 0) for number in range(max(counts) + 1)),
        )


def sample_in_rounds(competitors: Sequence[Competitor], budget: SamplingBudget) -> list[Timing]:
    """Sample until the medians are precise or the time is up. Any competitor's error ends it."""
    histories = [_TurnHistory(competitor) for competitor in competitors]
    rng = random.Random(0)
    turn_seconds, max_samples = budget.seconds / budget.rounds, _MAX_SAMPLES // budget.rounds
    for round_number in range(_NOISY_BUDGET_FACTOR * budget.rounds):
        unfinished = _needing_samples(histories, round_number, budget)
        if not unfinished:
            break
        due = [h for h in unfinished if h.is_due(round_number, budget.slow_limit_seconds)]
        # A long call needs no warm-up: the verifier has made the first, and the rest is negligible.
        warm_up_below = 3 * turn_seconds if round_number else budget.slow_limit_seconds / 10
        limits = TurnLimits(turn_seconds, max_samples, warm_up_below, rng.choice(allowed_cores()))
        for history in rng.sample(due, len(due)):
            history.turns[round_number] = turn = history.competitor(limits)
            history.rounds_used += max(1, turn.seconds / turn_seconds)
    return [history.to_timing() for history in histories]


def _needing_samples(
    histories: list[_TurnHistory], round_number: int, budget: SamplingBudget
) -> list[_TurnHistory]:
    """Return those whose medians are still uncertain, and any whose medians are close to theirs."""
    if round_number < min(_MIN_ROUNDS, budget.rounds):
        return histories
    if round_number < budget.rounds:
        uncertain = [history.median for history in histories if not history.is_precise]
    else:
        uncertain = [history.median for history in histories if history.is_noisy]

    def is_close(median: float) -> bool:
        return any(1 / _CLOSE_RATIO < median / other < _CLOSE_RATIO for other in uncertain)

    return [history for history in histories if is_close(history.median)]


def sample_alone(sampler: Sampler, budget: SamplingBudget, on_host: bool = False) -> Timing:
    """Time work that has no competitor. With `on_host`, starved turns are dropped."""
    read_run_queue = run_queue_seconds if on_host else None
    return sample_in_rounds([lambda limits: sample_turn(sampler, limits, read_run_queue)], budget)[
        0
    ]


def round_sample(seconds: float) -> float:
    """Round to the five significant digits that a run file keeps."""
    return float(f"{seconds:.5g}")


@contextmanager
def gc_disabled() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
