"""Device clocks that mean something else, on a simulated card and a fake host clock."""

import itertools
import random
from types import SimpleNamespace

import pytest

from kernelmatch.backends.abilities.timer import MAX_BLOCK_SECONDS, HostClockTimer, clock_fault
from kernelmatch.backends.base import Backend
from kernelmatch.backends.cuda import base as cuda_base
from kernelmatch.backends.cuda import timer as cuda_timeline
from kernelmatch.backends.cupy_backend import CuPyBackend
from kernelmatch.backends.opencl_timer import OpenCLTimer
from kernelmatch.backends.pyopencl_backend import OpenCLBackend
from kernelmatch.core.definitions import Device
from kernelmatch.measuring.clocks import DeviceSampler, HostSampler
from kernelmatch.measuring.samplers import device_sampler
from kernelmatch.results.records import BackendRecord

LAUNCH, EMPTY_KERNEL, KERNEL = 10e-6, 2e-6, 400e-6
FLAGGED = ("includes_host_time",)


class ProfilingError(Exception):
    code = -7


class Untimed:
    def wait(self):
        raise ProfilingError


class Card:
    """An in-order queue. It also stands in for the pyopencl module, the program and the device."""

    Error, status_code = ProfilingError, SimpleNamespace(PROFILING_INFO_NOT_AVAILABLE=-7)
    mem_flags = SimpleNamespace(READ_WRITE=0)
    context = stream = None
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

    def enqueue_fill_buffer(self, *arguments):
        return self.run(3e-6, self.fills)

    def hold(self, queue, items, group, sink, steps):
        self.spins.append(EMPTY_KERNEL + int(steps) * 1e-8)
        return self.run(self.spins[-1])

    def scrub(self, *arguments):
        return self.run(100e-6)


@pytest.fixture
def proved(monkeypatch):
    """A backend on a simulated card, after `prove`."""
    monkeypatch.setattr(Backend, "self_test", lambda backend: None)

    def prove(card, kind=OpenCLBackend):
        monkeypatch.setattr(cuda_base, "time", SimpleNamespace(perf_counter=card.now))
        backend = object.__new__(kind)
        backend.device, backend.record = Device("Card", True, 1), BackendRecord(kind.name)
        backend.synchronize, backend._timeline = card.finish, OpenCLTimer(card, card, card.now)
        backend.self_test()
        return backend

    return prove


def sampler_on(card, timeline, seconds=KERNEL):
    return DeviceSampler(lambda: card.run(seconds), timeline, card.now)


def test_a_right_clock_is_proved_quickly_once_and_kept(proved):
    card = Card(fills="zero")
    backend = proved(card)
    spent = card.time - 1
    backend.self_test()
    assert card.time - 1 == spent < 0.025
    sampler = sampler_on(card, backend.device_timer())
    assert sampler() == pytest.approx(KERNEL)
    assert (backend.record.notes, sampler.flags) == ((), ())


@pytest.mark.parametrize(("share", "stall"), [(1, 1e-3), (0.5, 4e-3), (0.2, 20e-3), (0.02, 0.1)])
def test_a_busy_host_raises_no_false_alarm(proved, share, stall):
    for seed in range(100):
        rng = random.Random(seed)
        card = Card(delay=lambda rng=rng: stall * rng.uniform(0.5, 1) * (rng.random() < share))
        assert proved(card).record.notes == ()


@pytest.mark.parametrize(
    "markers", ["zero", "when queued", "on entry", "only the start early", "absent"]
)
def test_fills_replace_markers_that_do_not_hold(proved, markers):
    card = Card(markers)
    backend = proved(card)
    (note,) = backend.record.notes
    assert "Card is timed between small buffer fills, because its markers" in note
    sampler = sampler_on(card, backend.device_timer())
    assert (sampler(), sampler.flags) == (pytest.approx(KERNEL), ())


BROKEN = {
    "42 times slow": {"unit": 1 / 41.67},
    "42 times fast": {"unit": 41.67},
    "stopped": {"unit": 0},
    "backwards": {"unit": -1},
    "no stamp holds": {"markers": "zero", "fills": "on entry"},
}


@pytest.mark.parametrize("faults", BROKEN.values(), ids=BROKEN)
def test_the_host_clock_is_the_last_resort_and_the_spin_keeps_its_length(proved, faults):
    card = Card(**faults)
    backend = proved(card)
    (note,) = backend.record.notes
    assert "the clock of Card does not hold" in note and "times are the host's" in note
    assert device_sampler(backend, lambda: card.run(KERNEL)).flags == FLAGGED
    backend.device_timer().block_stream(2e-3)
    assert 2e-3 <= card.spins[-1] < 3e-3
    backend.device_timer().block_stream(60)
    assert max(card.spins) < 0.3


def test_the_host_clock_leaves_out_the_hold_and_the_scrub():
    card = Card(unit=0)
    timeline = HostClockTimer(OpenCLTimer(card, card, card.now), card.finish, card.now)
    assert sampler_on(card, timeline)() == pytest.approx(LAUNCH + KERNEL)


@pytest.mark.parametrize(("unit", "flags"), [(1, ()), (1 / 41.67, FLAGGED)])
def test_cuda_proves_its_clock_too(proved, unit, flags):
    card = Card(unit=unit)
    backend = proved(card, CuPyBackend)
    assert len(backend.record.notes) == len(flags)
    assert sampler_on(card, backend.device_timer()).flags == flags


def test_one_stall_between_wrong_stamps_is_no_proof():
    card = Card("when queued")
    timeline = OpenCLTimer(card, card, card.now)
    timeline.elapsed = timeline._stamps.elapsed
    stalls = itertools.chain([0.05], itertools.repeat(0))

    def spin(seconds):
        card.run(seconds)
        card.time += next(stalls) if seconds else 0

    assert "where the host read" in clock_fault(timeline, spin, card.finish, card.now)


def test_the_cuda_spin_is_capped(monkeypatch):
    launches = []
    monkeypatch.setattr(cuda_timeline, "call", lambda *arguments: None)
    monkeypatch.setattr(cuda_timeline, "launch", lambda *arguments: launches.append(arguments))
    monkeypatch.setattr(cuda_timeline, "load_kernels", lambda ptx, *names: names)
    timeline = cuda_timeline.CudaTimer(SimpleNamespace(cache_bytes=0))
    timeline.block_stream(1e-3)
    timeline.block_stream(60)
    assert [each[-1] for each in launches] == [1_000_000, 200_000_000]


@pytest.mark.parametrize("quick_calls", [0, 3])
def test_a_very_slow_launch_is_flagged_and_asks_for_no_long_spin(proved, quick_calls):
    card, holds = Card(), []
    timeline = proved(card).device_timer()
    hold = timeline.block_stream
    timeline.block_stream = lambda seconds: (holds.append(seconds), hold(seconds))
    costs = itertools.chain([0] * quick_calls, itertools.repeat(3.0))

    def launch():
        card.time += next(costs)

    sampler = DeviceSampler(launch, timeline, card.now)
    assert (sampler() > 2, sampler.flags, max(holds)) == (True, FLAGGED, MAX_BLOCK_SECONDS)


@pytest.mark.parametrize("wrong", [0.0, -1e-6])
def test_a_reading_that_is_no_time_is_taken_again(proved, wrong):
    card = Card()
    timeline = proved(card).device_timer()
    sampler = sampler_on(card, timeline)
    timeline.elapsed = iter([wrong, wrong, 5e-6]).__next__
    assert (sampler(), sampler.flags) == (5e-6, ())


def test_work_shorter_than_the_stamps_overhead_is_timed_on_the_host(proved):
    card = Card()
    timeline = proved(card).device_timer()
    timeline._stamp_overhead = 5e-6
    sampler = sampler_on(card, timeline, 1e-6)
    assert [sampler(), sampler()] == pytest.approx([2 * LAUNCH + 1e-6] * 2)
    assert sampler.flags == FLAGGED


def test_work_shorter_than_a_tick_of_the_host_clock_is_repeated():
    calls = []
    sampler = HostSampler(lambda: calls.append(1), lambda: None, lambda: len(calls) // 4 * 1e-7)
    assert sampler() == pytest.approx(25e-9)
    with pytest.raises(RuntimeError, match="does not advance"):
        HostSampler(lambda: None, lambda: None, lambda: 0.0)()
