"""Loads a call that a script made, in a worker, where it cannot have side effects.

The call had none in the script. But checks repeat it on other values, and so take other branches.
"""

import pickle
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any

from kernelmatch.core.errors import KernelmatchError
from kernelmatch.profiling.side_effects import READ, responsible_frame, side_effect_of


def load_call(file: str, user_files: frozenset[str]) -> tuple[Callable[..., Any], Any]:
    """Return the function and its arguments, as a maker of examples would give them."""
    _forbid_side_effects(user_files)
    call: tuple[Callable[..., Any], Any] = pickle.loads(Path(file).read_bytes())
    return call


def load_kept_function(file: str, user_files: frozenset[str]) -> Callable[..., Any]:
    return load_call(file, user_files)[0]


def load_kept_maker(file: str, user_files: frozenset[str]) -> Callable[[], Any]:
    return lambda: load_call(file, user_files)[1]


def load_array(file: str) -> Any:
    """Map the array so that only the pages in use are read, and no write reaches the file."""
    import numpy as np

    return np.asarray(np.load(file, mmap_mode="c"))


def new_module(name: str) -> ModuleType:
    return ModuleType(name)


@cache
def _forbid_side_effects(user_files: frozenset[str]) -> None:
    def refuse(event: str, args: tuple[Any, ...]) -> None:
        effect = side_effect_of(event, args)
        if effect not in ("", READ) and responsible_frame(sys._getframe(), user_files):
            raise KernelmatchError(f"it would have had a side effect ({effect}), and was stopped")

    sys.addaudithook(refuse)
