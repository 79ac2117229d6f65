"""The manual lists every function that the compiler has a kernel for, and no other."""

import re
from importlib import import_module
from operator import attrgetter
from pathlib import Path

import numpy as np
import scipy

from kernelmatch.compiler.kernels.ufuncs import has_kernel
from kernelmatch.compiler.tracing.builtin_stand_ins import STAND_INS
from kernelmatch.compiler.tracing.registry import HANDLERS, SCIPY_MODULES

PAGE = (Path(__file__).parents[2] / "docs" / "ports.md").read_text()


def documented():
    table = PAGE.partition("### Calls")[2].partition("\n\n- ")[0]
    rows = [
        [re.findall(r"`(.+?)`", cell) for cell in row.split("|")[1:3]]
        for row in table.split("\n|")[3:]
    ]
    paths = (
        f"{owner}.{name}".partition(".")
        for owners, names in rows
        for owner in owners
        for name in names
    )
    return {
        "".join(path): attrgetter(path[2])({"np": np, "scipy": scipy}[path[0]]) for path in paths
    }


def handled():
    for library, handlers in SCIPY_MODULES.items():
        import_module(library)
        import_module(handlers)
    return {function for function in HANDLERS if _is_public_call(function)}


def _is_public_call(function):
    if isinstance(function, np.ufunc) and not function.signature and function.nout == 1:
        name = function.__name__
        return any(has_kernel(name, np.dtype(code)) for code in "dl")
    is_method = getattr(function, "__objclass__", None) is np.ndarray
    is_outer = (
        isinstance(getattr(function, "__self__", None), np.ufunc) and function.__name__ == "outer"
    )
    return callable(function) and not (
        is_method or is_outer or getattr(function, "__module__", "") == "_operator"
    )


def test_each_listed_call_is_ported():
    known = handled() | {np.vectorize}
    listed = documented().items()
    assert [name for name, call in listed if call not in known and id(call) not in STAND_INS] == []


def test_each_ported_call_is_listed():
    assert handled() - set(documented().values()) == set()
