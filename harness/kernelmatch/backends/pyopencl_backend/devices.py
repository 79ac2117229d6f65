"""Lists and describes the machine's OpenCL devices."""

import re
import shutil
from contextlib import suppress
from typing import Any

from kernelmatch.backends.abilities.diagnosis import Obstacle
from kernelmatch.core.errors import UnavailableError, install_hint
from kernelmatch.core.machine import installed_versions
from kernelmatch.results.records import DeviceRecord

NO_OPENCL = Obstacle(
    "no OpenCL platform",
    f"install your GPU's OpenCL driver, or for the CPU, {install_hint('pocl')}",
)


def list_devices() -> list[Any]:
    """Return discrete GPUs, then integrated ones, then CPUs. Raise UnavailableError if none."""
    import pyopencl as cl

    try:
        platforms = cl.get_platforms()
    except cl.Error:
        raise UnavailableError(*NO_OPENCL) from None
    devices_by_platform = {}
    for platform in platforms:
        try:
            devices = platform.get_devices()
        except cl.Error:  # The driver is installed, but its hardware is absent.
            continue
        # A platform can be listed twice, but Intel's for different GPUs differ only in devices.
        hardware = tuple((d.name, d.max_compute_units, d.host_unified_memory) for d in devices)
        devices_by_platform[platform.name, platform.version, hardware] = devices
    found = [device for devices in devices_by_platform.values() for device in devices]
    if not found:
        raise UnavailableError(*NO_OPENCL)
    return sorted(found, key=lambda d: (not describe_device(d).is_gpu, bool(d.host_unified_memory)))


def describe_device(device: Any) -> DeviceRecord:
    import pyopencl as cl

    # A simulator such as Oclgrind claims every type at once.
    is_gpu = bool(device.type & cl.device_type.GPU) and not device.type & cl.device_type.CPU
    return DeviceRecord(
        _product_name(device),
        is_gpu,
        device.driver_version,
        device.global_mem_size,
        device.max_compute_units,
    )


def nvidia_pci_address(device: Any) -> str:
    """Return an NVIDIA card's address as NVML spells it, or "" for any other device."""
    if "cl_nv_device_attribute_query" not in device.extensions:
        return ""
    return f"{device.pci_domain_id_nv:04x}:{device.pci_bus_id_nv:02x}:{device.pci_slot_id_nv:02x}.0"


def require_linker(device: Any) -> None:
    """Raise UnavailableError where PoCL's wheel would abort the process for want of `ld`."""
    is_like_wheel = not describe_device(device).is_gpu and re.search(
        "PoCL.*RELOC", device.platform.version
    )
    if is_like_wheel and installed_versions("pocl-binary-distribution") and not shutil.which("ld"):
        raise UnavailableError("PoCL has no linker (ld)", "apt install binutils")


def _product_name(device: Any) -> str:
    """AMD names a device by its architecture, such as gfx1030. That stays in for `--device`."""
    import pyopencl as cl

    name: str = device.name.strip()
    if "cl_amd_device_attribute_query" in device.extensions:
        with suppress(cl.Error):  # Older drivers have the extension without this query.
            if (board := device.board_name_amd.strip()) and board != name:
                return f"{board} ({name})"
    return name
