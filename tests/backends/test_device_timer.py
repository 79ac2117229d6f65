"""Device clocks that mean something else, on a simulated card and a fake host clock."""

import itertools
import random
from functools import partial
from types import SimpleNamespace

import pytest

from kernelmatch.backends.abilities.timer import MAX_BLOCK_SECONDS, HostClockTimer, find_clock_fault
from kernelmatch.backends.base import Backend
from kernelmatch.backends.cuda import timer as cuda_timer
from kernelmatch.backends.pyopencl_backend.timer import OpenCLTimer, checked_opencl_timer
from kernelmatch.core.definitions import Device
from kernelmatch.measuring.clocks import DeviceSampler, HostSampler
from kernelmatch.measuring.samplers import device_sampler
from kernelmatch.results.records import BackendRecord

LAUNCH, EMPTY_KERNEL, KERNEL = 10e-6, 2e-6, 400e-6
FLAGGED = ("includes_host_time",)


class ProfilingError(Exception):
    """OpenCL raises this when an event has no profiling information."""

    code = -7


class Untimed:
    """An event of a device that cannot profile."""

    def wait(self):
        raise ProfilingError


class Card:
    """An in-order queue. It also stands in for the pyopencl module, the program and the device."""

    Error, status_code = ProfilingError, SimpleNamespace(PROFILING_INFO_NOT_AVAILABLE=-7)
    mem_flags = SimpleNamespace(READ_WRITE=0)
    context = None
    global_mem_cache_size, global_mem_size, max_mem_alloc_size = 0, 1 << 32, 1 << 30

    def __init__(self, markers="right", fills="right", unit=1.0, delay=lambda: 0.0):
        self.markers, self.fills, self.unit, self.delay = markers, fills, unit, delay
        self.time = self.free_at = self.last_began = 1.0
        self.device, self.spins, self.stamps = self, [], 0

    def now(self):
        return self.time

    def run(self, seconds, stamped="right"):
        self.time += LAUNCH + self.delay()
        entered, began = max(self.time, self.last_began), max(self.time, self.free_at)
        self.last_began, self.free_at = began, began + seconds
        ended = self.free_at
        if stamped == "absent":
            return Untimed()
        if stamped == "only the start early":
            self.stamps += 1
            stamped = "when queued" if self.stamps % 2 else "right"
        end = {"right": ended, "zero": 0, "when queued": self.time, "on entry": entered}[stamped]
        start = began if stamped == "right" else end
        profile = SimpleNamespace(start=start * self.unit * 1e9, end=end * self.unit * 1e9)
        return SimpleNamespace(profile=profile, wait=lambda: self.wait_until(ended))

    def wait_until(self, moment):
        self.time = max(self.time, moment) + self.delay()

    def finish(self):
        self.wait_until(self.free_at)

    def flush(self):
        pass

    def Program(self, context, source):
        return SimpleNamespace(build=lambda: self)

    def Buffer(self, context, flags, size):
        return SimpleNamespace(size=size)

    def enqueue_marker(self, queue):
        return self.run(1e-6, self.markers)

    def enqueue_fill_buffer(self, *args):
        return self.run(3e-6, self.fills)

    def block_stream(self, queue, items, group, sink, steps):
        self.spins.append(EMPTY_KERNEL + int(steps) * 1e-8)
        return self.run(self.spins[-1])

    def flush_l2(self, *args):
        return self.run(100e-6)


def checked(card, check=checked_opencl_timer):
    """Return a stand-in backend on a simulated card, whose timer has been checked."""
    backend = SimpleNamespace(name="fake", device=Device("Card", True, 1), synchronize=card.finish)
    backend.record, backend.add_note = BackendRecord("fake"), partial(Backend.add_note, backend)
    timer = check(backend, OpenCLTimer(card, card, card.now))
    backend.device_timer = lambda: timer
    return backend


def sampler_on(card, timer, seconds=KERNEL):
    return DeviceSampler(lambda: card.run(seconds), timer, card.now)


def test_a_right_clock_passes_its_check_quickly():
    card = Card(fills="zero")
    backend = checked(card)
    assert card.time - 1 < 0.025
    sampler = sampler_on(card, backend.device_timer())
    assert sampler() == pytest.approx(KERNEL)
    assert (backend.record.notes, sampler.flags) == ((), ())


@pytest.mark.parametrize(("share", "stall"), [(1, 1e-3), (0.5, 4e-3), (0.2, 20e-3), (0.02, 0.1)])
def test_a_busy_host_raises_no_false_alarm(share, stall):
    for seed in range(100):
        rng = random.Random(seed)
        card = Card(delay=lambda rng=rng: stall * rng.uniform(0.5, 1) * (rng.random() < share))
        assert checked(card).record.notes == ()


@pytest.mark.parametrize(
    "markers", ["zero", "when queued", "on entry", "only the start early", "absent"]
)
def test_fills_replace_markers_that_are_wrong(markers):
    card = Card(markers)
    backend = checked(card)
    (note,) = backend.record.notes
    assert "Card is timed between small buffer fills, because its markers" in note
    sampler = sampler_on(card, backend.device_timer())
    assert (sampler(), sampler.flags) == (pytest.approx(KERNEL), ())


BROKEN = {
    "42 times slow": {"unit": 1 / 41.67},
    "42 times fast": {"unit": 41.67},
    "stopped": {"unit": 0},
    "backwards": {"unit": -1},
    "no stamp blocks": {"markers": "zero", "fills": "on entry"},
}


@pytest.mark.parametrize("faults", BROKEN.values(), ids=BROKEN)
def test_the_host_clock_is_the_last_resort_and_the_spin_keeps_its_length(faults):
    card = Card(**faults)
    backend = checked(card)
    (note,) = backend.record.notes
    assert "the clock of Card does not hold" in note and "times are the host's" in note
    assert device_sampler(backend, lambda: card.run(KERNEL)).flags == FLAGGED
    backend.device_timer().block_stream(2e-3)
    assert 2e-3 <= card.spins[-1] < 3e-3
    backend.device_timer().block_stream(60)
    assert max(card.spins) < 0.3


def test_the_host_clock_leaves_out_blocking_and_flushing():
    card = Card(unit=0)
    timer = HostClockTimer(OpenCLTimer(card, card, card.now), card.finish, card.now)
    assert sampler_on(card, timer)() == pytest.approx(LAUNCH + KERNEL)


@pytest.mark.parametrize(("unit", "flags"), [(1, ()), (1 / 41.67, FLAGGED)])
def test_cuda_checks_its_clock_too(monkeypatch, unit, flags):
    card = Card(unit=unit)
    monkeypatch.setattr(cuda_timer, "time", SimpleNamespace(perf_counter=card.now))
    backend = checked(card, cuda_timer.checked_timer)
    assert len(backend.record.notes) == len(flags)
    assert sampler_on(card, backend.device_timer()).flags == flags


def test_one_stall_between_wrong_stamps_does_not_pass_the_check():
    card = Card("when queued")
    timer = OpenCLTimer(card, card, card.now)
    timer.elapsed = timer._stopwatch.elapsed
    stalls = itertools.chain([0.05], itertools.repeat(0))

    def spin(seconds):
        card.run(seconds)
        card.time += next(stalls) if seconds else 0

    assert "where the host read" in find_clock_fault(timer, spin, card.finish, card.now)


def test_a_backend_checks_its_timer_once(backend):
    assert backend.device_timer() is backend.device_timer()


def test_the_cuda_spin_is_capped(monkeypatch):
    launches = []
    monkeypatch.setattr(cuda_timer, "call", lambda *args: None)
    monkeypatch.setattr(cuda_timer, "launch", lambda *args: launches.append(args))
    monkeypatch.setattr(cuda_timer, "load_kernels", lambda ptx, *names: names)
    timer = cuda_timer.CudaTimer(SimpleNamespace(cache_bytes=0))
    timer.block_stream(1e-3)
    timer.block_stream(60)
    assert [args[-1] for args in launches] == [1_000_000, 200_000_000]


@pytest.mark.parametrize("quick_calls", [0, 3])
def test_a_very_slow_launch_is_flagged_and_asks_for_no_long_spin(quick_calls):
    card, blocks = Card(), []
    timer = checked(card).device_timer()
    block_stream = timer.block_stream
    timer.block_stream = lambda seconds: (blocks.append(seconds), block_stream(seconds))
    costs = itertools.chain([0] * quick_calls, itertools.repeat(3.0))

    def launch():
        card.time += next(costs)

    sampler = DeviceSampler(launch, timer, card.now)
    assert (sampler() > 2, sampler.flags, max(blocks)) == (True, FLAGGED, MAX_BLOCK_SECONDS)


@pytest.mark.parametrize("wrong", [0.0, -1e-6])
def test_a_reading_that_is_no_time_is_taken_again(wrong):
    card = Card()
    timer = checked(card).device_timer()
    sampler = sampler_on(card, timer)
    timer.elapsed = iter([wrong, wrong, 5e-6]).__next__
    assert (sampler(), sampler.flags) == (5e-6, ())


def test_work_shorter_than_the_stamps_overhead_is_timed_on_the_host():
    card = Card()
    timer = checked(card).device_timer()
    timer._timestamp_overhead = 5e-6
    sampler = sampler_on(card, timer, 1e-6)
    assert [sampler(), sampler()] == pytest.approx([2 * LAUNCH + 1e-6] * 2)
    assert sampler.flags == FLAGGED


def test_work_shorter_than_a_tick_of_the_host_clock_is_repeated():
    calls = []
    sampler = HostSampler(lambda: calls.append(1), lambda: None, lambda: len(calls) // 4 * 1e-7)
    assert sampler() == pytest.approx(25e-9)
    with pytest.raises(RuntimeError, match="does not advance"):
        HostSampler(lambda: None, lambda: None, lambda: 0.0)()
