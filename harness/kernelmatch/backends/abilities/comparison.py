"""Compares two arrays where they are, which spares the verifier a download for each call."""

from typing import Protocol

from kernelmatch.backends.abilities import DeviceArray


class CompareOnDevice(Protocol):
    """Queues a kernel that sets the one byte of `flag` if the arrays differ in any bit."""

    def __call__(self, flag: DeviceArray, first: DeviceArray, second: DeviceArray) -> None: ...
