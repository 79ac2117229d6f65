"""What NVML tells about a card. It is absent or partial on many systems, which is no error."""

import sys
from contextlib import suppress
from functools import cache

import pynvml

from kernelmatch.results.records import Flag

# Power cap, hardware slowdown, thermal slowdown in software and hardware, and power brake.
# Idling and clocks that an administrator has set are not throttling.
_THROTTLING = 0x4 | 0x8 | 0x20 | 0x40 | 0x80


@cache
def _started() -> bool:
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return False
    return True


def driver_version() -> str:
    return str(pynvml.nvmlSystemGetDriverVersion()) if _started() else ""


def _computing(card: object) -> int:
    processes = pynvml.nvmlDeviceGetComputeRunningProcesses(card)
    if sys.platform == "win32":
        # There, every program with a window is listed as both computing and drawing.
        drawing = {each.pid for each in pynvml.nvmlDeviceGetGraphicsRunningProcesses(card)}
        processes = [each for each in processes if each.pid not in drawing]
    return len(processes)


def disturbances(pci_address: str, own_processes: int) -> tuple[Flag, ...]:
    """What may be slowing the card now.

    Processes are counted, not matched: in a container NVML gives the host's process ids.
    """
    flags: list[Flag] = []
    if pci_address and _started():
        with suppress(pynvml.NVMLError):
            card = pynvml.nvmlDeviceGetHandleByPciBusId(pci_address)
            with suppress(pynvml.NVMLError):
                if pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(card) & _THROTTLING:
                    flags.append("throttled")
            if _computing(card) > own_processes:
                flags.append("shared_gpu")
    return tuple(flags)
