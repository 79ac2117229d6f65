"""Lets a worker load users' files that import `pycuda.autoinit`, as most PyCUDA code does.

The real module makes a new context current, in which no backend's arrays or kernels are valid.
"""

import atexit
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType


class _AutoinitFinder(MetaPathFinder, Loader):
    """An import hook whose `pycuda.autoinit` has the primary context of one card."""

    def __init__(self, pci_address: str) -> None:
        self._pci_address = pci_address

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        return ModuleSpec(name, self) if name == "pycuda.autoinit" else None

    def exec_module(self, module: ModuleType) -> None:
        from pycuda import driver

        driver.init()
        device = driver.Device(self._pci_address)
        context = device.retain_primary_context()
        context.push()
        atexit.register(context.pop)  # PyCUDA aborts a process that ends with one current.
        vars(module).update(device=device, context=context)


def use_primary_context_in_autoinit(pci_address: str) -> None:
    sys.meta_path.insert(0, _AutoinitFinder(pci_address))
