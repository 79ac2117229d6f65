from pathlib import Path
from typing import Any

import numpy as np

import kernelmatch as km


@km.implementation("peak_hue", backend="pyopencl")
def tuned(device: km.Device) -> km.Kernel:
    """One launch of one work-group."""
    import pyopencl as cl

    source = Path(__file__).with_name("peak_hue_tuned.cl").read_text()
    search = cl.Program(device.context, source).build().peak_hue_tuned
    search.set_scalar_arg_dtypes([None, None, np.uint32, np.uint32])
    limit = cl.kernel_work_group_info.WORK_GROUP_SIZE
    items = min(1024, search.get_work_group_info(limit, device.queue.device))
    group = min(items, 256), max(items // 256, 1)

    def kernel(out: Any, histogram: Any) -> None:
        search(device.queue, group, group, out.data, histogram.data, *histogram.shape)

    return kernel
