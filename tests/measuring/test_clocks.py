"""The host's clock and the device's, on a fake clock."""

import itertools
import random

import pytest

from kernelmatch.measuring.clocks import DeviceSampler, HostSampler
from kernelmatch.results.statistics import summarise


class Clock:
    """A fake clock, which moves only when a test moves it."""

    def __init__(self):
        self.time = 0.0

    def __call__(self):
        return self.time


def test_the_host_clock_includes_the_wait():
    clock = Clock()

    def wait():
        clock.time += 2

    assert HostSampler(lambda: None, wait, clock)() == 2


def test_restoring_inputs_and_keeping_a_result_are_outside_the_host_clock():
    clock, events = Clock(), []

    def step_that_takes(seconds, name):
        def step(*args):
            clock.time += seconds
            events.append((name, *args))
            return name

        return step

    reset, call, keep = map(step_that_takes, (10, 2, 100), ("reset", "call", "keep"))
    assert HostSampler(call, int, clock, reset, keep)() == 2
    assert events == [("reset",), ("call",), ("keep", "call")]


def test_the_interval_holds_the_true_median_about_95_times_in_100():
    rng = random.Random(0)
    for count in (10, 30, 100):
        runs = [summarise([rng.lognormvariate(0, 1) for _ in range(count)]) for _ in range(600)]
        assert 0.93 <= sum(run.low <= 1 <= run.high for run in runs) / 600 <= 0.995


class FakeDevice:
    """An in-order queue: work starts when it has been launched and the device is free."""

    def __init__(self):
        self.clock, self.free_at, self.flushes = Clock(), 0.0, 0

    def run(self, seconds):
        self.free_at = max(self.free_at, self.clock.time) + seconds
        return self.free_at

    block_stream = run

    def flush_l2(self):
        self.flushes += 1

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
def test_the_launch_cost_is_hidden_and_the_cache_is_flushed(launch_cost):
    device = FakeDevice()
    kernel = device.kernel(itertools.repeat(launch_cost), 40e-6)
    sampler = DeviceSampler(kernel, device, device.clock)
    flushes = device.flushes
    assert sampler() == pytest.approx(40e-6)
    assert (sampler.flags, device.flushes) == ((), flushes + 1)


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
