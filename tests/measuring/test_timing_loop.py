"""The timing loop, on a fake clock."""

import itertools
import statistics

import pytest

from kernelmatch.core.presets import SamplingBudget
from kernelmatch.measuring import gpu_conditions
from kernelmatch.measuring.clocks import HostSampler
from kernelmatch.measuring.timing_loop import TurnLimits, sample_in_rounds, sample_turn
from kernelmatch.results.records import Timing
from kernelmatch.results.statistics import ratio_by_rounds


class Machine:
    """A fake clock, on which work can slow down or starve as time passes."""

    def __init__(self, slowness=lambda time: 1, starved=lambda time: False):
        self.time, self.waited, self.turns = 0.0, 0.0, []
        self.slowness, self.starved = slowness, starved

    def competitor(self, durations):
        def work():
            is_starved = self.starved(self.time)
            seconds = 8e-3 if is_starved else next(durations) * self.slowness(self.time)
            self.time += seconds
            self.waited += seconds * is_starved

        sampler = HostSampler(work, lambda: None, lambda: self.time)

        def turn(limits):
            self.turns.append((turn, limits.core))
            return sample_turn(sampler, limits, lambda: self.waited, lambda: self.time)

        return turn

    def sample(self, *durations, budget=0.12):
        endless = (itertools.repeat(d) if isinstance(d, float) else d for d in durations)
        return sample_in_rounds([*map(self.competitor, endless)], SamplingBudget(budget))


def medians(timings):
    return [statistics.median(timing.samples) for timing in timings]


def test_warm_up_is_dropped_and_a_steady_case_stops_when_precise():
    (timing,) = Machine().sample(itertools.chain([0.05], itertools.repeat(0.001)), budget=10)
    assert timing == Timing((0.001,) * 64, rounds=(16,) * 4)


def test_short_calls_warm_up_for_longer_than_one():
    slowly_faster = itertools.chain([3e-5] * 12, itertools.repeat(1e-5))
    assert max(Machine().sample(slowly_faster)[0].samples) == 1e-5


@pytest.mark.parametrize(("scope", "slowest"), [("resident", 1e-4), ("kernel", 1.1e-4)])
def test_a_gpus_launches_warm_up_before_the_turn_begins(scope, slowest):
    just_woken = Machine(slowness=lambda time: 1.1 if time < 5e-3 else 1)
    turn = just_woken.competitor(itertools.repeat(1e-4))
    result = gpu_conditions.sample_gpu_turn(
        scope, turn, TurnLimits(3e-3, 16, warm_up_below_seconds=1)
    )
    assert len(result.samples) == 16 and max(result.samples) == pytest.approx(slowest)
    assert result.seconds < 3e-3


def test_a_turn_without_a_warm_up_has_no_extra_warm_up():
    turn = Machine().competitor(itertools.repeat(2e-3))
    result = gpu_conditions.sample_gpu_turn("resident", turn, TurnLimits(9e-3))
    assert len(result.samples) == 4 and result.seconds == pytest.approx(8e-3)


@pytest.mark.parametrize(("scope", "waits"), [("roundtrip_staged", 1), ("roundtrip", 0)])
def test_a_staged_turn_ends_when_its_threads_sleep(scope, waits, monkeypatch):
    machine, waited_at = Machine(), []
    monkeypatch.setattr(
        gpu_conditions, "wait_for_idle_threads", lambda: waited_at.append(machine.time)
    )
    gpu_conditions.sample_gpu_turn(
        scope, machine.competitor(itertools.repeat(1e-3)), TurnLimits(9e-3)
    )
    assert machine.time > 0 and waited_at == [machine.time] * waits


def test_a_varying_case_goes_on_until_the_limit_and_is_flagged():
    (timing,) = (machine := Machine()).sample(
        itertools.cycle([0.001, 0.002, 0.002, 0.003, 0.001, 0.003, 0.001, 0.003, 0.0015])
    )
    assert 0.4 < machine.time <= 0.48 and timing.flags == ("noisy",)


def test_a_fairly_steady_case_stops_at_the_budget():
    (timing,) = (machine := Machine()).sample(itertools.cycle([0.00100, 0.00102, 0.00104, 0.00106]))
    assert 0.1 < machine.time <= 0.12 and timing.flags == ()


def test_slow_cases_get_three_samples_or_one_and_hold_nobody_up():
    machine = Machine()
    slow, slowest, quick = machine.sample(0.5, 9.0, 0.001)
    assert slow == Timing((0.5,) * 3, rounds=(1, 1, 1))
    assert slowest == Timing((9.0,), ("noisy",), (1,))
    assert machine.time < 10.7 and len(quick.samples) >= 30


@pytest.mark.parametrize(
    "slowness",
    [lambda time: 1 + time / 5, lambda time: 1.3 if 0.1 < time < 0.35 else 1],
    ids=["a trend", "a disturbance"],
)
def test_drift_falls_on_all_competitors_alike(slowness):
    *equals, quicker = medians(Machine(slowness).sample(*[1.15e-3] * 7, 1e-3))
    assert max(equals) / min(equals) < 1.025
    assert min(equals) / quicker == pytest.approx(1.15, abs=0.025)


def test_rounds_give_the_true_ratio_where_two_speeds_spoil_the_medians():
    machine = Machine(lambda time: 1.5 if time % 0.3 < 0.17 else 1)
    slow, same, quick = machine.sample(1.15e-3, 1.15e-3, 1e-3)
    assert medians([slow])[0] > 1.5 * medians([quick])[0]
    assert ratio_by_rounds(slow, quick).median == pytest.approx(1.15)
    assert ratio_by_rounds(slow, quick).low > 1 >= ratio_by_rounds(slow, same).low


def test_the_order_changes_and_a_round_shares_its_core():
    machine = Machine(lambda time: 1 + time / 5)
    machine.sample(1e-3, 1e-3, 1e-3)
    rounds = [machine.turns[start : start + 3] for start in range(0, len(machine.turns), 3)]
    assert len({turns[0][0] for turns in rounds}) == 3
    assert all(len({core for _, core in turns}) == 1 for turns in rounds)


def test_only_close_competitors_go_on_with_a_noisy_one():
    noisy = itertools.cycle([0.001, 0.002, 0.002, 0.003, 0.001, 0.003, 0.001, 0.003, 0.0015])
    _, close, far = Machine().sample(noisy, 0.002, 0.0005)
    assert len(close.samples) > 140 and len(far.samples) == 4 * 16


@pytest.mark.parametrize(
    ("until", "median", "flags"), [(0, 1e-4, ()), (0.3, 1e-4, ()), (99, 8e-3, ("noisy",))]
)
def test_samples_taken_while_threads_wait_for_a_core_are_not_trusted(until, median, flags):
    (timing,) = Machine(starved=lambda time: time < until).sample(1e-4)
    assert (medians([timing]), timing.flags) == ([median], flags)
