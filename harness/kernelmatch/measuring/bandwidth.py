"""How fast the device's memory and its bus can go, measured as kernels and round trips are."""

from functools import partial

import numpy as np

from kernelmatch.backends.base import Backend
from kernelmatch.core.presets import SamplingBudget
from kernelmatch.measuring.clocks import HostSampler
from kernelmatch.measuring.samplers import device_sampler
from kernelmatch.measuring.timing_loop import sample_alone
from kernelmatch.results.records import BusRecord, CeilingRecord

BUS_BYTES = 64 << 20
_PAGE = 4096
_BYTE = np.dtype(np.uint8)


def measure_ceiling(backend: Backend, nbytes: int, budget: SamplingBudget) -> CeilingRecord:
    """A copy that moves as many bytes as the case, since small sizes cannot reach the peak."""
    source, target = (
        backend.views.allocate_block(_PAGE * max(1, round(nbytes / 2 / _PAGE))) for _ in range(2)
    )
    backend.fill(source, 0x5A)
    backend.memory.copy_at_peak_bandwidth(target, source)  # It may compile.
    sampler = device_sampler(
        backend, partial(backend.memory.copy_at_peak_bandwidth, target, source)
    )
    timing = sample_alone(sampler, budget, backend.shares_host_memory)
    return CeilingRecord(backend.record.label, nbytes, timing)


def measure_bus(backend: Backend, budget: SamplingBudget) -> BusRecord:
    resident = backend.views.allocate_block(BUS_BYTES)
    timings = []
    for host in (np.empty(BUS_BYTES, _BYTE), backend.empty_pinned((BUS_BYTES,), _BYTE)):
        host.fill(0x5A)
        for copy in (
            partial(backend.upload, resident, host),
            partial(backend.download, host, resident),
        ):
            timings.append(sample_alone(HostSampler(copy, backend.synchronize), budget))
    up, down, pinned_up, pinned_down = timings
    return BusRecord(
        backend.record.label, backend.record.name, BUS_BYTES, up, down, pinned_up, pinned_down
    )
