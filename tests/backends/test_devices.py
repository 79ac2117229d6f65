"""Choosing a device, noticing what disturbs it, and refusing what does not fit on it."""

import subprocess
from functools import partial
from pathlib import Path
from tempfile import mkdtemp
from types import SimpleNamespace

import pynvml
import pyopencl as cl
import pytest
from real_command import write_plugin

import kernelmatch as km
from kernelmatch.backends import cold_cache_environment
from kernelmatch.backends.cuda import nvml
from kernelmatch.backends.device_selection import choose_device
from kernelmatch.backends.pyopencl_backend.devices import describe_device, list_devices
from kernelmatch.core import machine
from kernelmatch.core.errors import UnavailableError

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

    monkeypatch.setattr(nvml, "_is_available", lambda: True)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetHandleByPciBusId", str)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetCurrentClocksThrottleReasons", throttle_reasons)
    monkeypatch.setattr(pynvml, "nvmlDeviceGetComputeRunningProcesses", lambda _: [0] * processes)
    assert nvml.disturbances("0000:01:00.0", own_processes=2) == flags


def gpu(name, integrated=False, extensions="", **more):
    return SimpleNamespace(
        name=name,
        type=cl.device_type.GPU,
        host_unified_memory=integrated,
        extensions=extensions,
        driver_version="1",
        global_mem_size=1 << 30,
        max_compute_units=8,
        **more,
    )


@pytest.mark.parametrize(
    ("platforms", "names"),
    [
        ([[gpu("Arc")], [gpu("UHD", integrated=True)]], ["Arc", "UHD"]),
        ([[gpu("UHD", integrated=True)], [gpu("Arc")]] * 2, ["Arc", "UHD"]),
        ([[gpu("Arc")], [gpu("Arc")]], ["Arc"]),
        ([[gpu("Arc"), gpu("Arc")]] * 2, ["Arc", "Arc"]),
    ],
)
def test_platforms_of_one_name_are_told_apart_by_their_devices(monkeypatch, platforms, names):
    listed = [SimpleNamespace(name="Intel", version="3", get_devices=p.copy) for p in platforms]
    monkeypatch.setattr(cl, "get_platforms", lambda: listed)
    assert [device.name for device in list_devices()] == names


@pytest.mark.parametrize(
    ("board", "name"), [("AMD Radeon RX 6800", "AMD Radeon RX 6800 (gfx1030)"), ("", "gfx1030")]
)
def test_an_amd_card_has_its_products_name(board, name):
    card = gpu("gfx1030", extensions="cl_amd_device_attribute_query", board_name_amd=board)
    assert describe_device(card).name == name


def test_an_apple_chip_has_its_own_name(monkeypatch):
    def sysctl(command, **options):
        return {"machdep.cpu.brand_string": "Apple M2 Pro\n"}[command[-1]]

    monkeypatch.setattr(machine, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(subprocess, "check_output", sysctl)
    assert machine.cpu_name() == "Apple M2 Pro"


def test_a_first_call_finds_each_vendors_cache_empty(tmp_path):
    variables = cold_cache_environment(partial(mkdtemp, dir=tmp_path))
    for name in ("NEO_CACHE_DIR", "AMD_COMGR_CACHE_DIR", "MESA_SHADER_CACHE_DIR"):
        assert list(Path(variables[name]).iterdir()) == []


@pytest.mark.slow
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
