"""The timing loop and the device clock, on a fake clock."""

import itertools
import random

import pytest

from kernelmatch.bench.clocks import DeviceSampler, HostSampler
from kernelmatch.bench.loop import measure
from kernelmatch.bench.starvation import unstarved
from kernelmatch.model.presets import Budget
from kernelmatch.runs.records import Timing
from kernelmatch.runs.statistics import summarise


class Clock:
    def __init__(self):
        self.time = 0.0

    def __call__(self):
        return self.time

    def sampler(self, durations):
        durations = iter(durations)

        def work():
            self.time += next(durations)

        return HostSampler(work, lambda: None, self)


def timed(durations, budget):
    clock = Clock()
    return measure(clock.sampler(durations), budget, now=clock), clock.time


def test_warm_up_is_dropped_and_a_steady_case_stops_when_tight():
    timing, _ = timed(itertools.chain([0.05, 0.01, 0.01], itertools.repeat(0.001)), Budget(10))
    assert timing.samples == (0.001,) * 30
    assert timing.flags == ()


def test_a_varying_case_goes_on_until_the_limit_and_is_flagged():
    timing, elapsed = timed(itertools.cycle([0.001, 0.003]), Budget(0.05))
    assert 0.2 < elapsed < 0.204 and len(timing.samples) > 90
    assert timing.flags == ("noisy",)


def test_a_fairly_steady_case_stops_at_the_budget():
    timing, elapsed = timed(itertools.cycle([0.00100, 0.00104]), Budget(0.05))
    assert 0.05 < elapsed < 0.052 and timing.flags == ()


def test_a_slow_case_gets_three_samples():
    timing, elapsed = timed(itertools.repeat(0.5), Budget(0.1))
    assert (timing.samples, elapsed, timing.flags) == ((0.5,) * 3, 1.5, ())


def test_a_very_slow_case_gets_one_sample_and_says_so():
    timing, elapsed = timed(itertools.repeat(9.0), Budget(0.1))
    assert (timing.samples, elapsed, timing.flags) == ((9.0,), 9.0, ("noisy",))


def test_the_host_clock_includes_the_wait():
    clock = Clock()

    def wait():
        clock.time += 2

    assert HostSampler(lambda: None, wait, clock)() == 2


def test_the_interval_holds_the_true_median_about_95_times_in_100():
    rng = random.Random(0)
    for count in (10, 30, 100):
        runs = [summarise([rng.lognormvariate(0, 1) for _ in range(count)]) for _ in range(600)]
        assert 0.93 <= sum(each.low <= 1 <= each.high for each in runs) / 600 <= 0.995


class FakeDevice:
    """An in-order queue: work starts when it has been launched and the device is free."""

    def __init__(self):
        self.clock, self.free_at, self.scrubs = Clock(), 0.0, 0

    def run(self, seconds):
        self.free_at = max(self.free_at, self.clock.time) + seconds
        return self.free_at

    hold = run

    def scrub(self):
        self.scrubs += 1

    def start(self):
        self.started = self.run(0)

    def stop(self):
        self.stopped = self.run(0)

    def elapsed(self):
        self.synchronise()
        return self.stopped - self.started

    def synchronise(self):
        self.clock.time = max(self.clock.time, self.free_at)

    def kernel(self, launch_costs, seconds):
        def call():
            self.clock.time += next(launch_costs)
            self.run(seconds)

        return call


@pytest.mark.parametrize("launch_cost", [10e-6, 5e-3])
def test_the_launch_cost_is_hidden_and_the_cache_is_scrubbed(launch_cost):
    device = FakeDevice()
    kernel = device.kernel(itertools.repeat(launch_cost), 40e-6)
    sampler = DeviceSampler(kernel, device, device.clock)
    scrubs = device.scrubs
    assert sampler() == pytest.approx(40e-6)
    assert (sampler.flags, device.scrubs) == ((), scrubs + 1)


def test_a_sample_in_which_the_host_was_too_slow_is_taken_again():
    device = FakeDevice()
    stalls = itertools.cycle([10e-6] * 4 + [3e-3])
    sampler = DeviceSampler(device.kernel(stalls, 40e-6), device, device.clock)
    assert [sampler() for _ in range(20)] == pytest.approx([40e-6] * 20)
    assert sampler.flags == ()


def test_a_kernel_that_synchronises_is_marked():
    device = FakeDevice()
    launch = device.kernel(itertools.repeat(10e-6), 40e-6)
    sampler = DeviceSampler(
        lambda: (launch(), device.synchronise(), launch()), device, device.clock
    )
    assert sampler() == pytest.approx(90e-6)
    assert sampler.flags == ("includes_host_time",)


@pytest.mark.parametrize(
    ("starved_rounds", "wanted"),
    [(0, Timing((1e-4,))), (3, Timing((1e-4,))), (99, Timing((8e-3,), ("noisy",)))],
)
def test_samples_taken_while_threads_wait_for_a_core_are_not_trusted(starved_rounds, wanted):
    clock, waiting, rounds = Clock(), Clock(), itertools.count()

    def measure_once():
        starved = next(rounds) < starved_rounds
        clock.time += 0.15
        waiting.time += 0.15 * starved
        return Timing((8e-3 if starved else 1e-4,))

    assert unstarved(measure_once, waiting, clock) == wanted
    assert next(rounds) == min(starved_rounds + 1, 7)
