"""The optional abilities of a backend, each a small interface of its own.

| Module         | `Backend` attribute        | What it is for                                  |
|----------------|----------------------------|-------------------------------------------------|
| arrays         | `arrays`, `views`          | Inspecting results; guard bands; stacks' frames |
| code_cache     | `code_cache`               | Keeping compiled code on disk, for `apply`      |
| comparison     | `compare_on_device`        | Comparing results without downloading them      |
| diagnosis      | `diagnosis`                | Saying why a library does not work              |
| interop        | `interop`                  | Taking arrays that are on the device already    |
| memory         | `memory`                   | Memory pools, and the peak bandwidth            |
| numpy_compiler | `numpy_compiler`           | Running a NumPy function unchanged              |
| settings       | `settings`                 | The library's global state around a kernel      |
| timer          | `device_timer()`           | Timing on the device's own clock                |
| transfers      | `staging`, `widen_on_host` | Transfers through pinned staging buffers        |
"""

from typing import Any, Protocol

import numpy as np

from kernelmatch.core.arrays import Array

DeviceArray = Any
"""An array of the library's own type."""


class BackendCore(Protocol):
    """The methods of `Backend` that the default abilities are built on."""

    def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray: ...

    def upload(self, target: DeviceArray, source: Array) -> None: ...

    def download(self, target: Array, source: DeviceArray) -> None: ...

    def copy(self, target: DeviceArray, source: DeviceArray, offset: int = 0) -> None: ...

    def free_memory(self) -> int: ...
