"""Asks NVML about a card. NVML is absent or partial on many systems, which is no error."""

from contextlib import suppress
from functools import cache

from kernelmatch.results.records import Flag

# These bits are the power cap, hardware slowdown, thermal slowdown in software and in hardware,
# and the power brake. Idling, and clocks that an administrator has set, are not throttling.
_THROTTLE_REASONS = 0x4 | 0x8 | 0x20 | 0x40 | 0x80


@cache
def _is_available() -> bool:
    import pynvml

    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return False
    return True


def driver_version() -> str:
    """Return the NVIDIA driver's version, or "" without NVML."""
    import pynvml

    return str(pynvml.nvmlSystemGetDriverVersion()) if _is_available() else ""


def disturbances(pci_address: str, own_processes: int) -> tuple[Flag, ...]:
    """Return a flag for each thing that may be slowing the card now, or none without an address.

    Processes are counted and not matched, because in a container NVML gives the host's process ids.
    """
    if not (pci_address and _is_available()):
        return ()
    import pynvml

    flags: list[Flag] = []
    with suppress(pynvml.NVMLError):
        card = pynvml.nvmlDeviceGetHandleByPciBusId(pci_address)
        with suppress(pynvml.NVMLError):
            if pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(card) & _THROTTLE_REASONS:
                flags.append("throttled")
        if len(pynvml.nvmlDeviceGetComputeRunningProcesses(card)) > own_processes:
            flags.append("shared_gpu")
    return tuple(flags)
