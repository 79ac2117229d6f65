"""Measures the bandwidth of a device's memory and of its bus, with the clocks that cases use."""

from functools import partial

import numpy as np

from kernelmatch.backends.base import Backend
from kernelmatch.core.presets import SamplingBudget
from kernelmatch.measuring.clocks import HostSampler
from kernelmatch.measuring.samplers import device_sampler
from kernelmatch.measuring.timing_loop import sample_alone
from kernelmatch.results.records import BusRecord, CeilingRecord

BUS_BYTES = 64 << 20
_PAGE_BYTES = 4096
_BYTE = np.dtype(np.uint8)


def measure_ceiling(backend: Backend, nbytes: int, budget: SamplingBudget) -> CeilingRecord:
    """Time a copy that reads and writes `nbytes` in all, as a small case cannot reach the peak."""
    block_bytes = _PAGE_BYTES * max(1, round(nbytes / 2 / _PAGE_BYTES))
    source = backend.views.allocate_block(block_bytes)
    target = backend.views.allocate_block(block_bytes)
    backend.fill(source, 0x5A)
    copy = partial(backend.memory.copy_at_peak_bandwidth, target, source)
    copy()  # The first call may compile.
    timing = sample_alone(device_sampler(backend, copy), budget, backend.shares_host_memory)
    return CeilingRecord(backend.record.label, nbytes, timing)


def measure_bus(backend: Backend, budget: SamplingBudget) -> BusRecord:
    """Time uploads and downloads, with ordinary and with pinned host memory."""
    on_device = backend.views.allocate_block(BUS_BYTES)
    timings = []
    for on_host in (np.empty(BUS_BYTES, _BYTE), backend.empty_pinned((BUS_BYTES,), _BYTE)):
        on_host.fill(0x5A)
        for copy in (
            partial(backend.upload, on_device, on_host),
            partial(backend.download, on_host, on_device),
        ):
            timings.append(sample_alone(HostSampler(copy, backend.synchronize), budget))
    up, down, pinned_up, pinned_down = timings
    return BusRecord(
        backend.record.label, backend.record.name, BUS_BYTES, up, down, pinned_up, pinned_down
    )
