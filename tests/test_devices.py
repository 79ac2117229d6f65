"""Choosing a device, noticing what disturbs it, and refusing what does not fit on it."""

import pynvml
import pytest
from real_command import write_plugin

import kernelmatch as km
from kernelmatch.backends import nvml
from kernelmatch.backends.choice import choose_device
from kernelmatch.base.errors import UnavailableError

LABELS = ["NVIDIA GeForce RTX 4090", "NVIDIA H100", "pthread-AMD EPYC (CPU)"]


@pytest.mark.parametrize(
    ("wanted", "index"), [(None, 0), ("1", 1), ("h100", 1), ("4090", 0), ("cpu", 2)]
)
def test_a_device_is_chosen_by_number_or_name(wanted, index):
    assert choose_device(LABELS, wanted, "OpenCL") == index


def test_a_device_that_is_not_there_gets_the_list():
    with pytest.raises(UnavailableError, match=r"--device 3.*1: NVIDIA H100"):
        choose_device(LABELS, "3", "OpenCL")


@pytest.mark.parametrize(
    ("reasons", "processes", "flags"),
    [
        (pynvml.nvmlClocksEventReasonGpuIdle, 2, ()),
        (pynvml.nvmlClocksEventReasonSwPowerCap, 2, ("throttled",)),
        (pynvml.nvmlClocksEventReasonHwThermalSlowdown, 3, ("throttled", "shared_gpu")),
        (None, 3, ("shared_gpu",)),
    ],
)
def test_nvml_tells_of_throttling_and_of_other_processes(monkeypatch, reasons, processes, flags):
    def throttle_reasons(card):
        if reasons is None:
            raise pynvml.NVMLError(pynvml.NVML_ERROR_NOT_SUPPORTED)
        return reasons

    monkeypatch.setattr(nvml, "_started", lambda: True)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByPciBusId", str)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetCurrentClocksThrottleReasons", throttle_reasons)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetComputeRunningProcesses", lambda _: [0] * processes)
    assert nvml.disturbances("0000:01:00.0", own_processes=2) == flags


def test_a_size_too_large_for_one_device_leaves_the_others_running(tmp_path):
    more = """
@km.implementation("double", backend="opencv")
def cramped(device):
    from kernelmatch.backends import open_backend
    open_backend("opencv").free_memory = lambda: 1000
    return lambda out, x: np.add(x, x, out=out)
"""
    pytest.importorskip("cv2")
    roomy, cramped = km.verify(plugins=write_plugin(tmp_path, more), sizes="50x50").cases
    assert (roomy.status, cramped.status) == ("ok", "unavailable")
    assert "needs 40.0 kB of device memory, and the limit is 1.00 kB" in cramped.reason
