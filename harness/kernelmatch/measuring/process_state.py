"""Gives each implementation its own copy of the process's global settings.

Implementations share a worker, where one could change another's thread count, folder or stream.
"""

import os
import sys
from pathlib import Path
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from kernelmatch.backends import backend_class
from kernelmatch.backends.base import GlobalSetting
from kernelmatch.core.libraries import BACKENDS
from kernelmatch.core.machine import core_count


class ProcessState:
    """Saves and restores the global settings when a worker switches between implementations.

    Create it after the plug-ins have loaded, so that what they set on loading applies to all.
    """

    def __init__(self) -> None:
        self._backends = [backend_class(name) for name in BACKENDS]
        self._thread_pools: dict[str, GlobalSetting] = {}
        self._module_count = 0
        pools = ThreadpoolController().lib_controllers
        self._default_threads = pools[0].num_threads if pools else core_count()
        """The size of a pool that loads later. NumPy's pool has read the same variables."""
        self._stderr_copy = os.dup(2)
        self._owner: object = None
        self._initial_values = {name: setting.read() for name, setting in self._settings().items()}
        self._values_by_owner: dict[object, dict[str, Any]] = {}

    def switch_to(self, owner: object) -> None:
        """Restore the settings as `owner` left them. None, the harness, gets the initial ones."""
        if owner == self._owner:
            return
        settings = self._settings()
        current = {name: setting.read() for name, setting in settings.items()}
        self._values_by_owner[self._owner] = current
        wanted = self._initial_values | (self._values_by_owner.get(owner, {}) if owner else {})
        for name, setting in settings.items():
            if (value := wanted.get(name, setting.default)) != current[name]:
                setting.write(value)
        self._owner = owner
        # The last owner may have closed or redirected the output streams.
        for descriptor in (1, 2):
            os.dup2(self._stderr_copy, descriptor)
        sys.stdout = sys.stderr = os.fdopen(2, "w", 1, errors="backslashreplace", closefd=False)

    def _settings(self) -> dict[str, GlobalSetting]:
        # Looking for thread pools takes milliseconds, so it is done only after an import.
        if self._module_count != len(sys.modules):
            self._module_count = len(sys.modules)
            for pool in ThreadpoolController().lib_controllers:
                threads = GlobalSetting(
                    pool.get_num_threads, pool.set_num_threads, self._default_threads
                )
                self._thread_pools.setdefault(pool.filepath, threads)
        settings = {
            "folder": GlobalSetting(Path.cwd, os.chdir),
            "environment": GlobalSetting(os.environ.copy, _set_environment),
            "errors": GlobalSetting(np.geterr, lambda kinds: np.seterr(**kinds)),
            **self._thread_pools,
        }
        for backend in self._backends:
            settings |= backend.global_settings()
        return settings


def _set_environment(variables: dict[str, str]) -> None:
    for name in os.environ.keys() - variables.keys():
        del os.environ[name]
    os.environ.update(variables)
