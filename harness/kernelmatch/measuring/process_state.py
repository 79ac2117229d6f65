"""Giving each implementation the process as it alone would have left it.

Rivals share a worker, and one may change a thread count, the folder or a stream under another.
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
    """Make it once the plug-ins have loaded: what they set as they load holds for all."""

    def __init__(self) -> None:
        self._backends = [backend_class(name) for name in BACKENDS]
        self._pools: dict[str, GlobalSetting] = {}
        self._modules_seen = 0
        pools = ThreadpoolController().lib_controllers
        self._usual_threads = pools[0].num_threads if pools else core_count()
        """For a pool that loads later. NumPy's own has heeded the same variables."""
        self._log = os.dup(2)
        self._owner: object = None
        self._first = {name: knob.read() for name, knob in self._knobs().items()}
        self._states: dict[object, dict[str, Any]] = {}

    def switch_to(self, owner: object) -> None:
        """None stands for the harness itself."""
        if owner == self._owner:
            return
        knobs = self._knobs()
        left = self._states[self._owner] = {name: knob.read() for name, knob in knobs.items()}
        wanted = self._first | (self._states.get(owner, {}) if owner else {})
        for name, knob in knobs.items():
            if (value := wanted.get(name, knob.default)) != left[name]:
                knob.write(value)
        self._owner = owner
        for descriptor in (1, 2):
            os.dup2(self._log, descriptor)
        sys.stdout = sys.stderr = os.fdopen(2, "w", 1, errors="backslashreplace", closefd=False)

    def _knobs(self) -> dict[str, GlobalSetting]:
        if self._modules_seen != len(sys.modules):  # Looking for thread pools takes milliseconds.
            self._modules_seen = len(sys.modules)
            for pool in ThreadpoolController().lib_controllers:
                knob = GlobalSetting(
                    pool.get_num_threads, pool.set_num_threads, self._usual_threads
                )
                self._pools.setdefault(pool.filepath, knob)
        return {
            "folder": GlobalSetting(Path.cwd, os.chdir),
            "environment": GlobalSetting(os.environ.copy, _set_environment),
            "errors": GlobalSetting(np.geterr, lambda kinds: np.seterr(**kinds)),
            **self._pools,
            **{
                name: knob
                for each in self._backends
                for name, knob in each.global_settings().items()
            },
        }


def _set_environment(variables: dict[str, str]) -> None:
    for name in os.environ.keys() - variables.keys():
        del os.environ[name]
    os.environ.update(variables)
